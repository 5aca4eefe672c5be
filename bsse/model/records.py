"""What learning found out, kept as JSON beside the model."""

from typing import Literal

from pydantic import BaseModel

from bsse.model.calibration import Calibration

Kind = Literal["pairs", "label", "target"]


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


class Training(BaseModel, frozen=True):
    """How the model was made."""

    kind: Kind
    recipe: Recipe
    semi_supervised: bool
    similar_pairs: int
    dissimilar_pairs: int
    trials: list[Trial] = []
    measure: str = ""  # what the trials' scores are, in words, with which way is better
    reason: str = ""  # why this recipe, in one sentence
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


class Curve(BaseModel, frozen=True):
    x: list[float]
    y: list[float]


class Assessment(BaseModel, frozen=True):
    """The code against plain distance, on held-out pairs."""

    calibration: Calibration
    held_out: bool  # False when the examples were too few to hold any out
    similar_pairs: int
    dissimilar_pairs: int
    roc_area: float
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
