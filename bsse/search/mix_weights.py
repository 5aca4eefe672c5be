"""A mix of aspects: reading `--by`, and turning it into weights on the bits of the joined code."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from bsse.errors import InputError
from bsse.kernels.hamming import Metric, make_metric
from bsse.model.exact import round_weights
from bsse.storage.joined import JoinedBits
from bsse.storage.versions import Version

_FORM = "give NAME or NAME=WEIGHT, separated by commas, as in kind=2,price=1"
_LARGEST_WEIGHT = 1e100  # A sum of distances under larger ones could overflow.


class Mix(NamedTuple):
    """What a search was asked to go by."""

    weights: np.ndarray  # float64 (1, aspects), or (queries, aspects) if each has its own
    named: dict[str, int]  # the place of each aspect that was named, in the order of naming

    @classmethod
    def read(cls, by: Any, version: Version) -> Self:
        """Read a text, a dict of weights or of one for each query, or a dict for each query."""
        names = list(version.aspects)
        given = dict.fromkeys(names, 1) if by is None else _by_name(by)
        named = {name: names.index(version.aspect_name(name)) for name in given}
        columns = [_numbers(name, value) for name, value in given.items()]
        if len(lengths := {len(column) for column in columns if column.ndim}) > 1:
            raise InputError(f"by has lists of {min(lengths):,} and of {max(lengths):,} weights")
        weights = np.zeros((max(lengths, default=1), len(names)))
        for place, column in zip(named.values(), columns, strict=True):
            weights[:, place] = column
        if len(without := np.flatnonzero(weights.max(axis=1) <= 0)):
            whose = f", and query {without[0]} has none" if len(weights) > 1 else ""
            raise InputError(f"--by needs at least one weight above 0{whose}")
        return cls(weights, named)

    def for_queries(self, n_queries: int) -> np.ndarray:
        """The (queries, aspects) weights."""
        if len(self.weights) not in (1, n_queries):
            raise InputError(
                f"by has weights for {len(self.weights):,} queries, but there are {n_queries:,}"
            )
        return np.broadcast_to(self.weights, (n_queries, self.weights.shape[1]))


def _by_name(by: Any) -> Mapping[Any, Any]:
    if isinstance(by, Mapping):
        return by
    if isinstance(by, list | tuple) and all(isinstance(one, Mapping) for one in by):
        names = dict.fromkeys(name for one in by for name in one)
        return {name: [one.get(name, 0) for one in by] for name in names}
    if not isinstance(by, str):
        raise InputError("by must be a text, a dict of weights by name, or a list of such dicts")
    weights: dict[str, Any] = {}
    for item in by.split(","):
        name, equals, weight = map(str.strip, item.partition("="))
        if not name:
            raise InputError(f"--by {by!r} lacks a name; {_FORM}")
        if name in weights:
            raise InputError(f"--by names {name} twice")
        weights[name] = weight if equals else 1
    return weights


def _numbers(name: str, value: Any) -> np.ndarray:
    try:
        numbers = np.asarray(value, np.float64)
    except (TypeError, ValueError, OverflowError):
        numbers = np.array(np.nan)
    if numbers.ndim > 1 or not (np.abs(numbers) <= _LARGEST_WEIGHT).all():
        shown = f", not {value!r}" if isinstance(value, str | float | None) else ""
        raise InputError(f"the weight of {name} must be a finite number{shown}")
    return numbers


class MixedBits(NamedTuple):
    """One mix as a weighted Hamming distance, which the scans take.

    Differing from a bit costs `-w` exactly where differing from its opposite costs `w`, less `w`.
    So a negative weight is a positive one with the query's bits flipped, and an offset.
    """

    weights: np.ndarray  # of the joined code's bits, and none negative
    metric: Metric
    flips: np.ndarray  # uint64 (words,), to XOR a query with
    unit: float
    offset: float  # The mixed distance is `unit * scanned distance - offset`.

    @classmethod
    def of(cls, bits: JoinedBits, mix: tuple[float, ...]) -> Self:
        unit = max(map(abs, mix))
        by_word = np.repeat(mix, [words.stop - words.start for words in bits.words])
        weights = round_weights(bits.weights * np.abs(by_word / unit).repeat(64))
        flips = np.where(by_word < 0, ~np.uint64(0), np.uint64(0))
        offset = unit * weights[(by_word < 0).repeat(64)].sum()
        return cls(weights, make_metric(weights), flips, unit, offset)
