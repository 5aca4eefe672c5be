from importlib import resources

import numpy as np
import pytest
import yaml
from scipy.spatial.distance import pdist

import bsse
from bsse.demo.cutting import Photograph, describe
from bsse.demo.patches import conclusion, make_patches


def test_a_descriptor_survives_a_quarter_turn():
    patches = Photograph("camera.png").patches(100, np.random.default_rng(0))
    upright, turned = (describe(np.rot90(patches, turns, (1, 2)).copy()) for turns in (0, 1))
    gaps = np.abs(upright[:, None].astype(int) - turned).sum(axis=2)
    assert (gaps.argmin(axis=1) == np.arange(100)).mean() > 0.9


def test_the_points_lie_too_far_apart_for_their_patches_to_be_similar():
    assert pdist(Photograph("text.png").grid).min() == 8


@pytest.mark.slow
def test_the_verdict_is_clear_and_photographs_without_labels_bear_it_out(tmp_path, client):
    files = make_patches(tmp_path / "data", share=0.05)
    job = yaml.safe_load((resources.files("bsse.demo") / "job.yaml").read_text())
    options = {
        key: job[key] for key in ("label", "task", "method", "projection", "scaling", "bits")
    }
    index = bsse.build(
        files.descriptors, tmp_path / "index", meta=files.meta, client=client, **options
    )
    figures = index.evaluate(files.test, files.truth)
    assert index.info()["verdict"]["tone"] == "good"
    assert figures["rescored_recall_at_10"] > figures["plain_recall_at_10"] + 0.02 > 0.3
    assert "--rescore" in conclusion(figures)
