import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

from bsse import SimilarityEmbedding
from bsse.demo.cutting import Photograph, describe
from bsse.demo.patches import evaluate, make_patches


def test_a_descriptor_survives_a_quarter_turn():
    patches = Photograph("camera.png").patches(100, np.random.default_rng(0))
    upright, turned = (describe(np.rot90(patches, turns, (1, 2)).copy()) for turns in (0, 1))
    gaps = np.abs(upright[:, None].astype(int) - turned).sum(axis=2)
    assert (gaps.argmin(axis=1) == np.arange(100)).mean() > 0.9


@pytest.mark.slow
def test_a_code_beats_l1_on_photographs_that_training_never_saw(tmp_path):
    files = make_patches(tmp_path, n_rows=7200)
    descriptors = zarr.open_array(files.descriptors, mode="r")[:]
    pairs = np.column_stack(pq.read_table(files.pairs).columns)
    photographs = np.array(pq.read_table(files.meta)["photograph"].to_pylist())
    assert descriptors.shape == (len(photographs), 128) == (7200, 128)
    assert np.array_equal(photographs[pairs[:, 0]], photographs[pairs[:, 1]])
    model = SimilarityEmbedding(48, method="boostpro", projection="linear", scaling="standard")
    areas = evaluate(model.fit(descriptors, pairs=pairs).embedding_, tmp_path)
    assert 0.85 < areas.l1 < 0.91 < areas.code
