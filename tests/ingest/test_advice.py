"""A message advises only what would work."""

import shlex

import pyarrow as pa
import pytest

from bsse.errors import InputError
from bsse.ingest.apply_schema import RowsUnderSchema
from bsse.ingest.infer_schema import TrainingRows
from bsse.io.inputs import Input

ROWS = pa.table({"sku": [1, 2], "price": [1.0, 2.0], "price_a": [3.0, 1.0], "row_id": [5, 9]})


def test_a_missing_feature_is_not_taken_for_a_column_with_another_use():
    schema = TrainingRows(Input(ROWS), id="sku", target=["price"]).read().schema
    without = ROWS.drop_columns("price_a")
    with pytest.raises(InputError, match="which is a feature; it has"):
        RowsUnderSchema(Input(without), schema)
    with pytest.raises(InputError, match="did you mean 'pric_a'"):
        RowsUnderSchema(Input(without.append_column("pric_a", ROWS["price_a"])), schema)


@pytest.mark.parametrize("option", ["ignore", "category", "text"])
def test_a_mistyped_option_is_not_taken_for_the_id(option):
    with pytest.raises(InputError, match="it has"):
        TrainingRows(Input(ROWS), id="sku", **{option: ["skus"]})


def test_id_is_advised_only_where_there_is_none():
    (with_id,) = TrainingRows(Input(ROWS), id="sku").read().warnings
    (without,) = TrainingRows(Input(ROWS)).read().warnings
    assert with_id.endswith("did you mean --ignore row_id?") and "--id row_id" in without


def test_advice_can_be_pasted_into_a_shell():
    rows = ROWS.append_column("it's nested", pa.array([{"a": 1}, {"a": 2}]))
    with pytest.raises(InputError) as refusal:
        TrainingRows(Input(rows), id="sku").read()
    assert "--id" not in str(refusal.value)
    assert TrainingRows(
        Input(rows), ignore=shlex.split(str(refusal.value).split("--ignore")[1])
    ).read()
