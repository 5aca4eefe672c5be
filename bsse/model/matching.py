"""What is known of an index's matcher, kept as JSON beside it."""

from typing import Literal, NamedTuple

from pydantic import BaseModel

from bsse.model.metadata import Estimate

DISPUTED = "Disputed"  # The title of the example pairs whose answers the others speak against.

_CONTRARY_SHARE = 1 / 3  # Slips are far rarer than this, and sorting one column gives a half.
_FEWEST_CONTRARY = 4  # Fewer could all be slips.


class NamedComparison(NamedTuple):
    """One use of a function in `bsse.linkage.comparisons.library`."""

    name: str
    column: str | None = None  # None compares the rows as wholes.


class PairQuality(BaseModel, frozen=True):
    """Figures on candidate pairs, each scored by a matcher that saw nothing of its entity."""

    pairs: int
    figures: dict[str, Estimate]  # F1, precision and recall, beside the token cosine at its best.
    thresholds: list[float]
    precisions: list[float]
    recalls: list[float]


class ExamplePair(BaseModel, frozen=True):
    """A pair of row keys for the report to show."""

    left: int
    right: int
    probability: float


class AnswerCounts(BaseModel, frozen=True):
    """Pairs that were judged one by one, and are too few or too hard to measure quality on."""

    yes: int
    no: int
    foreseen: int  # So many were predicted by a matcher that had not seen them.
    plain: int = 0  # So many have rows that are clearly alike, or clearly not.
    contrary: int = 0  # So many of those were answered the other way.

    @property
    def seem_mixed_up(self) -> bool:
        return self.contrary >= max(_CONTRARY_SHARE * self.plain, _FEWEST_CONTRARY)


class Dispute(BaseModel, frozen=True):
    """The ids of an answered pair, and the probability that the other answers give it."""

    left: int | str
    right: int | str
    probability: float


class RoundSummary(BaseModel, frozen=True):
    """Where a round of answers leaves the index. Counts of pairs are estimated from a sample."""

    answers: int
    matches: int
    doubtful: int
    changed: int | None = None  # Changed decisions, if the version before had the same rows.
    disputes: list[Dispute] = []


class Doubt(BaseModel, frozen=True):
    """A sign that a matcher's guess, made without examples, should not be trusted."""

    kind: Literal["unclear", "giant cluster", "shared values", "by name"]
    column: str | None = None

    def __str__(self) -> str:
        return {
            "unclear": "No clear gap parts its matches from the other pairs.",
            "giant cluster": "It puts half of the rows or more into one cluster.",
            "shared values": f"It merges nearly nothing, although many rows share a rare value of "
            f"{self.column!r}.",
            "by name": f"Many rows share a {self.column!r} and little else, so it goes by that "
            "alone, and merges namesakes.",
        }[self.kind]


class MatcherInfo(BaseModel, frozen=True):
    comparisons: list[NamedComparison] | None = None
    """What the matcher reads, in order. Format 2 names none, as it always read the same."""
    threshold: float  # A pair is a match from this probability on.
    depth: int  # So many of a row's candidates are scored even if none matches.
    reach: float  # No candidate past this distance of the code is scored.
    prior: float  # This share of the candidates match.
    context: bool  # Whether a pair is also compared with both rows' nearest other rows.
    usual_cells: float  # A typical row fills so many cells.
    supervised: bool = True
    doubts: list[Doubt] = []
    quality: PairQuality | None = None  # None if the examples are too few to hold any out.
    answered: AnswerCounts | None = None  # This takes the place of `quality` for few answers.
    partners_proposed: float | None = None  # The recall of the candidates.
    importance: dict[str, float] = {}  # Each column's share, summing to 1.
    cluster_sizes: dict[int, float] = {}  # The share of rows, by the power of 2 that bounds it.
    sightings: dict[str, list[ExamplePair]] = {}  # Sure, doubtful, rejected and disputed pairs.
