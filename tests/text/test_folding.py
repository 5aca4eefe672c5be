# ruff: noqa: RUF001  (These tests are about characters that look like others.)
"""New models fold more spellings together, and released ones fold as they did."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bsse
from bsse.schema.definition import Schema
from bsse.text.fields import Records
from tests.ingest.sources import open_source
from tests.support import unpack_released

ALIKE = {
    "hamza above": ("أحمد", "احمد"),
    "hamza below": ("إبراهيم", "ابراهيم"),
    "madda": ("آمنة", "امنه"),
    "tatweel": ("محـــمد", "محمد"),
    "Persian yeh and kaf": ("علی کریمی", "علي كريمي"),
    "alef maksura": ("مصطفى", "مصطفي"),
    "Arabic digits": ("٠١٢٣٤٥٦٧٨٩", "0123456789"),
    "Persian digits": ("۰۱۲۳۴۵۶۷۸۹", "0123456789"),
    "Devanagari digits": ("४२", "42"),
    "Hebrew hyphen": ("בן־גוריון", "בן-גוריון"),
    "geresh": ("ג׳ורג׳", "ג'ורג'"),
    "mark of direction": ("\u200fדוד\u200e", "דוד"),
    "acute accent": ("O´Brien", "O'Brien"),
    "curly apostrophe": ("O’Brien", "O'Brien"),
    "letter apostrophe": ("Hawaiʻi", "Hawai'i"),
    "dash": ("Smith–Jones", "Smith-Jones"),
    "trade mark": ("Acme™ Anvil", "Acme Anvil"),
    "registered": ("Acme®", "ACME"),
    "fraction": ("1½ inch", "1 1/2 inch"),
}
NEW = open_source({"name": ["a b", "c d"]}, text=["name"]).schema
RELEASED = Schema.model_validate(NEW.model_dump(exclude={"folding"}))


def folded(schema, texts):
    return Records(schema.fields, pa.table({"name": texts})).texts[0].to_pylist()


@pytest.mark.parametrize("case", ALIKE)
def test_a_new_model_reads_these_alike_and_a_released_one_still_does_not(case):
    assert len(set(folded(NEW, ALIKE[case]))) == 1
    assert len(set(folded(RELEASED, ALIKE[case]))) == 2


def test_what_the_released_folding_joined_is_still_joined():
    texts = ["JOSÉ Müller-Straße", "ŁÓDŹ", "שָׁלוֹם", "مُحَمَّد", "ΟΔΥΣΣΕΎΣ", "ＡＢＣ", "Ｎ/Ａ"]
    assert folded(NEW, texts) == folded(RELEASED, texts)


def test_an_index_stores_its_folding_and_an_append_keeps_it(tmp_path, client):
    unpack_released("format-2", tmp_path)
    rows = pq.read_table(tmp_path / "records-queries.parquet")
    new = bsse.build(rows, tmp_path / "new", method="plain", client=client)
    released = bsse.append(tmp_path / "records", rows, client=client)
    reused = bsse.build(rows, tmp_path / "reused", model=tmp_path / "records", client=client)
    text = next(column.name for column in released.version.schema.columns if column.kind == "text")
    queries = [rows.to_pylist()[0] | {text: name} for name in ALIKE["hamza above"]]
    for index, are_alike in [(new, True), (released, False), (reused, False)]:
        assert (len(set(index.encode(queries)["code"].to_pylist())) == 1) == are_alike
