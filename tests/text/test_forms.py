import pyarrow as pa
import pytest

from bsse.text.forms import recognise, respell


@pytest.mark.parametrize(
    ("name", "cells", "form"),
    [
        ("Mobile", ["3125550187", "020 7946 0018"], "phone"),
        ("contact", ["+1 312 555 0187", "(312) 555-0143"], "phone"),
        ("order", ["3125550187", "3125550143"], ""),
        ("where", ["12 n main st", "4 oak road"], "address"),
        ("firstName", ["ann"], "given name"),
        ("last_name", ["lee"], "surname"),
        ("Date of birth", ["1980-01-02"], "birth date"),
        ("title", ["mr", "ms"] * 20, ""),
        ("long", ["a long description"], ""),
    ],
)
def test_a_columns_form(name, cells, form):
    assert recognise(name, pa.array(cells), is_number=False) == form


def test_one_value_gets_one_spelling_and_others_keep_theirs():
    phones = ["+44 20 7946 0018", "(020) 7946-0018", "020 7946 0019", "ask ann", None]
    one, same, other, *rest = respell(pa.array(phones), "phone").to_pylist()
    assert one == same != other and rest == ["ask ann", None]
    streets = ["12 n. main st", "12 north main street", "12 south main street", None]
    assert respell(pa.array(streets), "address").to_pylist() == [streets[1], *streets[1:]]
