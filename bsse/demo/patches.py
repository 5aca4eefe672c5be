"""The demo's data set, and the test of a code on photographs that training never saw."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr

from bsse.errors import InputError
from bsse.evaluation.distances import code_distances
from bsse.evaluation.metrics import roc_area
from bsse.evaluation.pairs import unlisted_pairs
from bsse.learning.examples.types import rows_per_chunk
from bsse.model.embedding import Embedding
from bsse.progress import progress_bar

_TEST_PAIRS = 4000  # Similar pairs from each test photograph. More steady the score, but slowly.


@dataclass(frozen=True)
class PatchFiles:
    folder: Path

    @property
    def descriptors(self) -> Path:
        """A Zarr array of uint8 (rows, 128)."""
        return self.folder / "sift.zarr"

    @property
    def pairs(self) -> Path:
        """Similar pairs, as row numbers `left` and `right`."""
        return self.folder / "pairs.parquet"

    @property
    def meta(self) -> Path:
        """Each row's `photograph`."""
        return self.folder / "meta.parquet"

    @property
    def test(self) -> Path:
        """Descriptors from the test photographs. Rows 2i and 2i + 1 are similar."""
        return self.folder / "test.npy"


@dataclass(frozen=True)
class RocAreas:
    l1: float
    code: float


def make_patches(folder: Path, n_rows: int = 210_000) -> PatchFiles:
    """Write about `n_rows` descriptors: four fifths in similar pairs, and the rest unlabelled."""
    try:
        from bsse.demo import cutting

        training = [cutting.Photograph(name) for name in cutting.TRAINING_PHOTOGRAPHS]
    except ImportError as error:
        raise InputError(f"the demo needs {error.name}; install bsse[demo]") from None
    files = PatchFiles(folder)
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    rows_each = n_rows // len(training)
    n_pairs = 2 * rows_each // 5
    described = []
    with progress_bar("describing patches", len(training), "photograph") as bar:
        for photograph in training:
            paired = photograph.similar_pairs(n_pairs, rng)
            unlabelled = photograph.patches(rows_each - len(paired), rng)
            described.append(cutting.describe(np.vstack([paired, unlabelled])))
            bar.update()
    descriptors = np.vstack(described)
    chunks = rows_per_chunk(descriptors.shape[1]), descriptors.shape[1]
    zarr.create_array(files.descriptors, data=descriptors, chunks=chunks, overwrite=True)
    left = (rows_each * np.arange(len(training))[:, None] + 2 * np.arange(n_pairs)).ravel()
    pq.write_table(pa.table({"left": left, "right": left + 1}), files.pairs)
    names = [Path(name).stem for name in cutting.TRAINING_PHOTOGRAPHS]
    pq.write_table(pa.table({"photograph": np.repeat(names, rows_each)}), files.meta)
    unseen = [cutting.Photograph(name) for name in cutting.TEST_PHOTOGRAPHS]
    patches = [photograph.similar_pairs(min(_TEST_PAIRS, n_pairs), rng) for photograph in unseen]
    np.save(files.test, cutting.describe(np.vstack(patches)))
    return files


def scored_pairs(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """List the test pairs and which are similar: each row 2i with 2i + 1, then random pairs."""
    similar = np.arange(n_rows).reshape(-1, 2)
    dissimilar = unlisted_pairs(n_rows, similar, 2 * n_rows, np.random.default_rng(0))
    pairs = np.vstack([similar, dissimilar])
    return pairs, np.arange(len(pairs)) < len(similar)


def evaluate(embedding: Embedding, folder: Path) -> RocAreas:
    """Measure the ROC areas on the test photographs of the data set in `folder`."""
    descriptors = np.load(PatchFiles(folder).test)
    pairs, similar = scored_pairs(len(descriptors))
    left, right = descriptors[pairs.T].astype(np.int16)
    by_l1 = np.abs(left - right).sum(axis=1)
    by_code = code_distances(embedding.encode(descriptors), pairs, embedding.weights)
    return RocAreas(l1=roc_area(by_l1, similar), code=roc_area(by_code, similar))
