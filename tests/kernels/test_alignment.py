"""Aligning words, against a plain account of the same rules."""

import numpy as np
import pyarrow as pa
import pytest
from rapidfuzz.distance import OSA

from bsse.kernels import alignment
from bsse.text.words import as_equivalents, nicknames, words_of


def explained(left, right, equivalents):
    words = words_of(pa.array([left, right]))
    rarity = np.ones(len(words.hashes), np.float32)
    return alignment.align(words, rarity, np.array([[0, 1]]), equivalents)[0, :, 0]


def plain_agreement(one, other):
    short, long = sorted([one, other], key=len)
    if one == other:
        return 1
    if len(long) >= 4 and OSA.distance(one, other) <= 1:
        return alignment.TYPO
    if short[0] != long[0]:
        return 0
    if len(short) == 1:
        return alignment.INITIAL
    letters = iter(long)
    return alignment.ABBREVIATION if all(letter in letters for letter in short) else 0


@pytest.mark.parametrize("seed", range(3))
def test_single_words_agree_as_the_plain_rules_say(seed):
    rng = np.random.default_rng(seed)
    cells = ["".join(rng.choice(list("abé"), rng.integers(1, 7))) for _ in range(600)]
    pairs = rng.integers(len(cells), size=(3000, 2))
    rarity = rng.uniform(1, 9, len(cells)).astype(np.float32)
    shares, sums, worst = alignment.align(
        words_of(pa.array(cells)), rarity, pairs, as_equivalents([])
    )
    expected = np.array([plain_agreement(cells[a], cells[b]) for a, b in pairs])
    np.testing.assert_allclose(shares, [expected, expected], atol=1e-6)
    np.testing.assert_allclose(sums, rarity[pairs.T] * expected, atol=1e-5)
    np.testing.assert_allclose(worst, rarity[pairs.T] * (1 - expected), atol=1e-5)


@pytest.mark.parametrize(
    ("left", "right", "share"),
    [
        ("peggy", "margaret", alignment.EQUIVALENT),
        ("peggy", "susan", 0),
        ("mit", "massachusetts institute of technology", alignment.ACRONYM),
        ("j smith", "smith, john", (1 + alignment.INITIAL) / 2),
        ("12345", "12346", 0),
        ("", "ann", 0),
    ],
)
def test_words_as_people_vary_them(left, right, share):
    np.testing.assert_allclose(explained(left, right, nicknames()), share, atol=1e-6)
