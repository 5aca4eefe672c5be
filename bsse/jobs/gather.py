"""Gathering the plan's rows from their chunks into partitions, through storage."""

import io
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from distributed import Client

from bsse.jobs.cluster import run_tasks
from bsse.jobs.ingest import Staged
from bsse.learning.examples.records import Anchors, Fold, Outline, Partition, Plan, Selection
from bsse.storage.folder import Folder


@dataclass(frozen=True)
class StoredExamples:
    """The `Examples` of a build: a small handle to files that workers read."""

    staged: Staged
    outline: Outline

    @classmethod
    def open(cls, staged: Staged) -> Self:
        return cls(staged, Outline.model_validate_json(_folder(staged).read("outline.json")))

    def partition(self, number: int) -> Partition:
        return self._partition(str(number))

    def gallery(self) -> Partition:
        return self._partition("gallery")

    def fold(self, number: int) -> Fold:
        return Fold(**self._load(f"fold-{number}"))

    def fold_training(self, number: int) -> Selection:
        return Selection(**self._load(f"fold-training-{number}"))

    def anchors(self) -> Anchors:
        return Anchors(**self._load("anchors"))

    def sample(self) -> np.ndarray:
        return self._load("sample")["features"]

    def chunk(self, number: int) -> np.ndarray:
        held_out = self._load(f"held-out-{number}")["places"]
        return np.delete(self.staged.chunk_features(number), held_out, axis=0)

    def held_out(self) -> np.ndarray:
        """The rows that training never saw."""
        return self._load("held-out")["rows"]

    def _partition(self, name: str) -> Partition:
        arrays = self._load(name)
        features = arrays.pop("features")
        return Partition(Selection(**arrays), features)

    def _load(self, name: str) -> dict[str, np.ndarray]:
        content = _folder(self.staged).read(f"{name}.npz")
        return dict(np.load(io.BytesIO(content), allow_pickle=False))


class Segment(NamedTuple):
    """The rows that one partition takes from one chunk, as a run inside a piece file."""

    piece: str
    start: int
    stop: int


def gather(client: Client, staged: Staged, plan: Plan) -> np.ndarray:
    """Store the plan's examples, reading each chunk once. Returns the NaNs in each feature."""
    wanted = {str(number): vars(selection) for number, selection in enumerate(plan.training)}
    wanted["sample"] = {"rows": plan.sample}
    if plan.gallery:
        wanted["gallery"] = vars(plan.gallery)
    size = staged.array.chunk_rows

    # pieces[chunk][piece] lists runs of places; a piece ends before it outgrows a few chunks.
    pieces: list[dict[str, list[np.ndarray]]] = [defaultdict(list) for _ in range(staged.n_chunks)]
    filled = [(0, 0)] * staged.n_chunks
    segments: dict[str, list[Segment]] = defaultdict(list)
    for name, arrays in wanted.items():
        for chunk, places in _by_chunk(arrays["rows"], size).items():
            number, start = filled[chunk]
            if start + len(places) > 2 * size:
                number, start = number + 1, 0
            piece = f"pieces/{chunk}-{number}"
            pieces[chunk][piece].append(places)
            segments[name].append(Segment(piece, start, start + len(places)))
            filled[chunk] = number, start + len(places)

    held_out = _by_chunk(plan.held_out, size)
    nothing = np.empty(0, np.int32)
    cuts = [(chunk, pieces[chunk], held_out.get(chunk, nothing)) for chunk in range(len(pieces))]
    missing = run_tasks(client, partial(_cut_chunk, staged), cuts, "read chunks")
    joins = [(name, arrays, segments[name]) for name, arrays in wanted.items()]
    run_tasks(client, partial(_join_segments, staged), joins, "gather examples")
    _save(staged, "held-out", {"rows": plan.held_out})
    for kind, records in (("fold", plan.folds), ("fold-training", plan.fold_training)):
        for number, record in enumerate(records):
            _save(staged, f"{kind}-{number}", vars(record))
    if plan.anchors:
        _save(staged, "anchors", vars(plan.anchors))
    _folder(staged).write("outline.json", plan.outline.model_dump_json().encode())
    return np.sum(missing, axis=0)


def _folder(staged: Staged) -> Folder:
    return staged.array.folder / "examples"


def _by_chunk(rows: np.ndarray, size: int) -> dict[int, np.ndarray]:
    """The ascending places of `rows` inside each chunk that has any."""
    chunks, places = np.divmod(np.sort(rows), size)
    numbers, starts = np.unique(chunks, return_index=True)
    return dict(zip(numbers.tolist(), np.split(places.astype(np.int32), starts)[1:], strict=True))


def _cut_chunk(
    staged: Staged, cut: tuple[int, dict[str, list[np.ndarray]], np.ndarray]
) -> np.ndarray:
    chunk, pieces, held_out = cut
    features = staged.chunk_features(chunk)
    for piece, runs in pieces.items():
        _folder(staged).write(piece, features[np.concatenate(runs)].tobytes())
    _save(staged, f"held-out-{chunk}", {"places": held_out})
    return np.isnan(features).sum(axis=0)


def _join_segments(staged: Staged, join: tuple[str, dict[str, Any], list[Segment]]) -> None:
    name, arrays, segments = join
    width, dtype = staged.array.width, np.dtype(staged.array.dtype)
    row_bytes = width * dtype.itemsize
    content = b"".join(
        _folder(staged).read_range(piece, start * row_bytes, stop * row_bytes)
        for piece, start, stop in segments
    )
    features = np.empty((len(arrays["rows"]), width), dtype)
    features[np.argsort(arrays["rows"])] = np.frombuffer(content, dtype).reshape(features.shape)
    _save(staged, name, arrays | {"features": features})


def _save(staged: Staged, name: str, arrays: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    present = {key: array for key, array in arrays.items() if array is not None}
    np.savez(buffer, allow_pickle=False, **present)
    _folder(staged).write(f"{name}.npz", buffer.getbuffer())
