from collections import Counter

import numpy as np
import pyarrow as pa

from bsse.kernels.predicates import (
    EMPTY,
    NO_KEY,
    PREDICATES,
    apply_predicates,
    count_collisions,
    count_covered,
    join_predicates,
)
from bsse.text.words import words_of

CELLS = [
    "anna maria berg",
    "berg, anna-maria",
    "anna mario bergen",
    "annamaria berg",
    "a",
    "é berg",
]
COUNTS = {"anna": 900, "maria": 40, "berg": 7, "a": 5000}
PLAIN = {
    "value": "".join,
    "prefix 2": lambda words: "".join(words)[:2],
    "prefix 10": lambda words: "".join(words)[:10],
    "suffix 4": lambda words: "".join(words)[-4:],
    "words in any order": sorted,
    "first word": lambda words: words[0],
    "last word": lambda words: words[-1],
    "longest word": lambda words: max(words, key=len),
    "rarest known word": lambda words: min(filter(COUNTS.get, words), key=COUNTS.get),
}


def applied():
    split = [cell.replace(",", "").replace("-", " ").split() for cell in CELLS]
    counts = np.array([COUNTS.get(word, 0) for words in split for word in words])
    return split, apply_predicates(words_of(pa.array([*CELLS, None, "?!"])), counts)


def test_cells_agree_on_a_predicate_just_where_plain_python_says():
    split, values = applied()
    assert (values[-2:] == EMPTY).all()
    for name, plain in PLAIN.items():
        column = values[:-2, PREDICATES.index(name)]
        expected = [[plain(one) == plain(other) for other in split] for one in split]
        assert (column[:, None] == column).tolist() == expected, name


def test_stored_keys_never_change():
    values = np.ascontiguousarray(applied()[1].T)
    keys = join_predicates(values, np.arange(len(PREDICATES))[:, None].repeat(2, axis=1))
    assert keys.sum() == 3727108176862  # The blocks of published indexes rest on these values.


def test_keys_and_their_counts():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 5, (4, 300)).astype(np.uint64)
    values[values == 0] = EMPTY
    rules = np.array([[0, -1, -1], [1, 2, -1], [0, 2, 3]])
    keys, collisions = join_predicates(values, rules), count_collisions(values, rules)
    for rule, of_rule, n_pairs in zip(rules, keys, collisions, strict=True):
        read = values[rule[rule >= 0]]
        filled = (read != EMPTY).all(axis=0)
        assert np.array_equal(of_rule == NO_KEY, ~filled)
        same = (read[:, filled, None] == read[:, None, filled]).all(axis=0)
        assert np.array_equal(of_rule[filled, None] == of_rule[filled], same)
        assert n_pairs == sum(n * (n - 1) // 2 for n in Counter(of_rule[filled]).values())

    bits = np.vstack([rng.random((5, 128)) < 0.7, np.ones(128, bool)])
    packed = np.packbits(bits, axis=1).view(np.uint64)
    expected = (bits[rules].all(axis=1) & bits[4]).sum(axis=1)
    assert np.array_equal(count_covered(packed, rules, packed[4]), expected)
