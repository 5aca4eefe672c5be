"""Partitions and held-out pairs, drawn from labels or targets."""

import numpy as np

from bsse.errors import InputError
from bsse.learning.examples.pairs import LabelPairs, PairSource, TargetPairs, random_pairs
from bsse.learning.examples.records import Anchors, Selection, Similarity, no_pairs
from bsse.learning.examples.sampler import (
    HELD_OUT_PAIRS,
    MOST_ANCHORS,
    MOST_QUERIES,
    PARTITION_VALUES,
    Questions,
    both_kinds,
)
from bsse.learning.examples.split import rank_in_label
from bsse.model.records import Task

_TRAINING_VALUES = 2**28  # of labelled rows, over all partitions
_PARTITION_ROWS = 4096
_PAIRS_PER_ROW = 8
_LABEL_RUN = 8  # rows of a label that stay together, so that each finds a partner
_RARELY_SIMILAR = 0.01  # under this share of random pairs, learning is semi-supervised
_RANDOM_PAIRS = 2**16


class DrawnPairs:
    """The `Dealer` of labels and targets."""

    def __init__(
        self,
        similarity: Similarity,
        task: Task,
        within: float | None,
        shape: tuple[int, int],
        rng: np.random.Generator,
    ) -> None:
        _check_values(similarity)
        self._given, self._task, self._within, self._rng = similarity, task, within, rng
        self._n_rows, self._width = shape
        self._most_rows = int(np.clip(PARTITION_VALUES // self._width, 64, _PARTITION_ROWS))
        self._targets, self.target_units = similarity.targets, ()
        if similarity.targets is not None:
            largest = np.abs(similarity.targets).max(axis=0) + 1e-300  # Squares could overflow.
            spread = largest * (similarity.targets / largest).std(axis=0)
            units = np.where((spread > 0) & (within is None), spread, 1)
            self._targets, self.target_units = similarity.targets / units, tuple(units)
        some = np.sort(rng.permutation(len(similarity.rows))[:_PARTITION_ROWS])
        flags = self._source(some).is_similar(random_pairs(len(some), _RANDOM_PAIRS, rng))
        self.semi_supervised = bool(flags.mean() < _RARELY_SIMILAR)
        self.prior = None if task == "entities" else float((flags.sum() + 1) / (len(flags) + 2))

    def subset(self, places: np.ndarray, most_rows: int) -> np.ndarray:
        return np.sort(self._shuffled(places)[:most_rows])

    def partitions(self, places: np.ndarray) -> tuple[list[Selection], list[str]]:
        kept = self._shuffled(places)[: _TRAINING_VALUES // self._width]
        shares = np.array_split(kept, -(-len(kept) // self._most_rows))
        note = (
            f"The rows are so wide that only {len(kept):,} of {len(places):,} labelled ones train. "
            "Fewer features would let more of them count."
        )
        return [self.selection(np.sort(s)) for s in shares], [note] * (len(kept) < len(places))

    def selection(self, places: np.ndarray) -> Selection:
        source, count = self._source(places), min(HELD_OUT_PAIRS, _PAIRS_PER_ROW * len(places))
        similar = source.similar(count, self._rng)
        apart = similar[:0] if self.semi_supervised else source.dissimilar(count, self._rng)
        pairs, flags = both_kinds(similar, apart)
        return Selection(
            self._given.rows[places],
            pairs.astype(np.int32),
            flags,
            None if self._given.labels is None else self._given.labels[places],
            None if self._targets is None else self._targets[places],
        )

    def questions(self, places: np.ndarray) -> Questions:
        rows, source = self._given.rows[places], self._source(places)
        count = min(HELD_OUT_PAIRS, _PAIRS_PER_ROW * len(places))
        pairs, flags = both_kinds(
            source.similar(count, self._rng), source.dissimilar(count, self._rng)
        )
        queries = places
        if self._task in ("entities", "new classes"):  # Their partners are held out with them.
            queries = places[np.unique(pairs[flags])]
        drawn = no_pairs()
        if self.prior is not None:
            drawn = random_pairs(len(places), _RANDOM_PAIRS, self._rng)
        return Questions(
            self._rng.permutation(queries)[:MOST_QUERIES],
            places[:0],
            rows[pairs],
            flags,
            rows[drawn],
            source.is_similar(drawn),
        )

    def gallery(self, rows: np.ndarray) -> Selection:
        given = self._given
        places = np.minimum(given.rows.searchsorted(rows), len(given.rows) - 1)
        labels = None
        if given.labels is not None:
            labels = np.where((given.rows[places] == rows)[:, None], given.labels[places], -1)
        targets = None if self._targets is None else self._targets[places]
        return Selection(rows, no_pairs(), np.zeros(0, bool), labels, targets)

    def anchors(self, places: np.ndarray) -> Anchors | None:
        if self.prior is not None:
            return None
        given = self._given
        assert given.labels is not None
        first = given.labels[:, 0]
        sizes = np.bincount(first)
        chosen = self._rng.permutation(places[sizes[first[places]] > 1])[:MOST_ANCHORS]
        members, starts = np.argsort(first, kind="stable"), sizes.cumsum() - sizes
        counts = sizes[first[chosen]]
        anchors = np.repeat(np.arange(len(chosen)), counts)
        offsets = np.repeat(starts[first[chosen]] - (counts.cumsum() - counts), counts)
        partners = members[offsets + np.arange(len(anchors))]
        labelled = (given.labelled_rows or len(first)) / self._n_rows
        return Anchors(
            given.rows[chosen],
            np.column_stack([anchors, given.rows[partners]])[partners != chosen[anchors]],
            least_partners=np.array(labelled * (sizes[first] - 1).mean()),
            unlisted=np.array(labelled < 1),
            complete=np.array(labelled == 1),
        )

    def why_one_kind(self, any_similar: bool) -> str:
        if self._given.labels is not None:
            if any_similar:
                return (
                    "all rows share a label, so no pair is dissimilar; "
                    "remove the label that all have"
                )
            return (
                "no two rows share a label; if the values are measurements, give them as a target"
            )
        if self._within is None:
            return "the targets have too few distinct values to tell near from far; add rows"
        if any_similar:
            return f"all targets lie within {self._within:g} of each other; lower within"
        return f"no two targets lie within {self._within:g} of each other; raise within"

    def _source(self, places: np.ndarray) -> PairSource:
        if self._given.labels is not None:
            return LabelPairs(self._given.labels[places])
        assert self._targets is not None
        return TargetPairs(self._targets[places], self._within, self._rng)

    def _shuffled(self, places: np.ndarray) -> np.ndarray:
        """`places` in random order, but with short runs of one label kept together."""
        if self._given.labels is None:
            return self._rng.permutation(places)
        first = self._given.labels[places, 0].astype(np.int64)
        runs = first
        if self._task != "entities":
            runs = first << 32 | rank_in_label(first, self._rng) // _LABEL_RUN
        names, numbers = np.unique(runs, return_inverse=True)
        return places[np.argsort(self._rng.permutation(len(names))[numbers], kind="stable")]


def _check_values(similarity: Similarity) -> None:
    labels, targets = similarity.labels, similarity.targets
    name = "target" if labels is None else "label"
    if len(similarity.rows) < 3:
        raise InputError(f"only {len(similarity.rows)} row(s) have a {name}; at least 3 must")
    if labels is not None and (labels == labels[0]).all():
        raise InputError("every row has the same label (one class); at least two labels are needed")
    if targets is not None and not np.isfinite(targets).all():
        raise InputError("a target is infinite; correct it, or leave it empty")
    if targets is not None and (targets == targets[0]).all():
        raise InputError("the target is constant, so no row is nearer than another; choose another")
