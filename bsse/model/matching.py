"""What is known of an index's matcher, kept as JSON beside it."""

from pydantic import BaseModel

from bsse.model.records import Estimate

DISPUTED = "Disputed"  # among the sightings: answers that the other answers speak against


class PairQuality(BaseModel, frozen=True):
    """On candidate pairs, each scored by a matcher that saw none of its entity's examples."""

    pairs: int
    figures: dict[str, Estimate]  # f1, precision and recall, beside the token cosine at its best
    thresholds: list[float]
    precisions: list[float]
    recalls: list[float]


class ExamplePair(BaseModel, frozen=True):
    """A pair to show. Rows of the `--link` table are numbered on from the index's."""

    left: int
    right: int
    probability: float


class AnswerCounts(BaseModel, frozen=True):
    """Pairs that were judged one by one, and are too few or too hard to measure quality on."""

    yes: int
    no: int
    foreseen: int  # by a matcher that had not seen them
    plain: int = 0  # pairs whose rows are clearly alike, or clearly not
    contrary: int = 0  # of those, the ones that were answered otherwise

    @property
    def seem_mixed_up(self) -> bool:
        return self.contrary >= max(self.plain / 3, 4)


class Dispute(BaseModel, frozen=True):
    left: int | str  # ids
    right: int | str
    probability: float


class RoundSummary(BaseModel, frozen=True):
    """Where a round of answers leaves the index. Counts of pairs are estimated from a sample."""

    answers: int
    matches: int
    doubtful: int
    changed: int | None = None  # decisions; None unless the version before had the same rows
    disputes: list[Dispute] = []


class MatcherInfo(BaseModel, frozen=True):
    threshold: float  # the probability from which a pair is a match
    depth: int  # candidates of a row that are scored even if none matches
    reach: float  # the code's distance past which no candidate is scored
    prior: float  # the share of candidates that match
    context: bool  # whether a pair is also compared with both rows' other candidates
    usual_cells: float  # that a row fills
    supervised: bool = True
    quality: PairQuality | None = None  # None if the examples are too few to hold any out
    answered: AnswerCounts | None = None  # in place of `quality`
    partners_proposed: float | None = None  # of the rows with a known partner
    importance: dict[str, float] = {}  # by column, summing to 1
    cluster_sizes: dict[int, float] = {}  # the share of rows, by the power of 2 that bounds it
    sightings: dict[str, list[ExamplePair]] = {}  # sure, doubtful and rejected
