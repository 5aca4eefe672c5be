import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsse.kernels import overlap
from bsse.kernels.neighbours import nearest_in_windows
from bsse.kernels.sketches import sampled_tokens
from bsse.kernels.tokens import GRAM, VALUE, count_table, look_up_counts
from bsse.learning.token_weights import learn_token_weights
from bsse.text.fields import Field, Records
from bsse.text.folding import MAX_CHARACTERS
from bsse.text.sketcher import Sketcher, TokenCounts
from bsse.text.tokens import NumberScale

TEXTS = st.lists(st.text("abcя12 -.", max_size=24), min_size=2, max_size=5)


def sketcher_of(width=2048, **columns):
    values = pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})
    fields = tuple(Field(name, "text") for name in columns)
    scale = NumberScale.fit(np.zeros((1, 0)))
    return Sketcher.unlearned(fields, width, TokenCounts.of(fields, values), scale), values


def weighed(**columns):
    sketcher, values = sketcher_of(**columns)
    return sketcher.weigh(Records(sketcher.fields, values))


def plain_tokens(text):
    words, grams = set(), set()
    for chunk in text.split():
        parts = [part for part in re.split(r"[-.]", chunk) if part]
        if word := "".join(parts):
            words |= {word, *parts}
            grams |= {("gram", f"^{word}$"[at : at + 3]) for at in range(len(word))}
    return words | grams


def dense(tokens, weights):
    owners = np.repeat(np.arange(len(tokens.starts) - 1), np.diff(tokens.starts))
    names, places = np.unique(tokens.hashes, return_inverse=True)
    matrix = np.zeros((len(tokens.starts) - 1, len(names)))
    np.add.at(matrix, (owners, places), weights)
    return matrix


def all_pairs(n_rows):
    return np.indices((n_rows, n_rows)).reshape(2, -1).T.copy()


@given(TEXTS)
def test_rows_share_the_words_and_3_grams_that_plain_python_finds(texts):
    tokens = weighed(name=texts).tokens
    held = dense(tokens, tokens.kinds != VALUE)
    expected = [[len(plain_tokens(a) & plain_tokens(b)) for b in texts] for a in texts]
    assert (held @ held.T).tolist() == expected


@given(TEXTS)
def test_every_dot_product_is_numpys(texts):
    tokens, rarity, _, weights = weighed(name=texts, other=texts[::-1])
    pairs, matrix = all_pairs(len(texts)), dense(tokens, weights)
    cells, _, _ = overlap.overlaps(tokens, rarity, weights, pairs, 2)
    for found in (
        overlap.dot_products(tokens, weights, pairs),
        overlap.weigh_matches(overlap.shared_tokens(tokens, pairs), weights, len(pairs)),
        cells[..., overlap.WEIGHT_SHARED].sum(axis=1),
    ):
        np.testing.assert_allclose(found, (matrix @ matrix.T).ravel(), rtol=1e-4)
    grams = dense(tokens, rarity * (tokens.kinds == GRAM) * (tokens.columns == 0))
    np.testing.assert_allclose(
        cells[:, 0, overlap.GRAMS_HERE], (grams @ grams.T).ravel(), rtol=1e-4
    )


@given(TEXTS)
def test_a_sketch_keeps_cosines_and_does_not_depend_on_its_batch(texts):
    sketcher, values = sketcher_of(name=texts)
    tokens, *_, weights = weighed(name=texts)
    unit = dense(tokens, weights)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True) + 1e-12
    sketch = sketcher.sketch(values)
    np.testing.assert_allclose(sketch @ sketch.T / sketcher.width, unit @ unit.T, atol=0.12)
    assert np.array_equal(sketcher.sketch(values[1:2]), sketch[1:2])


def test_rows_draw_one_token_about_as_often_as_they_share_their_weight():
    tokens = weighed(name=["alpha beta gamma", "alpha beta delta", "zzz"]).tokens
    held = dense(tokens, np.ones(len(tokens.hashes))) > 0
    drawn = sampled_tokens(tokens, np.ones(len(tokens.hashes), np.float32), 2000)
    jaccard = (held[0] & held[1]).sum() / (held[0] | held[1]).sum()
    assert (drawn[0] == drawn[1]).mean() == pytest.approx(jaccard, abs=0.04)
    assert not (drawn[0] == drawn[2]).any()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("JOSÉ Müller-Straße", "jose muller-strasse"),
        ("Jose\u0301", "José"),
        ("\uff21\uff22\uff23 ｶﾀｶﾅ", "abc カタカナ"),
        ("ΟΔΥΣΣΕΎΣ", "οδυσσευς"),
        ("N/A", None),
        ("x " * MAX_CHARACTERS + "one", "x " * MAX_CHARACTERS + "other"),
    ],
    ids=range(6),
)
def test_these_read_alike(one, other):
    sketcher, values = sketcher_of(name=[one, other])
    assert np.array_equal(*sketcher.sketch(values))


@pytest.mark.parametrize(
    "texts",
    [
        ["北京市朝阳区建国路88号", "北京朝阳区建国路88号", "上海浦东新世纪大道1栋"],
        ["สมชายใจดีกรุงเทพ", "สมชายใจดกรุงเทพ", "วิภาวรรณเชียงใหม่"],
        ["محمد عبدالله", "محمد عبد الله", "فاطمة يوسف"],
        ["राजेश कुमार", "राजेश कुमारा", "सुनीता देवी"],
    ],
)
def test_a_slip_is_forgiven_in_any_script(texts):
    sketcher, values = sketcher_of(name=texts)
    first, *others = sketcher.sketch(values)
    near, far = np.array(others) @ first / sketcher.width
    assert near > 0.4 and far < 0.15


@given(st.dictionaries(st.integers(0, 2**40 - 1), st.integers(1, 2**17), max_size=40))
def test_counts_come_back_from_their_table(counts):
    hashes = np.array([key << 24 for key in counts], np.uint64)  # All want the first slot.
    table = count_table(hashes[1:], np.array([*counts.values()][1:], np.int32))
    assert look_up_counts(table, hashes).tolist() == [0, *[*counts.values()][1:]][: len(counts)]


@given(st.integers(1, 30), st.integers(0, 99))
def test_a_window_gives_its_nearest_codes(n_rows, seed):
    words = np.random.default_rng(seed).integers(0, 2**63, (n_rows, 2)).astype(np.uint64)
    places, counts = nearest_in_windows(words, np.arange(n_rows), words, 4, 3, True)
    for row in range(n_rows):
        window = [p for p in range(max(row - 4, 0), min(row + 5, n_rows)) if p != row]
        expected = sorted((np.bitwise_count(words[row] ^ words[p]).sum(), p) for p in window)[:3]
        assert [
            pair for pair in zip(counts[row], places[row], strict=True) if pair[1] >= 0
        ] == expected


def test_a_column_that_misleads_learns_to_weigh_less():
    rng, entities = np.random.default_rng(0), np.arange(600) // 2
    words = np.array(["".join(word) for word in rng.choice(list("abcdefghij"), (1300, 6))])
    notes = [" ".join(rng.choice(words[300:], 12)) for _ in entities]
    plain, values = sketcher_of(name=words[entities].tolist(), note=notes)
    learned = learn_token_weights(plain, values, np.arange(300).reshape(-1, 2), entities, 0)

    def found(sketcher):
        sketch = sketcher.sketch(values[300:])
        return ((sketch @ sketch.T).argsort()[:, -2] == np.arange(300) ^ 1).mean()

    assert found(learned) > 0.95 > found(plain) + 0.1
