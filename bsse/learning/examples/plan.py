"""From the user's idea of similar to training partitions and held-out folds."""

from dataclasses import dataclass, field

import numpy as np

from bsse.errors import InputError
from bsse.learning.examples import split
from bsse.learning.examples.drawn import DrawnPairs
from bsse.learning.examples.listed import ListedPairs, QueryPairs
from bsse.learning.examples.sampler import (
    MOST_QUERIES,
    PARTITION_VALUES,
    HeldOutExamples,
    PairSampler,
    sample_rows,
)
from bsse.learning.examples.types import (
    ExamplePlan,
    ExampleSummary,
    Fold,
    Selection,
    Similarity,
    Validation,
    no_rows,
)
from bsse.model.metadata import KINDS
from bsse.settings import LearnSettings

_MOST_K_FOLD_ROWS = 8192  # With more, a tenth is enough to choose and grade, and is hardly missed.
_MOST_K_FOLD_PAIRS = 2048  # likewise, of similar pairs
_FOLD_COUNTS = (5, 3, 2)  # The plan takes the first of these that the examples can fill.
_FEWEST_FOLDS = 2  # A fold is graded on what the others choose, so there must be another.
_FEWEST_QUERIES = 10  # over all folds. Fewer could not tell one code from another.
_FEWEST_FOLD_ROWS = 3  # the fewest that can hold both a similar and a dissimilar pair
_ENOUGH_QUERIES = 1500  # Each further fold repeats every trial, for little more precision.
_GALLERY_VALUES = 2**23  # Every trial reads the gallery whole, so it is 32 MB, within these rows:
_GALLERY_ROWS = (1024, 16_384)
_SAMPLE_VALUES = 2 * PARTITION_VALUES  # likewise for the sample, which fits scalers and rotations
_SAMPLE_ROWS = (1024, 8192)


@dataclass(frozen=True)
class _FoldDraft:
    """A fold before the gallery is known. Its arrays hold positions."""

    held_out: np.ndarray
    examples: HeldOutExamples
    excluded: np.ndarray  # all that its model must not see; `held_out` may be only some of those
    training: Selection | None = None  # None unless the fold has a model of its own


@dataclass(frozen=True)
class _Split:
    validation: Validation
    folds: list[_FoldDraft]
    held_out: np.ndarray = field(default_factory=no_rows)  # what the final model must not see


def plan_examples(
    similarity: Similarity | None,
    n_rows: int,
    width: int,
    settings: LearnSettings,
    preferred: Validation | None = None,
) -> ExamplePlan:
    """Split the examples and draw their pairs. Only the data and the seed decide how.

    The `preferred` validation is tried first. By default that is k-fold for few examples, and a
    holdout for many.
    """
    rng = np.random.default_rng([settings.seed, 0])
    if similarity is not None:
        return _Planner(similarity, n_rows, width, settings, rng).plan(preferred)
    summary = ExampleSummary(kind="none", task="none", n_rows=n_rows, width=width)
    return ExamplePlan(summary, sample_rows(n_rows, no_rows(), _sample_size(width), rng), no_rows())


def _sample_size(width: int) -> int:
    return int(np.clip(_SAMPLE_VALUES // width, *_SAMPLE_ROWS))


class _Planner:
    def __init__(
        self,
        similarity: Similarity,
        n_rows: int,
        width: int,
        settings: LearnSettings,
        rng: np.random.Generator,
    ) -> None:
        self._similarity = similarity
        self._n_rows = n_rows
        self._width = width
        self._rng = rng
        self._task = task = split.task_of(similarity)
        listed = QueryPairs if task == "retrieval" else ListedPairs
        self._sampler: PairSampler = (
            listed(similarity, n_rows, width, rng)
            if similarity.pairs is not None
            else DrawnPairs(similarity, task, settings.within, n_rows, width, rng)
        )
        self._positions = np.arange(len(similarity.rows))
        self._natural_units = split.shuffle_units(split.natural_units(similarity, task, rng), rng)
        self._units = self._natural_units
        if similarity.groups is not None:
            self._units = split.shuffle_units(similarity.groups, rng)
        self._may_hold_out = np.ones(len(self._positions), bool)
        if similarity.training_only is not None:
            self._may_hold_out = ~similarity.training_only
        self._n_indexed = similarity.first_linked or n_rows
        if task == "retrieval":  # New queries will search the same documents.
            self._may_hold_out = similarity.rows >= self._n_indexed
        self._gallery_size = int(np.clip(_GALLERY_VALUES // width, *_GALLERY_ROWS))

    def plan(self, preferred: Validation | None) -> ExamplePlan:
        similarity, sampler = self._similarity, self._sampler
        chosen = self._split(preferred or self._usual_validation())
        training, warnings = sampler.partitions(np.setdiff1d(self._positions, chosen.held_out))
        if chosen.validation is Validation.NONE:
            cause = "examples" if similarity.groups is None else "examples or groups"
            warnings.append(
                f"Too few {cause} to hold any out: quality is measured on training pairs, "
                "and flatters."
            )
        held_out_rows = similarity.rows[chosen.held_out]
        n_sampled = self._n_indexed if self._task == "retrieval" else self._n_rows
        unsampled = held_out_rows[held_out_rows < n_sampled]
        sample = sample_rows(n_sampled, unsampled, _sample_size(self._width), self._rng)
        labels, targets = similarity.labels, similarity.targets
        gallery = self._gallery(chosen)
        summary = ExampleSummary(
            kind=KINDS[self._task],
            task=self._task,
            task_reason=similarity.task_reason,
            n_rows=self._n_rows,
            width=self._width,
            semi_supervised=sampler.semi_supervised,
            picked=similarity.picked,
            validation=chosen.validation,
            n_folds=len(chosen.folds),
            prior=sampler.prior,
            target_units=list(sampler.target_units),
            target_centres=[]
            if targets is None
            else list(targets.mean(axis=0) / sampler.target_units),
            n_labels=0 if labels is None else labels.max() + 1,
            are_entities=similarity.entities,
            partly_labelled=2 * (similarity.labelled_rows or len(similarity.rows)) < self._n_rows,
            first_linked=similarity.first_linked,
            fold_share=self._fold_share(chosen),
            warnings=warnings,
        )
        return ExamplePlan(
            summary.trained_on(training),
            sample,
            held_out_rows,
            training,
            sampler.gallery(gallery),
            folds=[self._finish_fold(draft, gallery, sample) for draft in chosen.folds],
            fold_training=[draft.training for draft in chosen.folds if draft.training],
            anchors=sampler.anchors(chosen.held_out if len(held_out_rows) else self._positions),
        )

    def _usual_validation(self) -> Validation:
        similar = self._similarity.similar
        few_pairs = similar is not None and similar.sum() <= _MOST_K_FOLD_PAIRS
        # The final model cannot do without whole classes, however many rows they have.
        if len(self._positions) <= _MOST_K_FOLD_ROWS or few_pairs or self._task == "new classes":
            return Validation.K_FOLD
        return Validation.HOLDOUT

    def _split(self, preferred: Validation) -> _Split:
        """Fall back from a holdout to k folds to nothing, as far as the examples require."""
        if preferred is Validation.HOLDOUT and (holdout := self._holdout()):
            return holdout
        if preferred is not Validation.NONE and (k_fold := self._k_fold()):
            return k_fold
        return self._nothing_held_out()

    def _holdout(self) -> _Split | None:
        fold_rows = 2 * MOST_QUERIES if self._task == "pairs" else MOST_QUERIES
        eligible = np.flatnonzero(self._may_hold_out)
        held_out = eligible[split.hold_out(self._units[eligible], 2 * fold_rows)]
        # A single group must be divided between the two folds.
        has_two_units = len(np.unique(self._units[held_out])) > 1
        halves = split.assign_folds(
            (self._units if has_two_units else self._natural_units)[held_out], 2
        )
        most_rows = min(fold_rows, self._gallery_size // 4)
        # The test fold comes second and gets half 0, which has any odd group.
        shares = [self._sampler.subset(held_out[halves == half], most_rows) for half in (1, 0)]
        folds = [draft for share in shares if (draft := self._draft_fold(share, held_out))]
        return _Split(Validation.HOLDOUT, folds, held_out) if len(folds) == len(shares) else None

    def _k_fold(self) -> _Split | None:
        pool = self._sampler.subset(self._positions, min(self._gallery_size, _MOST_K_FOLD_ROWS))
        n_natural_units = len(np.unique(self._natural_units[pool]))
        for n_folds in _FOLD_COUNTS:
            # Held-out classes are searched among themselves, so a fold needs two.
            if self._task == "new classes" and n_natural_units < 2 * n_folds:
                continue
            fold_of_row = split.assign_folds(self._units[pool], n_folds)
            folds: list[_FoldDraft] = []
            n_queries = 0
            for number in range(n_folds):
                if n_queries >= _ENOUGH_QUERIES and len(folds) >= _FEWEST_FOLDS:
                    break
                held_out = pool[(fold_of_row == number) & self._may_hold_out[pool]]
                excluded = np.flatnonzero(np.isin(self._units, self._units[held_out]))
                if draft := self._draft_fold(held_out, excluded, pool[fold_of_row != number]):
                    folds.append(draft)
                    n_queries += len(draft.examples.queries)
            if len(folds) >= _FEWEST_FOLDS and n_queries >= _FEWEST_QUERIES:
                return _Split(Validation.K_FOLD, folds)
        return None

    def _nothing_held_out(self) -> _Split:
        positions = self._sampler.subset(self._positions, self._gallery_size // 2)
        examples = self._sampler.held_out_examples(positions)
        if not examples.has_both_kinds:
            raise InputError(self._sampler.why_one_kind(bool(examples.similar.any())))
        return _Split(Validation.NONE, [_FoldDraft(positions, examples, excluded=no_rows())])

    def _draft_fold(
        self, held_out: np.ndarray, excluded: np.ndarray, training: np.ndarray | None = None
    ) -> _FoldDraft | None:
        """Return None unless `held_out` has both kinds of pair, and `training` a similar one."""
        if len(held_out) < _FEWEST_FOLD_ROWS:
            return None
        if training is not None and len(training) < _FEWEST_FOLD_ROWS:
            return None
        examples = self._sampler.held_out_examples(held_out)
        selection = None if training is None else self._sampler.selection(training)
        can_train = selection is None or selection.similar.any()
        if not (can_train and examples.has_both_kinds):
            return None
        return _FoldDraft(held_out, examples, excluded, selection)

    def _fold_share(self, chosen: _Split) -> float:
        """Return the share of all examples, or of a query's own class, that its fold trains on."""
        if chosen.validation is not Validation.K_FOLD:
            return 1.0
        labels, shares = self._similarity.labels, []
        classes = np.zeros(len(self._positions), np.int64)
        if labels is not None and self._task == "classes":
            classes = labels[:, 0]
        sizes = np.bincount(classes, self._may_hold_out)
        for draft in chosen.folds:
            excluded = np.bincount(classes[draft.held_out], minlength=len(sizes))
            queries = draft.examples.queries[self._graded(draft)]
            shares.append((1 - excluded / np.maximum(sizes, 1))[classes[queries]])
        return float(np.concatenate(shares).mean())

    def _graded(self, draft: _FoldDraft) -> np.ndarray:
        """Flag the queries, but not those of a class that lost all of its labels to their fold.

        A fresh row of that class will find them. A class of one row does count, as it shows how
        often a fresh row has a class that no label names, and so does one that a group holds whole.
        """
        labels, queries = self._similarity.labels, draft.examples.queries
        graded = np.ones(len(queries), bool)
        if self._task != "classes" or self._similarity.groups is not None:
            return graded
        assert labels is not None
        sizes = np.bincount(labels[:, 0])
        is_lost = (np.bincount(labels[draft.excluded, 0], minlength=len(sizes)) == sizes) & (
            sizes > 1
        )
        lost = is_lost[labels[queries, 0]]
        return graded if lost.all() else ~lost

    def _gallery(self, chosen: _Split) -> np.ndarray:
        """Return the rows of every fold, and as many others to search among as fit."""
        rows = self._similarity.rows
        named = [rows[draft.held_out] for draft in chosen.folds]
        named += [draft.examples.pairs.ravel() for draft in chosen.folds]
        named += [draft.training.rows for draft in chosen.folds if draft.training]
        needed = np.unique(np.concatenate(named))
        room = max(self._gallery_size - len(needed), 0)
        # A partner must stand out among all rows, but a row that may be one is no wrong answer.
        is_apart = self._task == "entities" and self._similarity.unlabelled_apart
        if self._similarity.pairs is not None or is_apart:
            indexed = needed[needed < self._n_indexed]
            return np.union1d(needed, sample_rows(self._n_indexed, indexed, room, self._rng))
        others = np.setdiff1d(np.delete(rows, chosen.held_out), needed)
        return np.union1d(needed, self._rng.permutation(others)[:room])

    def _finish_fold(self, draft: _FoldDraft, gallery: np.ndarray, sample: np.ndarray) -> Fold:
        rows, examples = self._similarity.rows, draft.examples
        excluded = rows[draft.excluded]
        if self._task in ("classes", "targets"):  # Queries search the training rows.
            relevant = no_rows()
            distractors = np.setdiff1d(gallery, excluded)
        elif self._task == "new classes":  # Queries search each other.
            relevant = rows[draft.held_out]
            distractors = no_rows()
        else:  # Queries search for their partners among any rows.
            relevant = rows[draft.held_out]
            if self._task == "pairs":
                relevant = rows[np.unique(examples.partners)]
            elif self._task == "retrieval":
                relevant = np.unique(examples.pairs[examples.similar, 1])
            distractors = np.setdiff1d(gallery[gallery < self._n_indexed], relevant)
        return Fold(
            queries=rows[examples.queries],
            partners=rows[examples.partners],
            units=self._units[examples.queries],
            graded=self._graded(draft),
            relevant=relevant,
            distractors=self._rng.permutation(distractors),
            pairs=examples.pairs,
            similar=examples.similar,
            random_pairs=examples.random_pairs,
            random_similar=examples.random_similar,
            unseen=np.flatnonzero(np.isin(sample, excluded)),
        )
