"""Partitions and held-out pairs, drawn from labels or targets."""

import numpy as np

from bsse.errors import InputError
from bsse.evaluation.distance_calibration import Anchors
from bsse.evaluation.pairs import LabelPairs, PairGenerator, TargetPairs, random_pairs, with_flags
from bsse.learning.examples.sampler import (
    HELD_OUT_PAIRS,
    MOST_ANCHORS,
    MOST_QUERIES,
    PARTITION_VALUES,
    HeldOutExamples,
)
from bsse.learning.examples.split import rank_in_label, shuffle_units
from bsse.learning.examples.types import Selection, Similarity, no_pairs, no_rows
from bsse.model.metadata import Task
from bsse.model.scaling import column_spreads

_TRAINING_VALUES = (
    2**28
)  # Bounds the copies of labelled rows in all partitions, to 1 GB of float32.
_FEWEST_PARTITION_ROWS = 64  # However wide the rows, a partition needs some to draw pairs from.
_MOST_PARTITION_ROWS = 4096  # Bounds the search for each row's nearest targets.
_PAIRS_PER_ROW = 8  # of each kind. More pairs of the same few rows cost time and add little.
_LABEL_RUN = 8  # rows of a label that stay together, so that each finds a partner
_RARELY_SIMILAR = 0.01  # Under this share, a random pair can pass for a dissimilar one.
_RANDOM_PAIRS = 2**16  # enough to measure a share of `_RARELY_SIMILAR` to within a tenth of itself


class DrawnPairs:
    """The `PairSampler` of labels and targets, which draws pairs within each partition."""

    def __init__(
        self,
        similarity: Similarity,
        task: Task,
        within: float | None,
        n_rows: int,
        width: int,
        rng: np.random.Generator,
    ) -> None:
        _check_values(similarity)
        self._similarity = similarity
        self._task = task
        self._within = within
        self._n_rows = n_rows
        self._width = width
        self._rng = rng
        self._targets = None
        self.target_units: tuple[float, ...] = ()
        if similarity.targets is not None:
            spreads = column_spreads(similarity.targets)
            units = np.where((spreads > 0) & (within is None), spreads, 1)
            self._targets = similarity.targets / units
            self.target_units = tuple(units)
        sample = np.sort(rng.permutation(len(similarity.rows))[:_MOST_PARTITION_ROWS])
        similar = self._generator(sample).is_similar(random_pairs(len(sample), _RANDOM_PAIRS, rng))
        self.semi_supervised = bool(similar.mean() < _RARELY_SIMILAR)
        self.prior = None if task == "entities" else float((similar.sum() + 1) / (len(similar) + 2))

    def subset(self, positions: np.ndarray, most_rows: int) -> np.ndarray:
        return np.sort(self._shuffled(positions)[:most_rows])

    def partitions(self, positions: np.ndarray) -> tuple[list[Selection], list[str]]:
        kept = self._shuffled(positions)[: _TRAINING_VALUES // self._width]
        size = np.clip(
            PARTITION_VALUES // self._width, _FEWEST_PARTITION_ROWS, _MOST_PARTITION_ROWS
        )
        shares = np.array_split(kept, -(-len(kept) // size))
        warnings = []
        if len(kept) < len(positions):
            warnings.append(
                f"The rows are so wide that only {len(kept):,} of {len(positions):,} labelled ones "
                "train. Fewer features would let more of them count."
            )
        return [self.selection(np.sort(share)) for share in shares], warnings

    def selection(self, positions: np.ndarray) -> Selection:
        generator = self._generator(positions)
        count = min(HELD_OUT_PAIRS, _PAIRS_PER_ROW * len(positions))
        similar = generator.similar(count, self._rng)
        dissimilar = no_pairs() if self.semi_supervised else generator.dissimilar(count, self._rng)
        pairs, flags = with_flags(similar, dissimilar)
        labels = self._similarity.labels
        return Selection(
            self._similarity.rows[positions],
            pairs.astype(np.int32),
            flags,
            None if labels is None else labels[positions],
            None if self._targets is None else self._targets[positions],
        )

    def held_out_examples(self, positions: np.ndarray) -> HeldOutExamples:
        rows, rng = self._similarity.rows[positions], self._rng
        generator = self._generator(positions)
        count = min(HELD_OUT_PAIRS, _PAIRS_PER_ROW * len(positions))
        pairs, similar = with_flags(generator.similar(count, rng), generator.dissimilar(count, rng))
        queries = positions
        if self._task in ("entities", "new classes"):  # A query needs a partner among these rows.
            queries = positions[np.unique(pairs[similar])]
        drawn = no_pairs() if self.prior is None else random_pairs(len(rows), _RANDOM_PAIRS, rng)
        return HeldOutExamples(
            queries=rng.permutation(queries)[:MOST_QUERIES],
            partners=no_rows(),
            pairs=rows[pairs],
            similar=similar,
            random_pairs=rows[drawn],
            random_similar=generator.is_similar(drawn),
        )

    def gallery(self, rows: np.ndarray) -> Selection:
        labelled = self._similarity.rows
        positions = np.minimum(labelled.searchsorted(rows), len(labelled) - 1)
        labels = self._similarity.labels
        if labels is not None:
            labels = np.where((labelled[positions] == rows)[:, None], labels[positions], -1)
        targets = None if self._targets is None else self._targets[positions]
        return Selection(rows, no_pairs(), np.zeros(0, bool), labels, targets)

    def anchors(self, positions: np.ndarray) -> Anchors | None:
        if self.prior is not None:
            return None
        similarity = self._similarity
        assert similarity.labels is not None
        entities = similarity.labels[:, 0]
        sizes = np.bincount(entities)
        anchors = self._rng.permutation(positions[sizes[entities[positions]] > 1])[:MOST_ANCHORS]
        # Each anchor is paired with its entity's run of the sorted rows.
        by_entity = np.argsort(entities, kind="stable")
        run_starts = (sizes.cumsum() - sizes)[entities[anchors]]
        run_sizes = sizes[entities[anchors]]
        left = np.repeat(np.arange(len(anchors)), run_sizes)
        offsets = np.repeat(run_starts - (run_sizes.cumsum() - run_sizes), run_sizes)
        partners = by_entity[offsets + np.arange(len(left))]
        labelled_share = (similarity.labelled_rows or len(entities)) / self._n_rows
        return Anchors(
            similarity.rows[anchors],
            np.column_stack([left, similarity.rows[partners]])[partners != anchors[left]],
            least_partners=np.array(labelled_share * (sizes[entities] - 1).mean()),
            unlisted=np.array(labelled_share < 1),
            complete=np.array(labelled_share == 1),
        )

    def why_one_kind(self, any_similar: bool) -> str:
        if self._similarity.labels is not None:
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

    def _generator(self, positions: np.ndarray) -> PairGenerator:
        if self._similarity.labels is not None:
            return LabelPairs(self._similarity.labels[positions])
        assert self._targets is not None
        return TargetPairs(self._targets[positions], self._within, self._rng)

    def _shuffled(self, positions: np.ndarray) -> np.ndarray:
        """Shuffle `positions`, but keep together each entity, or short runs of each class."""
        if self._similarity.labels is None:
            return self._rng.permutation(positions)
        runs = labels = self._similarity.labels[positions, 0].astype(np.int64)
        if self._task != "entities":
            runs = labels << 32 | rank_in_label(labels, self._rng) // _LABEL_RUN
        return positions[np.argsort(shuffle_units(runs, self._rng), kind="stable")]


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
