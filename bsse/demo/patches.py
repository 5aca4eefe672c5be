"""The demo's data set: several patches around each point of a grid over photographs.

Two patches are at most 4 pixels apart if they show the same point, and otherwise further apart.
So the labels name every similar pair, and no right answer is counted as a wrong one.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from bsse.errors import InputError
from bsse.learning.examples.types import rows_per_chunk
from bsse.progress import progress_bar
from bsse.words import percent

VIEWS = 7  # of each point. All of them fit among a query's ten nearest rows.
_QUERIES = 1000  # More steady the figures, but the plain distance compares each with every row.


@dataclass(frozen=True)
class PatchFiles:
    folder: Path

    @property
    def descriptors(self) -> Path:
        """A Zarr array of uint8 (rows, 128)."""
        return self.folder / "sift.zarr"

    @property
    def meta(self) -> Path:
        """Each row's `point`, which is empty in the test photographs."""
        return self.folder / "meta.parquet"

    @property
    def test(self) -> Path:
        """Descriptors of new patches, at points of the test photographs."""
        return self.folder / "test.npy"

    @property
    def truth(self) -> Path:
        """Each new patch's number as `left`, with each row that shows its point as `right`."""
        return self.folder / "truth.parquet"


def make_patches(folder: Path, share: float = 1.0) -> PatchFiles:
    """Write the descriptors of a `share` of the points. All of them make about 220,000 rows."""
    try:
        from bsse.demo import cutting

        names = cutting.TRAINING_PHOTOGRAPHS + cutting.TEST_PHOTOGRAPHS
        photographs = {name: cutting.Photograph(name) for name in names}
    except ImportError as error:
        raise InputError(f"the demo needs {error.name}; install bsse[demo]") from None
    files, rng = PatchFiles(folder), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    described, new_patches = [], []
    with progress_bar("describing patches", len(names), "photograph") as bar:
        for name, photograph in photographs.items():
            points = photograph.grid[: round(share * len(photograph.grid))]
            described.append(cutting.describe(photograph.views(points.repeat(VIEWS, axis=0), rng)))
            if name in cutting.TEST_PHOTOGRAPHS:
                new_patches.append(photograph.views(points, rng))
            bar.update()
    descriptors, unasked = np.vstack(described), np.vstack(new_patches)
    chunks = rows_per_chunk(descriptors.shape[1]), descriptors.shape[1]
    zarr.create_array(files.descriptors, data=descriptors, chunks=chunks, overwrite=True)
    point = np.arange(len(descriptors)) // VIEWS
    n_labelled = len(descriptors) // VIEWS - len(unasked)
    pq.write_table(pa.table({"point": pa.array(point, mask=point >= n_labelled)}), files.meta)
    asked = rng.permutation(len(unasked))[:_QUERIES]
    np.save(files.test, cutting.describe(unasked[asked]))
    rows = (VIEWS * (n_labelled + asked)[:, None] + np.arange(VIEWS)).ravel()
    pq.write_table(pa.table({"left": np.arange(len(rows)) // VIEWS, "right": rows}), files.truth)
    return files


def conclusion(figures: dict[str, Any]) -> str:
    """Put into words what `evaluate` measured on the test patches."""
    names = {
        "plain_recall_at_10": f"{figures['plain_distance']} distance",
        "recall_at_10": "bsse search",
        "rescored_recall_at_10": "bsse search --rescore",
    }
    lines = [
        f"  {title:26}{percent(figures[name])}" for name, title in names.items() if name in figures
    ]
    return "\n".join(
        [
            f"A harder test: {figures['queries']:,} new patches of the unlabelled photographs",
            f"search all {figures['rows']:,} rows. "
            f"Of the {VIEWS} that show the same point, the ten nearest hold:",
            *lines,
        ]
    )
