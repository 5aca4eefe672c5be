"""One notion of "similar" in a version: its model, its codes, its tables and its calibration."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from pydantic import BaseModel

from bsse.folder import Checksums, Folder
from bsse.model.distance_calibration import DistanceCalibration
from bsse.model.embedding import Embedding
from bsse.model.metadata import Confidence, Neighbourhood, PairMetrics, TaskMetrics, TrainingInfo
from bsse.model.rescorer import Rescorer
from bsse.storage.arrays import StoredArray
from bsse.storage.files import read_checked
from bsse.storage.layout import TableLayout
from bsse.storage.names import EMBEDDING, RECORD_FILES, RESCORER, VECTORS

Record = TypeVar("Record", bound=BaseModel)


@dataclass(frozen=True)
class Aspect:
    """A version's model, codes, tables and calibration, each read and checked on first use."""

    folder: Folder
    files: Checksums
    codes: StoredArray
    layout: TableLayout  # Its bucket tables and its cells.

    def optional(self, kind: type[Record]) -> Record | None:
        """The record of that kind, if there is one."""
        if (name := RECORD_FILES[kind]) not in self.files:
            return None
        return kind.model_validate_json(read_checked(self.folder, name, self.files))

    @cached_property
    def embedding(self) -> Embedding:
        return Embedding.from_bytes(read_checked(self.folder, EMBEDDING, self.files))

    @cached_property
    def rescorer(self) -> Rescorer | None:
        """None unless the index stores vectors."""
        if RESCORER not in self.files:
            return None
        return Rescorer.from_bytes(read_checked(self.folder, RESCORER, self.files))

    @cached_property
    def vectors(self) -> StoredArray | None:
        """The uint8 vectors that `rescorer` makes of the rows."""
        return self.codes.beside(VECTORS)

    @cached_property
    def training(self) -> TrainingInfo:
        training = self.optional(TrainingInfo)
        assert training is not None
        return training

    @cached_property
    def pair_metrics(self) -> PairMetrics | None:
        """The figures on held-out pairs, or None for a plain code that had no examples."""
        return self.optional(PairMetrics)

    @cached_property
    def task_metrics(self) -> TaskMetrics | None:
        """The verdict's figures, or None in format 1 and where too few rows could be held out."""
        return self.optional(TaskMetrics)

    @cached_property
    def calibration(self) -> DistanceCalibration | None:
        """The probability of a match by distance, or None in format 1 and without examples."""
        return self.optional(DistanceCalibration)

    @cached_property
    def neighbourhood(self) -> Neighbourhood | None:
        """How `predict` reads the neighbours, or None without labels or targets."""
        return self.optional(Neighbourhood)

    @cached_property
    def confidence(self) -> Confidence | None:
        """How sure predictions are, or None in format 1 and where no answers were held out."""
        return self.optional(Confidence)

    @property
    def has_examples(self) -> bool:
        return self.training.kind != "none"

    @property
    def is_measured(self) -> bool:
        """Whether the distances were calibrated on a fair sample of examples."""
        return self.pair_metrics is not None and not self.training.picked
