from types import SimpleNamespace

import pytest

from bsse.ingest.features import CellProblems
from bsse.ingest.source import Source
from tests.ingest.sources import open_source


@pytest.fixture
def save(tmp_path):
    def save(content, name="rows.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


@pytest.fixture
def read():
    """Everything that a source, or data with the options of `open_source`, holds."""

    def read(data, **options):
        source = data if isinstance(data, Source) else open_source(data, **options)
        problems = CellProblems()
        return SimpleNamespace(
            schema=source.schema,
            names=source.schema.feature_names,
            features=source.features(0, source.n_rows, problems),
            meta=source.meta(0, source.n_rows).to_pydict(),
            warnings=" | ".join(source.warnings + problems.warnings(source.schema)),
        )

    return read
