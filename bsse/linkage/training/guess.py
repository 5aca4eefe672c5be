"""A matcher from no examples.

No one start holds on every table. Self-training suits long texts, but takes chance agreement of
short, common values for a match, and finds nothing where an entity fills all of a row's candidates.
Fellegi and Sunter's model is the reverse. Where they roughly agree, their evidence is added. The
start is then refined: a matcher learns from its clusters, and again from its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bsse.linkage.comparisons.agreement import Agreement, ColumnAgreement
from bsse.linkage.comparisons.vectors import ComparisonVectors
from bsse.linkage.rules import RuleValues
from bsse.linkage.scoring.matcher import Matcher, Standardiser
from bsse.linkage.training.augmentation import (
    MadeUpPairs,
    PairsWithGaps,
    partial_records,
    with_gaps,
)
from bsse.linkage.training.fellegi_sunter import FellegiSunter, independence
from bsse.linkage.training.logistic_regression import LogisticRegression, untrained
from bsse.linkage.training.pair_graph import PairGraph
from bsse.linkage.training.samples import SampledTable
from bsse.linkage.training.self_training import self_train
from bsse.text.words import words_of

GUESSING_THRESHOLD = 0.3  # A guess errs towards no match.
ALIKE = 0.7  # From this likeness on, one column's cells start as a match.

_THRESHOLDS = 0.5, 0.4  # Of the clusters in each round. More rounds drift towards larger clusters.
_RIDGE = 30.0  # The features are many and correlated, so they are held near the untrained model.
_LEAST_TRUST = 0.4  # The log odds of the most unclear guess are multiplied by this.
_FAR_FEWER = 0.25  # Self-training has failed if it finds under this share of the other's matches.
_FEWER = 0.5  # The starts disagree if the other finds under this share of self-training's.
_LEVELS_SHARE = 0.5  # Fellegi and Sunter's log odds are about twice too sure.
_FEWEST_COLUMNS = 2.5  # Their model needs three independent columns to tell matches from chance.
_LONG_WORDS = 4  # Cells with more words than this, on average, are long texts.
_MOST_SHARERS = 300  # One pair with a common value stands for at most so many.
_MOST_FOLLOWED = 2500  # So many matches of the sampled rows bring their own candidates ...
_FOLLOWED_RANKS = 10  # ... down to this rank.
_LEARNED_RANDOM = 1500  # So many random pairs show strangers, where all candidates are matches.
_OTHER_NAME, _OTHER_DATE = 0.3, 0.7  # Under this likeness, a given name or a birth date is another.
_ALIKE_ODDS = 20  # So many log odds for each unit of likeness.

Start = Callable[[ComparisonVectors], np.ndarray]
"""Gives a first guess of each pair's log odds."""


class Guess(NamedTuple):
    matcher: Matcher
    matches: float  # A sampled row has so many in its cluster, among its candidates.
    loss: float  # The log loss against its own clusters, for each match. Clear ones are under 0.4.


@dataclass(frozen=True)
class Guesser:
    table: SampledTable

    @cached_property
    def best(self) -> Guess:
        sample = self.table.candidates
        weights = sample.weights * sample.vectors.open
        by_lead, by_levels = (weights @ (start(sample.vectors) > 0) for start in self._starts)
        if by_lead <= _FAR_FEWER * by_levels:
            return self.by_levels
        if by_levels > _FEWER * by_lead:
            return self.by_both
        if self._is_text:
            return self.by_lead
        return min(self.by_levels, self.by_both, key=lambda guess: guess.loss)

    @cached_property
    def by_lead(self) -> Guess:
        return self._refined(self._starts[0], self._regression)

    @cached_property
    def by_levels(self) -> Guess:
        return self._refined(self._starts[1], self._regression)

    @cached_property
    def by_both(self) -> Guess:
        lead, levels = self._starts
        return self._refined(lambda v: lead(v) + _LEVELS_SHARE * levels(v), self._regression)

    def by_column(self, name: str) -> Guess:
        """The guess that this column alone names the entity."""
        place = [field.name for field in self.agreement.fields].index(name)

        def start(vectors: ComparisonVectors) -> np.ndarray:
            likeness = np.nan_to_num(self.agreement(vectors).likeness[:, place])
            return _ALIKE_ODDS * (likeness - ALIKE)

        vectors = self._graph.vectors
        own = vectors.columns == name
        scaled, prior = self._regression.scaled * own, untrained(vectors.trends * own)
        regression = replace(self._regression, scaled=scaled, prior=prior)
        return self._refined(start, regression, augment=False)

    @cached_property
    def agreement(self) -> ColumnAgreement:
        return ColumnAgreement.of(self.table.records.fields, self.table.random.vectors)

    def _refined(self, start: Start, regression: LogisticRegression, augment: bool = True) -> Guess:
        graph, learned = self._graph, regression
        made_up = MadeUpPairs(self._with_gaps, self.table.namesakes) if augment else MadeUpPairs()
        for made in made_up.vectors:
            learned = learned.with_pairs(self._standardiser(made.values), made.words)
        learned, odds = learned.without_words(), start(graph.vectors)
        for threshold in _THRESHOLDS:
            calls = graph.together(odds, threshold)
            linear = learned.fit(made_up.truth(calls), made_up.weights(graph.weights, calls))
            odds = regression.log_odds(linear)
        together = graph.together(odds, _THRESHOLDS[-1])
        n_matches = graph.weights @ together
        loss = graph.weights @ (np.logaddexp(0, odds) - together * odds) / max(n_matches, 1e-9)
        # It has learned its own calls, so it is the more too sure, the less clear they were.
        matcher = Matcher(self._standardiser, linear.rescaled(max(1 - loss, _LEAST_TRUST)))
        return Guess(matcher, n_matches / len(self.table.keys), loss)

    @cached_property
    def _starts(self) -> tuple[Start, Start]:
        table, agreement = self.table, self.agreement
        candidates, same_value = table.candidates, table.same_value
        vectors = ComparisonVectors.joined([candidates.vectors, same_value.vectors])
        weights = np.append(candidates.weights, np.minimum(same_value.weights, _MOST_SHARERS))
        agreed = agreement(vectors)
        weights *= vectors.open & ~self._are_relatives(agreed)[0]
        model = FellegiSunter.untrained(
            agreement(table.random.vectors),
            self._independence,
            table.comparer.n_rows,
        ).fitted(agreed, weights, len(table.keys))
        return self_train(candidates).log_odds, lambda pairs: model.log_odds(agreement(pairs))

    @cached_property
    def _graph(self) -> PairGraph:
        table, sample = self.table, self.table.candidates
        matched = np.max([start(sample.vectors) for start in self._starts], axis=0) > 0
        random = table.random.take(np.arange(min(_LEARNED_RANDOM, len(table.random.pairs))))
        followed = table.followed(matched, _MOST_FOLLOWED, _FOLLOWED_RANKS)
        others = table.same_value, random, followed
        pairs = np.vstack([sample.candidates.pairs, *(part.pairs for part in others)])
        vectors = ComparisonVectors.joined([part.vectors for part in (sample, *others)])
        weights = np.concatenate([sample.weights, *(part.weights > 0 for part in others)])
        keys, fields = np.unique(pairs), table.records.fields
        rules = RuleValues.none(len(keys))
        if any(field.rule for field in fields):
            rules = RuleValues.of(fields, table.source.take(keys).values)
        relatives = self._are_relatives(self.agreement(vectors))
        return PairGraph(pairs, vectors, weights * vectors.open, rules, *relatives)

    @cached_property
    def _with_gaps(self) -> list[PairsWithGaps]:
        table, taught = self.table, np.flatnonzero(self._graph.weights)
        pairs, rng = self._graph.pairs[taught], table.rng.spawn(1)[0]
        gaps = with_gaps(table.comparer, table.source, pairs, table.records, rng)
        made = filter(None, (gaps, partial_records(table.comparer, table.source, pairs, rng)))
        return [copies._replace(origins=taught[copies.origins]) for copies in made]

    def _are_relatives(self, agreed: Agreement) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that differ in given name and birth date, and in one with the other unknown.

        People of one household agree in all else, so only the columns' meaning tells them apart.
        """
        forms = [field.form for field in self.agreement.fields]
        if "given name" not in forms or "birth date" not in forms:
            return (np.zeros(len(agreed.likeness), bool),) * 2
        likeness = agreed.likeness[:, [forms.index("given name"), forms.index("birth date")]]
        differs = likeness < [_OTHER_NAME, _OTHER_DATE]
        return np.all(differs, axis=1), differs.any(axis=1) & np.isnan(likeness).any(axis=1)

    @cached_property
    def _standardiser(self) -> Standardiser:
        return Standardiser.of(self.table.candidates.vectors.values)

    @cached_property
    def _regression(self) -> LogisticRegression:
        vectors = self._graph.vectors
        scaled, prior = self._standardiser(vectors.values), untrained(vectors.trends)
        return LogisticRegression(scaled, vectors.words, prior, _RIDGE).without_words()

    @cached_property
    def _independence(self) -> np.ndarray:
        return independence(self.table.records, self.agreement.fields, self.table.comparer.sketcher)

    @property
    def _is_text(self) -> bool:
        """Whether the columns are too few for levels of agreement, or most words in long cells."""
        if self._independence.sum() < _FEWEST_COLUMNS:
            return True
        lengths = np.concatenate(
            [np.diff(words_of(t).cell_starts) for t in self.table.records.texts]
        )
        return lengths[lengths > _LONG_WORDS].sum() > lengths.sum() / 2
