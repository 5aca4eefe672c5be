from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from bsse.data.source import Source, open_source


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
    """Everything that a source, or data with the options of `open_source`, yields."""

    def read(data, **options):
        source = data if isinstance(data, Source) else open_source(data, **options)
        batches = list(source.batches(1000))
        return SimpleNamespace(
            schema=source.schema,
            names=source.schema.feature_names,
            features=np.concatenate([batch.features for batch in batches]),
            meta=pa.concat_tables(batch.meta for batch in batches).to_pydict(),
            warnings=" | ".join(source.warnings),
        )

    return read
