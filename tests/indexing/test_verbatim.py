"""Codes such as 03909 come back as they were written, whether or not the table has text."""

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bsse
from bsse.schema.columns import number

PEOPLE = pd.DataFrame(
    {
        "id": list("abcdef"),
        "city": ["York", "York", "Bath", "Bath", "Troy", "Troy"],
        "zip": ["03909", "03909", "04530", "04531", "12180", "12181"],
        "dial": ["+49", "+49", "+1", "+44", "+33", "+7"],
        "diagnosis": ["038.9", "038.9", "250.01", "008.45", "401.9", "042"],
        "card": [f"4111111111111111{n}" for n in "112345"],
        "phone": [f"1312111222{n}" for n in "112345"],
    }
)


def build(table, folder, **options):
    table.to_csv(folder / "people.csv", index=False)
    return bsse.build(folder / "people.csv", folder / "index", id="id", method="plain", **options)


def assert_merged_as_written(index, table, folder):
    index.dedupe(merged=folder / "merged.csv", threshold=0.999999, raw=True)
    merged = pd.read_csv(folder / "merged.csv", dtype=str).rename(columns={"cluster": "id"})
    expected = table.set_index("id").loc[merged.id].reset_index()
    assert len(merged) > 2
    assert merged[table.columns].to_dict("list") == expected.to_dict("list")


@pytest.mark.parametrize("text", [[], ["city"]], ids=["without text", "with text"])
def test_codes_are_merged_shown_and_explained_as_written(text, tmp_path):
    index = build(PEOPLE, tmp_path, text=text)
    assert_merged_as_written(index, PEOPLE, tmp_path)
    assert index.search(PEOPLE[:1], k=1, show="zip")["zip"].to_pylist() == ["03909"]
    assert set(PEOPLE.iloc[0, 1:]) <= set(index.explain("a", "c")["left"].to_pylist())


def test_appended_codes_and_new_categories_are_kept_until_they_are_erased(tmp_path):
    index = build(PEOPLE, tmp_path)
    more = PEOPLE[-1:].assign(id="g", city="Zanzibar", zip="00501", phone="99999999999")
    index = bsse.append(tmp_path / "index", more)
    assert_merged_as_written(index, pd.concat([PEOPLE, more]), tmp_path)
    index = bsse.delete(tmp_path / "index", ["g"], erase=True)
    assert index.version.store.read_values(0)["zip"].to_pylist() == PEOPLE.zip.tolist()


def test_a_first_code_in_a_column_of_numbers_gets_a_warning(tmp_path):
    build(PEOPLE.assign(zip=range(12180, 12186)), tmp_path)
    index = bsse.append(tmp_path / "index", PEOPLE[:1].assign(id="g"))
    assert any("'zip' as numbers" in warning for warning in index.version.manifest.warnings)


def test_an_index_without_features_stores_no_cells(tmp_path):
    build(PEOPLE, tmp_path, keep_features=False)
    bsse.append(tmp_path / "index", PEOPLE[:1].assign(id="g"))
    assert not list(tmp_path.glob("index/versions/*/values/*"))


@given(st.from_regex(r"[+-]?0{0,2}[0-9]{1,18}(\.[0-9]{1,18})?", fullmatch=True))
def test_the_quick_search_for_codes_agrees_with_the_plain_one(cell):
    texts = pa.array([cell, None, "1"])
    assert number.plain_numbers_hold_codes(texts, number.parsed(texts)) == number.holds_codes(texts)
