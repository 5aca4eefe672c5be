"""From the user's idea of similar to training partitions and held-out folds."""

from dataclasses import dataclass, field

import numpy as np

from bsse.errors import InputError
from bsse.learning.examples import split
from bsse.learning.examples.drawn import DrawnPairs
from bsse.learning.examples.listed import ListedPairs
from bsse.learning.examples.records import ExamplePlan, ExampleSummary, Fold, Selection, Similarity
from bsse.learning.examples.sampler import (
    MOST_QUERIES,
    PARTITION_VALUES,
    PairSampler,
    Questions,
    sample_rows,
)
from bsse.model.records import KINDS
from bsse.settings import LearnSettings

_MOST_FOLDED_ROWS = 8192  # With more, a tenth is enough to choose and grade, and is hardly missed.
_MOST_FOLDED_PAIRS = 2048  # likewise, of similar pairs
_FOLD_COUNTS = (5, 3, 2)  # the first of these that the examples can fill
_FEWEST_FOLDS = 2
_FEWEST_QUERIES = 10  # over all folds
_FEWEST_HELD_OUT_ROWS = 3
_ENOUGH_QUERIES = 1500  # No further fold is run after this many.
_GALLERY_VALUES = 2**23
_GALLERY_ROWS = 1024, 16_384
_SAMPLE_ROWS = 1024, 8192


@dataclass(frozen=True)
class _Test:
    """A fold in the making. Its arrays hold places."""

    held: np.ndarray
    questions: Questions
    excluded: np.ndarray  # all that its model must not see; `held` may be only some of those
    training: Selection | None = None


@dataclass(frozen=True)
class _Design:
    tests: list[_Test]
    held_out: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))


def plan_examples(
    similarity: Similarity | None, n_rows: int, width: int, settings: LearnSettings
) -> ExamplePlan:
    """Split the examples and draw their pairs. Only the data and the seed decide how."""
    rng = np.random.default_rng([settings.seed, 0])
    if similarity is not None:
        return _Planner(similarity, n_rows, width, settings, rng).plan()
    none = np.zeros(0, np.int64)
    outline = ExampleSummary(kind="none", task="none", n_rows=n_rows, width=width)
    return ExamplePlan(outline, sample_rows(n_rows, none, _sample_size(width), rng), none)


def _sample_size(width: int) -> int:
    return int(np.clip(2 * PARTITION_VALUES // width, *_SAMPLE_ROWS))


class _Planner:
    def __init__(
        self,
        similarity: Similarity,
        n_rows: int,
        width: int,
        settings: LearnSettings,
        rng: np.random.Generator,
    ) -> None:
        self._given, self._n_rows, self._width, self._rng = similarity, n_rows, width, rng
        self._task = task = split.task_of(similarity)
        self._dealer: PairSampler = (
            ListedPairs(similarity, n_rows, width, rng)
            if task == "pairs"
            else DrawnPairs(similarity, task, settings.within, (n_rows, width), rng)
        )
        self._places = np.arange(len(similarity.rows))
        self._natural = split.random_turns(split.natural_units(similarity, task, rng), rng)
        groups = similarity.groups
        self._turns = self._natural if groups is None else split.random_turns(groups, rng)
        spent = similarity.spent
        self._unspent = np.ones(len(self._places), bool) if spent is None else ~spent
        self._gallery_rows = int(np.clip(_GALLERY_VALUES // width, *_GALLERY_ROWS))

    def plan(self) -> ExamplePlan:
        given, dealer = self._given, self._dealer
        design = (None if self._wants_folds() else self._one_split()) or self._folds()
        held_out = design is not None
        design = design or self._nothing_held_out()
        training, warnings = dealer.partitions(np.setdiff1d(self._places, design.held_out))
        if not held_out:
            cause = "examples" if given.groups is None else "examples or groups"
            warnings.append(
                f"Too few {cause} to hold any out: quality is measured on training pairs, "
                "and flatters."
            )
        hidden = given.rows[design.held_out]
        sample = sample_rows(self._n_rows, hidden, _sample_size(self._width), self._rng)
        gallery = self._gallery(design)
        fold_training = [test.training for test in design.tests if test.training]
        outline = ExampleSummary(
            kind=KINDS[self._task],
            task=self._task,
            n_rows=self._n_rows,
            width=self._width,
            semi_supervised=dealer.semi_supervised,
            picked=given.picked,
            n_folds=len(design.tests),
            folded=bool(fold_training),
            held_out=held_out,
            prior=dealer.prior,
            target_units=list(dealer.target_units),
            warnings=warnings,
        )
        return ExamplePlan(
            outline.trained_on(training),
            sample,
            hidden,
            training,
            dealer.gallery(gallery),
            [self._fold(test, gallery, sample) for test in design.tests],
            fold_training,
            dealer.anchors(design.held_out if len(hidden) else self._places),
        )

    def _wants_folds(self) -> bool:
        similar = self._given.similar
        few_pairs = similar is not None and similar.sum() <= _MOST_FOLDED_PAIRS
        # The final model cannot do without whole classes, however many rows they have.
        return len(self._places) <= _MOST_FOLDED_ROWS or few_pairs or self._task == "new classes"

    def _one_split(self) -> _Design | None:
        """Two folds that the one model never sees: one to choose with, and one to grade with."""
        rows_each = MOST_QUERIES * (1 + (self._task == "pairs"))
        free = np.flatnonzero(self._unspent)
        held = free[split.hold_out(self._turns[free], 2 * rows_each)]
        whole = len(np.unique(self._turns[held])) > 1
        halves = split.deal((self._turns if whole else self._natural)[held], 2)
        most_rows = min(rows_each, self._gallery_rows // 4)
        # The grade gets the first half, which has any odd group.
        shares = [self._dealer.subset(held[halves == half], most_rows) for half in (1, 0)]
        tests = [test for share in shares if (test := self._test(share, held))]
        return _Design(tests, held) if len(tests) == len(shares) else None

    def _folds(self) -> _Design | None:
        pool = self._dealer.subset(self._places, min(self._gallery_rows, _MOST_FOLDED_ROWS))
        turns = self._turns[pool]
        for n_folds in _FOLD_COUNTS:
            # Held-out classes are searched among themselves, so a fold needs two.
            if self._task == "new classes" and len(np.unique(self._natural[pool])) < 2 * n_folds:
                continue
            folds, tests, n_queries = split.deal(turns, n_folds), list[_Test](), 0
            for fold in range(n_folds):
                if n_queries >= _ENOUGH_QUERIES and len(tests) >= _FEWEST_FOLDS:
                    break
                held = pool[(folds == fold) & self._unspent[pool]]
                excluded = np.flatnonzero(np.isin(self._turns, self._turns[held]))
                if test := self._test(held, excluded, pool[folds != fold]):
                    tests.append(test)
                    n_queries += len(test.questions.queries)
            if len(tests) >= _FEWEST_FOLDS and n_queries >= _FEWEST_QUERIES:
                return _Design(tests)
        return None

    def _nothing_held_out(self) -> _Design:
        held = self._dealer.subset(self._places, self._gallery_rows // 2)
        questions = self._dealer.questions(held)
        if questions.similar.all() or not questions.similar.any():
            raise InputError(self._dealer.why_one_kind(bool(questions.similar.any())))
        return _Design([_Test(held, questions, held[:0])])

    def _test(
        self, held: np.ndarray, excluded: np.ndarray, others: np.ndarray | None = None
    ) -> _Test | None:
        """None unless `held` has both kinds of pair, and `others` something to train on."""
        if min(len(held), len(held if others is None else others)) < _FEWEST_HELD_OUT_ROWS:
            return None
        questions = self._dealer.questions(held)
        training = None if others is None else self._dealer.selection(others)
        teaches = training is None or training.similar.any()
        tells = questions.similar.any() and not questions.similar.all()
        return _Test(held, questions, excluded, training) if teaches and tells else None

    def _gallery(self, design: _Design) -> np.ndarray:
        """The rows of every fold, and as many others to search among as fit."""
        rows = self._given.rows
        named = [rows[test.held] for test in design.tests]
        named += [test.questions.pairs.ravel() for test in design.tests]
        named += [test.training.rows for test in design.tests if test.training]
        needed = np.unique(np.concatenate(named))
        room = max(self._gallery_rows - len(needed), 0)
        if self._task in ("pairs", "entities"):  # A partner must stand out among all rows.
            return np.union1d(needed, sample_rows(self._n_rows, needed, room, self._rng))
        free = np.setdiff1d(np.delete(rows, design.held_out), needed)
        return np.union1d(needed, self._rng.permutation(free)[:room])

    def _fold(self, test: _Test, gallery: np.ndarray, sample: np.ndarray) -> Fold:
        rows, asked = self._given.rows, test.questions
        held, excluded = rows[test.held], rows[test.excluded]
        if self._task in ("classes", "targets"):
            needed, rivals = held[:0], np.setdiff1d(gallery, excluded)
        else:
            needed = np.unique(rows[asked.partners]) if self._task == "pairs" else held
            rivals = held[:0] if self._task == "new classes" else np.setdiff1d(gallery, needed)
        return Fold(
            rows[asked.queries],
            rows[asked.partners],
            self._turns[asked.queries],
            needed,
            self._rng.permutation(rivals),
            *asked[2:],
            unseen=np.flatnonzero(np.isin(sample, excluded)),
        )
