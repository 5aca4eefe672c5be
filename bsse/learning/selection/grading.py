"""The verdict's figures, from folds that took no part in choosing what they grade."""

from dataclasses import dataclass
from functools import partial
from operator import call

import numpy as np

from bsse.evaluation.intervals import (
    FOLDS_WIDENING,
    advantage,
    margin,
    share_interval,
    size_interval,
)
from bsse.execution.runner import Runner
from bsse.learning.recipes import CLOSED_FORMS, Configuration
from bsse.learning.selection import neighbourhoods
from bsse.learning.selection.confidence import of_targets, of_votes
from bsse.learning.selection.evidence import (
    CodeEvidence,
    PlainEvidence,
    examine_code,
    examine_plain,
    plain_scores,
)
from bsse.learning.selection.fold_scorer import ERROR, OUTCOMES, PREDICTIONS, SCORE, Measures
from bsse.learning.selection.trials import TrialRunner
from bsse.model.embedding import Embedding
from bsse.model.records import Confidence, Estimate, Neighbourhood, TaskMetrics
from bsse.model.spaces import PLAIN_DISTANCES, TOKENS
from bsse.settings import MAX_BITS

_QUERIES_FOR_A_LENGTH = 400
_NEARLY_LEVEL = 0.5  # standard errors


@dataclass(frozen=True)
class Results:
    """The evidence of every fold, in order."""

    graded: list[int]  # the folds that the figures come from
    independent: list[CodeEvidence]  # of what would have been chosen without that fold
    final: list[CodeEvidence]  # of the recipe that was chosen
    plain: list[PlainEvidence]
    plain_distance: str


def examine(
    bench: TrialRunner,
    final: Configuration | Embedding,
    without: dict[int, Configuration | Embedding],
    runner: Runner,
) -> Results:
    """`without` gives, for each fold to grade on, the code that the other folds choose."""
    folds, graded = range(bench.examples.outline.n_folds), list(without)
    name = TOKENS
    if not bench.examples.outline.sketch:
        # The best of the plain distances, even if by luck, so that the verdict never flatters.
        totals = np.sum(runner.map(partial(plain_scores, bench), graded), axis=0)
        name = PLAIN_DISTANCES[int(totals.argmax())]
    others = [
        fold for fold, code in without.items() if isinstance(code, Configuration) and code != final
    ]
    tasks: list[partial] = [partial(examine_code, bench, final, fold) for fold in folds]
    tasks += [partial(examine_plain, bench, name, fold) for fold in folds]
    tasks += [partial(examine_code, bench, without[fold], fold) for fold in others]
    found = runner.map(call, tasks)
    own, plain = found[: len(folds)], found[len(folds) : 2 * len(folds)]
    differing = dict(zip(others, found[2 * len(folds) :], strict=True))
    return Results(graded, [differing.get(fold, own[fold]) for fold in folds], own, plain, name)


def choose_neighbourhood(bench: TrialRunner, results: Results) -> Neighbourhood | None:
    outline = bench.examples.outline
    choices = neighbourhoods.choices_for(outline, float(np.median(bench.penalties)))
    if not choices:
        return None
    return choices[_choice([results.final[fold].measures for fold in outline.choosing_folds])]


def measure_confidence(bench: TrialRunner, results: Results) -> Confidence | None:
    outline, measures = bench.examples.outline, [own.measures for own in results.final]
    if not outline.held_out or OUTCOMES not in measures[0]:
        return None
    choice = _choice([measures[fold] for fold in outline.choosing_folds])
    outcomes = np.hstack([own[OUTCOMES][choice] for own in measures])
    if outline.task == "targets":
        misses, spreads = np.split(outcomes, 2)
        return of_targets(misses, spreads, np.array(outline.target_units))
    return of_votes(outcomes[0], outcomes[1:].T)


def grade(bench: TrialRunner, results: Results) -> TaskMetrics:
    outline = bench.examples.outline
    code = _settled(bench, [evidence.measures for evidence in results.independent], results.graded)
    plain = _settled(bench, [evidence.measures for evidence in results.plain], results.graded)
    baselines = [results.plain[fold] for fold in results.graded]
    units = np.concatenate([evidence.fold.units for evidence in baselines])
    linear = [e.linear_errors for e in baselines if e.linear_errors is not None]
    widening = FOLDS_WIDENING if outline.folded else 1.0
    return TaskMetrics(
        task=outline.task,
        plain_distance=results.plain_distance,
        queries=len(units),
        rows=max(evidence.rows for evidence in baselines),
        folds=len(results.graded) * outline.folded,
        figures={name: _figure(name, code[name], plain[name], units, widening) for name in code},
        linear_error=float(np.concatenate(linear).mean()) if linear else None,
        variance=baselines[0].variance,
    )


def bits_to_match(
    bench: TrialRunner, results: Results, entry: Configuration, name: str, runner: Runner
) -> int | None:
    """The first doubling at which a closed form is level with the plain distance by `name`."""
    if entry.recipe.method not in CLOSED_FORMS:  # The race would try this one too, and it is quick.
        entry = Configuration(recipe=entry.recipe, n_bits=entry.n_bits)
        entry = entry.but(method="whitened", projection="linear")
    counts = np.cumsum([len(results.plain[fold].fold.units) for fold in results.graded])
    folds = results.graded[: 1 + counts.searchsorted(_QUERIES_FOR_A_LENGTH)]
    plain = _usual([results.plain[fold].measures for fold in folds], name)
    while entry.n_bits < MAX_BITS:
        entry = entry.but(n_bits=min(2 * entry.n_bits, MAX_BITS))
        found = runner.map(partial(examine_code, bench, entry), folds)
        if advantage(plain, _usual([e.measures for e in found], name), _NEARLY_LEVEL) <= 0:
            return entry.n_bits
    return None


def _usual(measures: list[Measures], name: str) -> np.ndarray:
    """A measure under the usual neighbourhood, turned so that higher is better."""
    values = np.concatenate([np.atleast_2d(own[name])[0] for own in measures])
    return -values if name == ERROR else values


def _choice(measures: list[Measures]) -> int:
    for name in PREDICTIONS:
        if measures and name in measures[0]:
            values = np.hstack([own[name] for own in measures])
            return neighbourhoods.choose(-values if name == ERROR else values)
    return 0


def _settled(bench: TrialRunner, measures: list[Measures], graded: list[int]) -> Measures:
    """The graded folds' measures, each predicting in the way that the other folds choose."""
    choosing, parts = bench.examples.outline.choosing_folds, []
    for fold in graded:
        choice = _choice([measures[other] for other in choosing if other != fold])
        parts.append({k: v[choice] if k in PREDICTIONS else v for k, v in measures[fold].items()})
    return {
        name: np.concatenate([p[name] for p in parts])
        for name in parts[0]
        if name not in (SCORE, OUTCOMES)
    }


def _figure(
    name: str, values: np.ndarray, plain: np.ndarray, units: np.ndarray, widening: float
) -> Estimate:
    low, high = (size_interval if name == ERROR else share_interval)(values, units, widening)
    gains = (plain - values) / (plain.mean() or 1) if name == ERROR else values - plain
    clear = abs(gains.mean()) > margin(gains, units)
    return Estimate(
        value=values.mean(),
        low=low,
        high=high,
        plain=plain.mean(),
        standing="level" if not clear else "better" if gains.mean() > 0 else "worse",
    )
