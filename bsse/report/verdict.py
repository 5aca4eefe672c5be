"""One sentence on whether the code is worth having, and the evidence for it."""

import math
from dataclasses import dataclass
from typing import Literal

from bsse.model.matching import AnswerCounts, MatcherInfo
from bsse.model.metadata import Estimate, PairMetrics, TaskMetrics
from bsse.words import counted, percent

# These limits are judgements of wording. They choose a verdict's words and tone, and nothing else.
_NEAR_CHANCE = 0.6  # A lower ROC area is "little better than guessing", which scores 0.5.
_DEPENDABLE = 0.75  # A lower ROC area or F1 is never called good.
_POOR_F1 = 0.5  # With a lower F1, a matcher makes over twice as many mistakes as right matches.
_NEAR_PERFECT = 0.999  # Above this ROC area, a gain over plain distance means nothing.
_CLEAR_GAIN = 0.1  # Mending a smaller share of plain distance's mistakes is "a little better".
_ALIKE = 0.15  # Figures further apart than this share are both named, however uncertain.
_LITTLE_EXPLAINED = 0.1  # Explaining less of the variance is "little better than guessing".
_MIN_ANSWERS_OF_A_KIND = 15  # Fewer answers of yes, or of no, are "too few to rely on".
_ERROR = "mean_squared_error"

# For each figure: its name, and what it means when it is given a value.
FIGURES = {
    "recall_at_10": ("Recall at 10", "finds {} of a row's partners in its ten nearest rows"),
    "recall_at_1": ("Recall at 1", "puts {} of a row's partners first"),
    "precision_at_1": ("Precision at 1", "puts a partner first for {} of rows"),
    "precision_at_10": ("Precision at 10", "gives {} of the ten nearest rows the right label"),
    "mean_average_precision": ("Mean average precision", "has a mean average precision of {}"),
    "accuracy": ("Accuracy", "predicts {} of labels"),
    _ERROR: ("Mean squared error", "predicts with a mean squared error of {}"),
    "neighbours_found": ("Neighbours found", "finds {} of the ten nearest rows"),
}


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "fair", "poor"]
    headline: str
    evidence: str


ACTIVE_LEARNING_VERDICT = Verdict(
    "fair",
    "The answers set how near a match is",
    "Pairs that are picked for being hard are no fair sample, so they measure neither precision "
    "nor recall. `bsse evaluate` does, on test pairs.",
)


def verdict(task_metrics: TaskMetrics | None, pair_metrics: PairMetrics | None) -> Verdict:
    """The verdict on a code: by its task's figures where it has them, or else by pairs."""
    if task_metrics:
        return _by_task(task_metrics, pair_metrics) if pair_metrics else _unlearned(task_metrics)
    if pair_metrics:
        return _by_pairs(pair_metrics)
    return Verdict("fair", "Nothing was learned", "This is a code of the plain distance.")


def verdict_on_all(aspects: dict[str, Verdict]) -> Verdict:
    """The aspects' verdicts in turn, in the tone of the worst."""
    tone = min((one.tone for one in aspects.values()), key=("poor", "fair", "good").index)
    headline = ". ".join(f"{name}: {one.headline}" for name, one in aspects.items())
    return Verdict(tone, headline, " ".join(f"{n}: {one.evidence}" for n, one in aspects.items()))


def matcher_verdict(matcher: MatcherInfo) -> Verdict:
    if not matcher.supervised:
        evidence = (
            "It taught itself from the rows that are most alike, and nothing has checked it. "
            "`bsse suggest` lists the pairs whose answers would teach it most."
        )
        if matcher.doubts:
            reasons = " ".join(map(str, matcher.doubts))
            return Verdict(
                "poor", "Do not rely on this unsupervised guess", f"{reasons} {evidence}"
            )
        return Verdict("fair", "With no examples, this matcher is an unsupervised guess", evidence)
    if matcher.answered:
        return _by_answers(matcher.answered)
    if matcher.quality is None:
        evidence = "It could not be checked on other entities. Add examples."
        return Verdict("fair", "Too few examples to tell how good this matcher is", evidence)
    f1, precision, recall = (
        matcher.quality.figures[name] for name in ("f1", "precision", "recall")
    )
    evidence = (
        f"On {matcher.quality.pairs:,} held-out candidate pairs, its F1 is "
        f"{with_interval('f1', f1)}. With no learning, token cosine gets {percent(f1.plain)} at "
        "its best threshold."
    )
    if f1.standing == "worse" and f1.high < f1.plain:  # The cosine's threshold is its luckiest.
        return Verdict(
            "poor", "This matcher is worse than token cosine. Check the examples", evidence
        )
    headline = (
        f"This matcher finds {percent(recall.value)} of the matching candidates, "
        f"and {percent(precision.value)} of its matches are right"
    )
    tone: Literal["good", "fair", "poor"] = "good" if f1.low >= _DEPENDABLE else "fair"
    return Verdict("poor" if f1.value < _POOR_F1 else tone, headline, evidence)


def number(name: str, value: float) -> str:
    """Write a value as the figure of this name is usually written."""
    if name == "roc_area":
        return f"{value:.4f}"
    return f"{value:,.4g}" if name == _ERROR else percent(value)


def with_interval(name: str, figure: Estimate) -> str:
    low, high = number(name, figure.low), number(name, figure.high)
    return f"{number(name, figure.value)} (95% interval {low} to {high})"


def _by_answers(answers: AnswerCounts) -> Verdict:
    total = answers.yes + answers.no
    foreseen = percent(answers.foreseen / total)
    evidence = (
        f"Of {answers.yes:,} yes and {answers.no:,} no, it foresaw {foreseen} "
        "without having seen them. Pairs that are picked for being hard are no fair sample, so "
        "precision and recall over all pairs are not measured."
    )
    if answers.seem_mixed_up:
        headline = (
            f"{answers.contrary:,} of {answers.plain:,} plain cases were answered the other way. "
            "Check that yes and no are not swapped, and that `similar` was not sorted alone"
        )
        return Verdict("poor", headline, evidence)
    if not answers.no:
        evidence = "Until then it is an unsupervised guess. If a blank means no, fill in n."
        return Verdict("fair", "This matcher needs some answers that are no", evidence)
    headline = f"This matcher learned from {counted(total, 'answer')} and the unlabelled rows"
    if min(answers.yes, answers.no) < _MIN_ANSWERS_OF_A_KIND:
        headline += ", which is too few to rely on"
    return Verdict("fair", headline, evidence)


def _unlearned(task_metrics: TaskMetrics) -> Verdict:
    ((name, figure),) = task_metrics.figures.items()
    _, meaning = FIGURES[name]
    advice = "More --bits find more, and examples let it learn."
    if rescored := task_metrics.rescored.get(name):
        advice = f"With --rescore it finds up to {percent(rescored.value)}. Examples let it learn."
    return Verdict(
        "fair",
        f"Nothing was learned: this is a code of {task_metrics.plain_distance} distance",
        f"Among {task_metrics.rows:,} rows it {meaning.format(with_interval(name, figure))} "
        f"by that distance. {advice}",
    )


def _by_task(task_metrics: TaskMetrics, pair_metrics: PairMetrics) -> Verdict:
    """A loss by any figure comes first. Otherwise the headline is the task's own figure."""
    first = next(iter(task_metrics.figures))
    name = task_metrics.lost or first
    plain = f"{task_metrics.plain_distance} distance"
    figure = task_metrics.best[name]
    _, meaning = FIGURES[name]
    achieves = meaning.format(number(name, figure.value))
    if name in task_metrics.rescored:
        achieves += " with --rescore"
    baseline = number(name, figure.plain)
    evidence = (
        f"On {task_metrics.queries:,} held-out queries, each among {task_metrics.rows:,} rows, it "
        f"{meaning.format(with_interval(name, figure))}. With no learning, {plain} gets {baseline}."
    )
    if name in task_metrics.rescored:
        evidence += f" Without --rescore it gets {number(name, task_metrics.figures[name].value)}."
    explained = pair_metrics.prediction if task_metrics.task == "targets" else None
    if explained is not None and task_metrics.linear_error is not None:
        evidence += (
            f" A linear fit gets {number(_ERROR, task_metrics.linear_error)}. "
            f"The code explains {percent(max(explained, 0))} of the variance."
        )
    if task_metrics.lost:
        return Verdict(
            "poor", f"This code is worse than {plain}. {task_metrics.remedy}".rstrip("."), evidence
        )
    if figure.standing == "better":
        headline = f"This code {achieves}, against {baseline} for {plain}"
        if task_metrics.linear_error is not None and task_metrics.linear_error < figure.low:
            return Verdict("fair", f"{headline}, but a linear fit does better", evidence)
        return Verdict("good", headline, evidence)
    if explained is None:
        is_near_chance = pair_metrics.roc_area < _NEAR_CHANCE
    else:
        is_near_chance = explained < _LITTLE_EXPLAINED
    if is_near_chance:
        headline = f"This code {achieves}, which is little better than guessing"
        return Verdict("poor", headline, evidence)
    headline = f"This code {achieves}, about as {plain} does"
    if not math.isclose(figure.value, figure.plain, rel_tol=_ALIKE):
        headline = f"This code {achieves}, against {baseline} for {plain}, a gap that may be luck"
    for other, estimate in task_metrics.best.items():
        if estimate.standing == "better":
            gain = f"{number(other, estimate.value)} against {number(other, estimate.plain)}"
            gain += " with --rescore" if other in task_metrics.rescored else ""
            return Verdict(
                "good", f"{headline}, with a better {FIGURES[other][0].lower()}: {gain}", evidence
            )
    return Verdict("fair", headline, evidence)


def _by_pairs(pair_metrics: PairMetrics) -> Verdict:
    """Judge by ROC area, against the better L1. This serves format 1, and very few examples."""
    area = pair_metrics.roc_area
    n_pairs = pair_metrics.similar_pairs + pair_metrics.dissimilar_pairs
    source = "held-out" if pair_metrics.held_out else "training"
    plain = max(pair_metrics.l1_roc_area, pair_metrics.standardised_l1_roc_area)
    gain = (area - plain) / (1 - plain) if plain < 1 else 0
    baseline = "L1" if plain == pair_metrics.l1_roc_area else "L1 on standardised features"
    evidence = (
        f"On {n_pairs:,} {source} pairs, the code puts "
        f"a similar pair nearer than a dissimilar one {percent(area)} of the time. "
        f"Plain distance ({baseline}) does so {percent(plain)} of the time."
    )
    if not pair_metrics.held_out:
        return Verdict("fair", "Too few examples to tell how good this code is", evidence)
    if area < _DEPENDABLE:
        evidence += " Noisy labels or targets cap this figure; better features would raise it."
    if area < _NEAR_CHANCE:
        return Verdict("poor", "This code is little better than guessing", evidence)
    if min(area, plain) >= _NEAR_PERFECT:
        return Verdict(
            "good", "This code and plain distance are both almost always right", evidence
        )
    if gain <= 0:
        return Verdict("poor", "This code is no better than plain distance", evidence)
    if gain < _CLEAR_GAIN:
        return Verdict("fair", "This code is only a little better than plain distance", evidence)
    fewer = "over 99%" if gain > 0.99 else f"{gain:.0%}"
    headline = f"This code misorders {fewer} fewer pairs than plain distance"
    if area < _DEPENDABLE:
        return Verdict("fair", f"{headline}, but still many", evidence)
    return Verdict("good", headline, evidence)
