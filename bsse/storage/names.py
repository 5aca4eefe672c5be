"""The name of every file and folder in a stored index.

Released indexes hold these names, so none may change. `docs/format.md` describes their contents.
"""

import re

from pydantic import BaseModel

from bsse.folder import PRIVATE
from bsse.model.blocking import BlockingInfo
from bsse.model.calibration import LogisticCalibration
from bsse.model.distance_calibration import DistanceCalibration
from bsse.model.drift import Moments
from bsse.model.matching import MatcherInfo, RoundSummary
from bsse.model.metadata import Confidence, Neighbourhood, PairMetrics, TaskMetrics, TrainingInfo
from bsse.schema.definition import Schema

# In the index's own folder.
CURRENT = "CURRENT"
NEXT_ENTITY = "NEXT_ENTITY"  # It is outside the versions, so that a rollback reuses no number.
VERSIONS = "versions"
VERSION_NAME = re.compile(r"\d{6,}-[0-9a-f]{8}")
VERSION_WORK = f"{PRIVATE}/work"
MATCHING_WORK = f"{PRIVATE}/matching"
ERASED = f"{PRIVATE}/erased"  # This empty file says that rows have been erased, but not which.
REFUSED_REPORT = f"{PRIVATE}/refused.html"

# In a version's folder.
MANIFEST = "manifest.json"
REPORT = "report.html"
CODES = "codes.zarr"
FEATURES = "features.zarr"  # The rows' features, where `predict` needs them.
PLAIN_FEATURES = "plain.zarr"  # The same, where only the plain distance needs them.
VECTORS = "vectors.zarr"  # What `--rescore` orders the rows by, where that helps.
ROWS = "rows"
VALUES = "values"
KEPT = "kept"
ID_BOUNDS = "ids.parquet"
DELETED_SLOTS = "gone.npy"
LINKED_TABLE = "link"
BUCKETS = "buckets"
BLOCKS = "blocks"
CELLS = "cells"
ZARR_HEADER = "zarr.json"  # Inside the folder of each array.

ASPECTS = "aspects"  # Each aspect but the first has a folder here, laid out as a version's.
MIX = "mix"  # This holds the cells of the aspects' joined codes.

ENTITIES = "entities"
ENTITY_STATE = "resolution/state.json"
DECISIONS = "resolution/decisions.parquet"
CHANGES = "resolution/changes"

MODEL = "model"
EMBEDDING = "model/embedding.npz"
RESCORER = "model/rescorer.npz"
TOKENS = "model/tokens.npz"
MATCHER = "model/matcher.npz"
TREES = "model/matcher.txt"
ANSWERS = "model/answers.parquet"
HOLDOUT = "model/exam.parquet"

RECORD_FILES: dict[type[BaseModel], str] = {
    PairMetrics: "model/assessment.json",
    BlockingInfo: "model/blocking.json",
    DistanceCalibration: "model/chances.json",
    Confidence: "model/confidence.json",
    TaskMetrics: "model/grade.json",
    LogisticCalibration: "model/answered_curve.json",
    MatcherInfo: "model/matching.json",
    Moments: "model/moments.json",
    Neighbourhood: "model/neighbourhood.json",
    RoundSummary: "model/round.json",
    Schema: "model/schema.json",
    TrainingInfo: "model/training.json",
}
"""The JSON file of each kind of record."""


def aspect_report(name: str) -> str:
    """An aspect's own report, where the version has several."""
    return f"{ASPECTS}/{name}/{REPORT}"


def chunk_file(folder: str, chunk: int) -> str:
    """The Parquet file of one chunk in `ROWS`, `VALUES` or `KEPT`."""
    return f"{folder}/part-{chunk:06d}.parquet"


def array_header_file(array: str) -> str:
    return f"{array}/{ZARR_HEADER}"


def array_chunk_file(array: str, chunk: int) -> str:
    """Where Zarr 3 keeps one chunk of an array such as `CODES`."""
    return f"{array}/c/{chunk}/0"


def bucket_file(shard: int, first_table: int, run: str) -> str:
    """The file of one sorted run of bucket entries. SQL engines read `shard=` as a column."""
    return f"{BUCKETS}/shard={shard}/part-{first_table:04d}-{run}.parquet"


def block_file(shard: int, run: str) -> str:
    return f"{BLOCKS}/shard={shard}/part-{run}.parquet"


def cell_file(shard: int, run: str) -> str:
    return f"{CELLS}/{shard}/part-{run}.cells"
