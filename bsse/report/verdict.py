"""One sentence on whether the code is worth having, and the evidence for it."""

import math
from dataclasses import dataclass
from typing import Literal

from bsse.model.matching import AnswerCounts, MatcherInfo
from bsse.model.records import Estimate, PairMetrics, TaskMetrics
from bsse.words import counted, percent

_NEAR_CHANCE = 0.6
_DEPENDABLE = 0.75
_NEAR_PERFECT = 0.999
_CLEAR_GAIN = 0.1
_ALIKE = 0.15  # Figures further apart than this share are both named, however uncertain.
_LITTLE_EXPLAINED = 0.1  # of the targets' variance
_FEWEST_OF_A_KIND = 15  # answers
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


PICKED_CODE = Verdict(
    "fair",
    "The answers set how near a match is",
    "Pairs that are picked for being hard are no fair sample, so they measure neither precision "
    "nor recall. `bsse evaluate` does, on test pairs.",
)


def verdict(grade: TaskMetrics | None, assessment: PairMetrics | None) -> Verdict:
    if grade:
        return _by_task(grade, assessment) if assessment else _unlearned(grade)
    if assessment:
        return _by_pairs(assessment)
    return Verdict("fair", "Nothing was learned", "This is a code of the plain distance.")


def matcher_verdict(about: MatcherInfo) -> Verdict:
    if not about.supervised:
        evidence = (
            "It taught itself from the rows that are most alike, and nothing has checked it. "
            "`bsse suggest` lists the pairs whose answers would teach it most."
        )
        return Verdict("fair", "With no examples, this matcher is an unsupervised guess", evidence)
    if about.answered:
        return _by_answers(about.answered)
    if about.quality is None:
        evidence = "It could not be checked on other entities. Add examples."
        return Verdict("fair", "Too few examples to tell how good this matcher is", evidence)
    f1, precision, recall = (about.quality.figures[name] for name in ("f1", "precision", "recall"))
    evidence = (
        f"On {about.quality.pairs:,} held-out candidate pairs, its F1 is "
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
    return Verdict("poor" if f1.value < 0.5 else tone, headline, evidence)


def number(name: str, value: float) -> str:
    if name == "roc_area":
        return f"{value:.4f}"
    return f"{value:,.4g}" if name == _ERROR else percent(value)


def with_interval(name: str, figure: Estimate) -> str:
    low, high = number(name, figure.low), number(name, figure.high)
    return f"{number(name, figure.value)} (95% interval {low} to {high})"


def _by_answers(found: AnswerCounts) -> Verdict:
    total = found.yes + found.no
    evidence = (
        f"Of {found.yes:,} yes and {found.no:,} no, it foresaw {percent(found.foreseen / total)} "
        "without having seen them. Pairs that are picked for being hard are no fair sample, so "
        "precision and recall over all pairs are not measured."
    )
    if found.seem_mixed_up:
        headline = (
            f"{found.contrary:,} of {found.plain:,} plain cases were answered the other way. Check "
            "that yes and no are not swapped, and that `similar` was not sorted alone"
        )
        return Verdict("poor", headline, evidence)
    if not found.no:
        evidence = "Until then it is an unsupervised guess. If a blank means no, fill in n."
        return Verdict("fair", "This matcher needs some answers that are no", evidence)
    headline = f"This matcher learned from {counted(total, 'answer')} and the unlabelled rows"
    headline += ", which is too few to rely on" * (min(found.yes, found.no) < _FEWEST_OF_A_KIND)
    return Verdict("fair", headline, evidence)


def _unlearned(grade: TaskMetrics) -> Verdict:
    ((name, figure),) = grade.figures.items()
    return Verdict(
        "fair",
        f"Nothing was learned: this is a code of {grade.plain_distance} distance",
        f"Among {grade.rows:,} rows it {FIGURES[name][1].format(with_interval(name, figure))} "
        "by that distance. More --bits find more, and examples let it learn.",
    )


def _by_task(grade: TaskMetrics, assessment: PairMetrics) -> Verdict:
    """A loss by any figure comes first. Otherwise the headline is the task's own figure."""
    first = next(iter(grade.figures))
    name, plain = grade.lost or first, f"{grade.plain_distance} distance"
    figure, (_, meaning) = grade.figures[name], FIGURES[name]
    does, theirs = meaning.format(number(name, figure.value)), number(name, figure.plain)
    evidence = (
        f"On {grade.queries:,} held-out queries among {grade.rows:,} rows, it "
        f"{meaning.format(with_interval(name, figure))}. With no learning, {plain} gets {theirs}."
    )
    explained = assessment.prediction if grade.task == "targets" else None
    if explained is not None and grade.linear_error is not None:
        evidence += (
            f" A linear fit gets {number(_ERROR, grade.linear_error)}. "
            f"The code explains {percent(max(explained, 0))} of the variance."
        )
    if grade.lost:
        return Verdict(
            "poor", f"This code is worse than {plain}. {grade.remedy}".rstrip("."), evidence
        )
    if figure.standing == "better":
        beaten = grade.linear_error is not None and grade.linear_error < figure.low
        headline = f"This code {does}, against {theirs} for {plain}"
        return Verdict(
            "fair" if beaten else "good",
            headline + ", but a linear fit does better" * beaten,
            evidence,
        )
    if assessment.roc_area < _NEAR_CHANCE if explained is None else explained < _LITTLE_EXPLAINED:
        return Verdict("poor", f"This code {does}, which is little better than guessing", evidence)
    headline = f"This code {does}, about as {plain} does"
    if not math.isclose(figure.value, figure.plain, rel_tol=_ALIKE):
        headline = f"This code {does}, against {theirs} for {plain}, a gap that may be luck"
    for other, own in grade.figures.items():
        if own.standing == "better":
            gain = f"{number(other, own.value)} against {number(other, own.plain)}"
            return Verdict(
                "good", f"{headline}, with a better {FIGURES[other][0].lower()}: {gain}", evidence
            )
    return Verdict("fair", headline, evidence)


def _by_pairs(assessment: PairMetrics) -> Verdict:
    """For a format 1 index, and for examples too few to hold out. It takes the better L1."""
    area, n_pairs = assessment.roc_area, assessment.similar_pairs + assessment.dissimilar_pairs
    plain = max(assessment.l1_roc_area, assessment.standardised_l1_roc_area)
    gain = (area - plain) / (1 - plain) if plain < 1 else 0
    rival = "L1" if plain == assessment.l1_roc_area else "L1 on standardised features"
    evidence = (
        f"On {n_pairs:,} {'held-out' if assessment.held_out else 'training'} pairs, the code puts "
        f"a similar pair nearer than a dissimilar one {percent(area)} of the time. "
        f"Plain distance ({rival}) does so {percent(plain)} of the time."
    )
    if not assessment.held_out:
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
