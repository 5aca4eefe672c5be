"""How a model was trained and how good it is, kept as JSON beside it.

The names of the fields are stored in every index, so they must not change.
"""

from typing import Literal

from pydantic import BaseModel

from bsse.model.calibration import LogisticCalibration

TOKEN_COSINE = "token cosine"  # the plain distance of records, whose tokens weigh their rarity

Kind = Literal["pairs", "label", "target", "none"]
"""The form in which the user gave examples."""

Task = Literal["pairs", "retrieval", "entities", "classes", "new classes", "targets", "none"]
"""What fresh rows will ask of the code. It tells three uses of labels apart."""

KINDS: dict[Task, Kind] = {
    "pairs": "pairs",
    "retrieval": "pairs",
    "entities": "label",
    "classes": "label",
    "new classes": "label",
    "targets": "target",
}


class Recipe(BaseModel, frozen=True):
    """One way to learn a code."""

    method: str
    projection: str
    scaling: str


class Trial(BaseModel, frozen=True):
    """A recipe's result in the race of `auto`."""

    recipe: Recipe
    note: str = ""  # what else sets it apart from the other trials
    score: float
    chosen: bool


class TrainingInfo(BaseModel, frozen=True):
    """How the model was made."""

    kind: Kind
    task: Task | None = None  # None before format 3
    task_reason: str = ""  # why the examples were read so, to follow "because"
    recipe: Recipe
    semi_supervised: bool
    similar_pairs: int
    dissimilar_pairs: int
    picked: bool = False  # whether those answer `bsse suggest`, and so are no fair sample
    trials: list[Trial] = []
    measure: str = ""  # what the trials' scores are, in words, with which way is better
    reason: str = ""  # why this recipe, in one sentence
    column_weights: dict[str, float] = {}  # each text's and vector's share, and the other columns'
    rescoring: str = ""  # what `--rescore` orders rows by, if the index stores vectors
    warnings: list[str] = []


class Neighbourhood(BaseModel, frozen=True):
    """How `predict` reads the neighbours, chosen on held-out rows."""

    k: int
    decay: float = 2.0  # the farthest neighbour weighs exp(-decay) times the nearest
    ridge: float | None = None  # the penalty on the local slopes; None for a mean or a vote

    @property
    def needs_features(self) -> bool:
        """Whether it regresses on the neighbours' features."""
        return self.ridge is not None


class Confidence(BaseModel, frozen=True):
    """How sure `predict` is, from its held-out predictions."""

    slopes: list[float] = []  # for a label: of the vote's signals, and last the intercept
    floors: list[float] = []  # for each target: added to the neighbours' spread
    lows: list[float] = []  # the interval's ends, in such spreads from the prediction
    highs: list[float] = []


class Curve(BaseModel, frozen=True):
    x: list[float]
    y: list[float]


class PairMetrics(BaseModel, frozen=True):
    """The code against plain distance, on held-out pairs."""

    calibration: LogisticCalibration
    held_out: bool  # False when the examples were too few to hold any out
    similar_pairs: int
    dissimilar_pairs: int
    roc_area: float
    roc_area_interval: tuple[float, float] | None = None
    l1_roc_area: float
    standardised_l1_roc_area: float
    roc: Curve  # true-positive rate against false-positive rate
    l1_roc: Curve  # of the better of plain and standardised L1
    similar_distances: Curve  # share of the pairs in each bin, against the bin's centre
    dissimilar_distances: Curve
    roc_area_by_bits: Curve
    prediction: float | None = None  # the share of labels right, or of variance predicted
    feature_importance: list[float]  # one for each feature, summing to 1
    warnings: list[str] = []


class Estimate(BaseModel, frozen=True):
    """A measure of the code with its 95% interval, beside the plain distance's on the same rows."""

    value: float
    low: float
    high: float
    plain: float
    standing: Literal["better", "level", "worse"]  # level: within the error of their difference


class TaskMetrics(BaseModel, frozen=True):
    """The code's quality at the user's task, on test rows that took no part in choosing it."""

    task: Task
    plain_distance: str  # a name from `bsse.evaluation.distances`, or `TOKEN_COSINE`
    queries: int
    rows: int  # that each query searched
    folds: int  # 0 if the queries were held out of the final model itself
    figures: dict[str, Estimate]  # the headline first
    rescored: dict[str, Estimate] = {}  # those of search once more, where vectors are stored
    linear_error: float | None = None  # the mean squared error of a ridge regression
    variance: float | None = None  # of the targets
    bits_to_match: int | None = None  # where the code is worse: a length at which it is not

    @property
    def best(self) -> dict[str, Estimate]:
        """The figures of the index at its best, which is with rescoring where it has that."""
        return self.figures | self.rescored

    @property
    def lost(self) -> str | None:
        """The first figure by which the index is clearly worse than the plain distance."""
        worse = (name for name, figure in self.best.items() if figure.standing == "worse")
        return next(worse, None)

    @property
    def remedy(self) -> str:
        """A sentence of advice for a code that has `lost`."""
        if self.bits_to_match:
            return f"About {self.bits_to_match:,} bits would close the gap."
        if self.rescored:
            return "More examples may close the gap."
        if self.plain_distance == TOKEN_COSINE:
            return "More --bits would narrow the gap."
        return "More bits did not close the gap; more examples or another method may."
