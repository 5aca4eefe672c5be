"""The edit distances of pairs' cells, measured for all fields at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA, JaroWinkler

from bsse.text.fields import Records

_SPELT_CHARACTERS = 200  # Edit distances take time by the square of the length.


class EditDistances(NamedTuple):
    """All are (fields, pairs) but `lengths`. An empty cell counts as equal to any."""

    edits: np.ndarray
    jaro_winkler: np.ndarray
    token_set_ratio: np.ndarray  # From 0 to 100. Only fields of text are measured.
    lengths: np.ndarray  # (fields, sides, pairs)

    @classmethod
    def of(cls, records: Records, pairs: np.ndarray) -> "EditDistances":
        texts = pc.utf8_slice_codeunits(records.cells, 0, _SPELT_CHARACTERS)
        # Values repeat, so each distinct pair of them is measured once.
        encoded = texts.dictionary_encode()
        cells = encoded.dictionary.to_numpy(zero_copy_only=False)
        numbers = np.asarray(encoded.indices.fill_null(-1), np.int64)
        sides = numbers.reshape(len(records.fields), -1)[:, pairs.T]
        left, right = sides[:, 0], sides[:, 1]
        differing = (left != right) & (left >= 0) & (right >= 0)
        kinds = np.array([[field.kind] for field in records.fields])

        def scored(where: np.ndarray, *scorers: tuple[Callable, float]) -> np.ndarray:
            distinct, places = np.unique((left * len(cells) + right)[where], return_inverse=True)
            ones, others = (cells[side].tolist() for side in np.divmod(distinct, len(cells) or 1))
            scores = np.empty((len(scorers), *where.shape), np.float32)
            for of_scorer, (scorer, if_equal) in zip(scores, scorers, strict=True):
                of_scorer[:] = if_equal
                if ones:
                    measured = process.cpdist(ones, others, scorer=scorer, dtype=np.float32)
                    of_scorer[where] = measured[places]
            return scores

        spelt = differing & (kinds != "category")
        edits, jaro_winkler = scored(spelt, (OSA.distance, 0), (JaroWinkler.similarity, 1))
        (token_set_ratio,) = scored(differing & (kinds == "text"), (fuzz.token_set_ratio, 100))
        lengths = np.append(pc.utf8_length(encoded.dictionary), 1)[sides]
        return cls(edits, jaro_winkler, token_set_ratio, lengths)
