"""From the user's idea of similar to training partitions and held-out pairs."""

from dataclasses import dataclass, field, replace

import numpy as np

from bsse.errors import InputError
from bsse.learning.examples.pairs import (
    LabelPairs,
    PairSource,
    TargetPairs,
    random_pairs,
    unlisted_pairs,
)
from bsse.learning.examples.records import Outline, Plan, Selection, Similarity
from bsse.learning.examples.split import hold_out_pairs, hold_out_rows, rank_in_label
from bsse.model.records import Kind
from bsse.settings import LearnSettings

_PARTITION_VALUES = 2**22
_TRAINING_VALUES = 2**28  # of labelled rows, over all partitions
_PARTITION_ROWS = 4096
_PARTITION_PAIRS = 4096
_PAIRS_PER_ROW = 8
_LABEL_RUN = 8  # rows of a label that stay together, so that each finds a partner
_RARELY_SIMILAR = 0.01  # under this share of random pairs, learning is semi-supervised
_MOST_HELD_OUT_ROWS = 2048  # of labelled rows: each is indexed with a code that never saw its label
_FEWEST_HELD_OUT_PAIRS = 4
_SPLIT_ATTEMPTS = 4


@dataclass(frozen=True)
class _Split:
    training: list[Selection]
    validation: Selection
    held_out: np.ndarray
    semi_supervised: bool
    warnings: list[str] = field(default_factory=list)


def plan_examples(similarity: Similarity, n_rows: int, width: int, settings: LearnSettings) -> Plan:
    """Split the examples and draw their pairs. Only the data and the seed decide how."""
    rng = np.random.default_rng([settings.seed, 0])
    kind: Kind
    if similarity.pairs is not None:
        kind, split = "pairs", _split_listed(similarity, similarity.pairs, n_rows, width, rng)
    else:
        kind = "target" if similarity.labels is None else "label"
        split = _split_drawn(similarity, settings.within, width, rng)
    flags = np.concatenate([selection.similar for selection in split.training])
    outline = Outline(
        kind=kind,
        n_rows=n_rows,
        width=width,
        n_partitions=len(split.training),
        training_rows=sum(len(selection.rows) for selection in split.training),
        similar_pairs=int(flags.sum()),
        dissimilar_pairs=int((~flags).sum()),
        semi_supervised=split.semi_supervised or bool(flags.all()),
        held_out=len(split.held_out) > 0,
        within=_near_distance(split.training[0].targets, settings.within, rng),
        warnings=split.warnings + _few_groups(similarity, split.held_out),
    )
    sample = _sample_rows(n_rows, split.held_out, 2 * _validation_rows(width), rng)
    return Plan(outline, split.training, split.validation, sample, split.held_out)


def _few_groups(similarity: Similarity, held_out: np.ndarray) -> list[str]:
    if similarity.groups is None:
        return []
    count = len(np.unique(similarity.groups[np.isin(similarity.rows, held_out)]))
    if not 0 < count <= 2:
        return []
    return [
        f"The held-out rows come from {count} group(s). The figures compare those rows with each "
        "other, so matching a new group with the indexed ones may do worse."
    ]


def _near_distance(
    targets: np.ndarray | None, within: float | None, rng: np.random.Generator
) -> float | None:
    return None if targets is None else TargetPairs(targets, within, rng).typical_reach()


def _validation_rows(width: int) -> int:
    return int(np.clip(_PARTITION_VALUES // width, 512, _PARTITION_ROWS))


def _sample_rows(
    n_rows: int, held_out: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    free = n_rows - len(held_out)
    picks = np.sort(rng.choice(free, min(free, count), replace=False))
    return picks + np.searchsorted(held_out - np.arange(len(held_out)), picks, side="right")


def _selection(rows: np.ndarray, similar: np.ndarray, dissimilar: np.ndarray) -> Selection:
    pairs = np.vstack([similar, dissimilar]).astype(np.int32)
    return Selection(rows, pairs, np.arange(len(pairs)) < len(similar))


def _has_both_kinds(selection: Selection, least: int) -> bool:
    return min(selection.similar.sum(), (~selection.similar).sum()) >= least


def _nothing_held_out(similarity: Similarity) -> list[str]:
    cause = "examples" if similarity.groups is None else "examples or groups"
    return [
        f"Too few {cause} to hold any out: quality is measured on training pairs, and flatters."
    ]


def _split_listed(
    similarity: Similarity, pairs: np.ndarray, n_rows: int, width: int, rng: np.random.Generator
) -> _Split:
    """Listed pairs: every pair trains, validates, or is counted as crossing the split."""
    similar = np.ones(len(pairs), bool) if similarity.similar is None else similarity.similar
    if not similar.any():
        raise InputError("there is no similar pair; list at least one pair of two different rows")
    order = rng.permutation(len(pairs))
    pairs, similar, rows = pairs[order], similar[order], similarity.rows
    most_rows = _validation_rows(width)
    for _ in range(_SPLIT_ATTEMPTS):
        held = hold_out_pairs(pairs, similar, similarity.groups, len(rows), most_rows, rng)
        ends = held[pairs].sum(axis=1)
        inside, outside = ends == 2, ends == 0
        if not similar[inside].any() or similar[outside].sum() < similar.sum() / 3:
            continue
        validation = _listed_validation(rows[pairs[inside]], similar[inside], most_rows, rng)
        if _has_both_kinds(validation, _FEWEST_HELD_OUT_PAIRS):
            training = _listed_partitions(rows[pairs[outside]], similar[outside], width)
            crossing = f"{(ends == 1).sum():,} of {len(pairs):,} pairs cross the validation split"
            warnings = [f"{crossing} and were not used."] if (ends == 1).any() else []
            return _Split(training, validation, rows[held], False, warnings)
    none = rows[:0]
    others = _sample_rows(n_rows, none, 64, rng)
    validation = _listed_validation(rows[pairs], similar, most_rows, rng, others)
    if not _has_both_kinds(validation, 1):
        raise InputError("every pair of rows is listed as similar; add rows that are not")
    training = _listed_partitions(rows[pairs], similar, width, others)
    return _Split(training, validation, none, False, _nothing_held_out(similarity))


def _listed_selection(
    pairs: np.ndarray, similar: np.ndarray, others: np.ndarray | None
) -> Selection:
    """`pairs` holds row numbers here; `others` are rows to include though in no pair."""
    rows = np.unique(pairs) if others is None else np.union1d(pairs, others)
    places = np.searchsorted(rows, pairs)
    return _selection(rows, places[similar], places[~similar])


def _listed_partitions(
    pairs: np.ndarray, similar: np.ndarray, width: int, others: np.ndarray | None = None
) -> list[Selection]:
    most_rows = max(64, _PARTITION_VALUES // width)
    all_rows_fit = len(np.unique(pairs)) <= most_rows
    most_pairs = _PARTITION_PAIRS if all_rows_fit else min(_PARTITION_PAIRS, most_rows // 2)
    count = -(-len(pairs) // most_pairs)
    # Dealing in this order shares out each kind evenly.
    order = np.argsort(~similar, kind="stable")
    shares = (order[number::count] for number in range(count))
    return [_listed_selection(pairs[share], similar[share], others) for share in shares]


def _listed_validation(
    pairs: np.ndarray,
    similar: np.ndarray,
    most_rows: int,
    rng: np.random.Generator,
    others: np.ndarray | None = None,
) -> Selection:
    """Random pairs stand in for dissimilar ones, unless enough of those are listed."""
    listed_dissimilar = (~similar).sum() >= max(_FEWEST_HELD_OUT_PAIRS, min(50, similar.sum() / 10))
    most_pairs = most_rows // (4 if listed_dissimilar else 2)
    kept = np.concatenate([np.flatnonzero(kind)[:most_pairs] for kind in (similar, ~similar)])
    selection = _listed_selection(pairs[kept], similar[kept], others)
    if listed_dissimilar:
        return selection
    rows = selection.rows
    known = np.searchsorted(rows, pairs[np.isin(pairs, rows).all(axis=1)])
    drawn = unlisted_pairs(len(rows), known, 2 * _PARTITION_PAIRS, rng)
    dissimilar = np.vstack([selection.pairs[~selection.similar], drawn])
    return _selection(rows, selection.pairs[selection.similar], dissimilar)


class _Drawer:
    """Draws selections from labels or targets."""

    def __init__(
        self, similarity: Similarity, within: float | None, rng: np.random.Generator
    ) -> None:
        self._similarity, self._within, self._rng = similarity, within, rng
        self._target_scale = np.ones(1)
        if similarity.targets is not None and within is None:
            largest = np.abs(similarity.targets).max(axis=0) + 1e-300  # Squares could overflow.
            spread = largest * (similarity.targets / largest).std(axis=0)
            self._target_scale = 1 / np.where(spread > 0, spread, 1)

    def source(self, places: np.ndarray) -> PairSource:
        labels, targets = self._similarity.labels, self._similarity.targets
        if labels is not None:
            return LabelPairs(labels[places])
        assert targets is not None
        return TargetPairs(targets[places] * self._target_scale, self._within, self._rng)

    def shuffled(self, places: np.ndarray) -> np.ndarray:
        """`places` in random order, but with short runs of one label kept together."""
        if self._similarity.labels is None:
            return self._rng.permutation(places)
        first = self._similarity.labels[places, 0].astype(np.int64)
        runs = first << 32 | rank_in_label(first, self._rng) // _LABEL_RUN
        names, numbers = np.unique(runs, return_inverse=True)
        return places[np.argsort(self._rng.permutation(len(names))[numbers], kind="stable")]

    def rarely_similar(self, places: np.ndarray) -> bool:
        pairs = random_pairs(len(places), 4 * _PARTITION_PAIRS, self._rng)
        return bool(self.source(places).is_similar(pairs).mean() < _RARELY_SIMILAR)

    def selection(self, places: np.ndarray, dissimilar: bool = True) -> Selection:
        places, given = np.sort(places), self._similarity
        source, count = self.source(places), min(_PARTITION_PAIRS, _PAIRS_PER_ROW * len(places))
        similar = source.similar(count, self._rng)
        apart = source.dissimilar(count, self._rng) if dissimilar else similar[:0]
        return replace(
            _selection(given.rows[places], similar, apart),
            labels=None if given.labels is None else given.labels[places],
            targets=None if given.targets is None else given.targets[places] * self._target_scale,
        )

    def partitions(self, places: np.ndarray, width: int) -> tuple[list[Selection], bool]:
        """Training partitions, and whether they are semi-supervised."""
        most_rows = int(np.clip(_PARTITION_VALUES // width, 64, _PARTITION_ROWS))
        places = self.shuffled(places)[: _TRAINING_VALUES // width]
        shares = np.array_split(places, -(-len(places) // most_rows))
        semi_supervised = self.rarely_similar(shares[0])
        return [self.selection(share, not semi_supervised) for share in shares], semi_supervised


def _split_drawn(
    similarity: Similarity, within: float | None, width: int, rng: np.random.Generator
) -> _Split:
    """Labels or targets: rows are split first, and pairs drawn on each side."""
    _check_values(similarity)
    drawer, rows = _Drawer(similarity, within, rng), similarity.rows
    most_rows = min(_validation_rows(width), _MOST_HELD_OUT_ROWS)
    for attempt in range(_SPLIT_ATTEMPTS):
        held = hold_out_rows(similarity, most_rows, attempt, rng)
        if held.sum() < _FEWEST_HELD_OUT_PAIRS:
            continue
        validation = drawer.selection(drawer.shuffled(np.flatnonzero(held))[:most_rows])
        if _has_both_kinds(validation, _FEWEST_HELD_OUT_PAIRS):
            training, semi_supervised = drawer.partitions(np.flatnonzero(~held), width)
            if any(selection.similar.any() for selection in training):
                return _Split(training, validation, rows[held], semi_supervised)
    training, semi_supervised = drawer.partitions(np.arange(len(rows)), width)
    for selection in training:
        validation = drawer.selection(np.searchsorted(rows, selection.rows))
        if _has_both_kinds(validation, 1):
            return _Split(
                training, validation, rows[:0], semi_supervised, _nothing_held_out(similarity)
            )
    raise InputError(_why_one_kind(similarity, within, validation))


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


def _why_one_kind(similarity: Similarity, within: float | None, drawn: Selection) -> str:
    none_similar = not drawn.similar.any()
    if similarity.labels is not None:
        if none_similar:
            return (
                "no two rows share a label; if the values are measurements, give them as a target"
            )
        return "all rows share a label, so no pair is dissimilar; remove the label that all have"
    if within is None:
        return "the targets have too few distinct values to tell near from far; add rows"
    if none_similar:
        return f"no two targets lie within {within:g} of each other; raise within"
    return f"all targets lie within {within:g} of each other; lower within"
