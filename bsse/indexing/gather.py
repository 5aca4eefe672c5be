"""Gathering the plan's rows from their chunks into partitions, through storage."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from bsse.execution.runner import Runner
from bsse.folder import Folder
from bsse.ingest.features import CellProblems
from bsse.learning.examples.types import (
    Anchors,
    ExamplePlan,
    ExampleSummary,
    Fold,
    Partition,
    Selection,
)
from bsse.staging.staged_input import StagedInput


@dataclass(frozen=True)
class StoredExamples:
    """The `Examples` of a build: a small handle to files that workers read."""

    staged: StagedInput
    summary: ExampleSummary

    @classmethod
    def open(cls, staged: StagedInput) -> Self:
        return cls(staged, ExampleSummary.model_validate_json(_folder(staged).read("outline.json")))

    def with_summary(self, summary: ExampleSummary) -> Self:
        return type(self)(self.staged, summary)

    def partition(self, number: int) -> Partition:
        return self._partition(str(number))

    def gallery(self) -> Partition:
        return self._partition("gallery")

    def plain_gallery(self) -> Partition:
        return self._partition("plain-gallery" if self.summary.sketch else "gallery")

    def fold(self, number: int) -> Fold:
        return Fold(**self._load(f"fold-{number}"))

    def fold_training(self, number: int) -> Selection:
        return Selection(**self._load(f"fold-training-{number}"))

    def anchors(self) -> Anchors:
        return Anchors(**self._load("anchors"))

    def sample(self) -> np.ndarray:
        return self._load("sample")["features"]

    def chunk(self, number: int) -> np.ndarray:
        held_out = self._load(f"chunk-{number}")["held_out"]
        return np.delete(self.staged.chunk_features(number), held_out, axis=0)

    def held_out(self) -> np.ndarray:
        """The rows that training never saw."""
        return self._load("held-out")["rows"]

    def _partition(self, name: str) -> Partition:
        arrays = self._load(name)
        features = arrays.pop("features")
        return Partition(Selection(**arrays), features)

    def _load(self, name: str) -> dict[str, np.ndarray]:
        return _load(self.staged, name)


def gather(
    runner: Runner, staged: StagedInput, make_plan: Callable[[], ExamplePlan]
) -> CellProblems:
    """Plan on a worker, and store the plan's examples, reading each chunk once."""
    names = runner.call(partial(_store_plan, staged, make_plan), "plan")
    problems = runner.map(partial(_cut_chunk, staged), staged.chunks, "read chunks")
    runner.map(partial(_join_segments, staged), names, "gather examples")
    _folder(staged).remove("runs")
    return sum(problems, CellProblems())


def _store_plan(staged: StagedInput, make_plan: Callable[[], ExamplePlan]) -> list[str]:
    """Store what each later task must read. Returns the selections that need features."""
    plan, size = make_plan(), staged.chunk_rows
    wanted = {str(number): vars(selection) for number, selection in enumerate(plan.training)}
    wanted["sample"] = {"rows": plan.sample}
    if plan.gallery:
        wanted["gallery"] = vars(plan.gallery)
        if plan.summary.sketch and staged.sketcher:
            plain = staged.sketcher.plain_sketch(staged.values(plan.gallery.rows))
            _save(staged, "plain-gallery", wanted["gallery"] | {"features": plain})
    # A chunk's rows are copied into one file, as a run for each selection that has any.
    runs: list[list[np.ndarray]] = [[np.empty(0, np.int32)] for _ in staged.chunks]
    filled = [0] * len(runs)
    for name, arrays in wanted.items():
        segments = []
        for chunk, places in _by_chunk(arrays["rows"], size).items():
            runs[chunk].append(places)
            segments.append((chunk, filled[chunk], filled[chunk] + len(places)))
            filled[chunk] += len(places)
        _save(staged, f"wanted-{name}", arrays | {"segments": np.array(segments)}, durable=False)
    held_out = _by_chunk(plan.held_out, size)
    for chunk, run in enumerate(runs):
        _save(
            staged,
            f"chunk-{chunk}",
            {"wanted": np.concatenate(run), "held_out": held_out.get(chunk, run[0])},
        )
    _save(staged, "held-out", {"rows": plan.held_out})
    for kind, records in (("fold", plan.folds), ("fold-training", plan.fold_training)):
        for number, record in enumerate(records):
            _save(staged, f"{kind}-{number}", vars(record))
    if plan.anchors:
        _save(staged, "anchors", vars(plan.anchors))
    _folder(staged).write("outline.json", plan.summary.model_dump_json().encode())
    return list(wanted)


def _folder(staged: StagedInput) -> Folder:
    return staged.folder / "examples"


def _by_chunk(rows: np.ndarray, size: int) -> dict[int, np.ndarray]:
    """Group `rows` by chunk, as ascending places inside each chunk that has any."""
    chunks, places = np.divmod(np.sort(rows), size)
    numbers, starts = np.unique(chunks, return_index=True)
    return dict(zip(numbers.tolist(), np.split(places.astype(np.int32), starts)[1:], strict=True))


def _cut_chunk(staged: StagedInput, chunk: int) -> CellProblems:
    places, wanted = np.unique(_load(staged, f"chunk-{chunk}")["wanted"], return_inverse=True)
    features = staged.chunk_features(chunk, problems := CellProblems(), places)
    with _folder(staged).writing(f"runs/{chunk}", durable=False) as file:
        for start in range(0, len(wanted), staged.chunk_rows):
            file.write(features[wanted[start : start + staged.chunk_rows]].data)
    return problems


def _join_segments(staged: StagedInput, name: str) -> None:
    arrays, schema = _load(staged, f"wanted-{name}"), staged.source.schema
    row_bytes = schema.width * np.dtype(schema.dtype).itemsize
    content = b"".join(
        _folder(staged).read_range(f"runs/{chunk}", start * row_bytes, stop * row_bytes)
        for chunk, start, stop in arrays.pop("segments").tolist()
    )
    features = np.empty((len(arrays["rows"]), schema.width), schema.dtype)
    features[np.argsort(arrays["rows"])] = np.frombuffer(content, schema.dtype).reshape(
        features.shape
    )
    _save(staged, name, arrays | {"features": features})


def _save(staged: StagedInput, name: str, arrays: dict[str, Any], durable: bool = True) -> None:
    """What only this stage reads need not be `durable`: a resumed run does the stage again."""
    present = {key: array for key, array in arrays.items() if array is not None}
    with _folder(staged).writing(f"{name}.npz", durable) as file:
        np.savez(file, allow_pickle=False, **present)


def _load(staged: StagedInput, name: str) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(_folder(staged).read(f"{name}.npz")), allow_pickle=False))
