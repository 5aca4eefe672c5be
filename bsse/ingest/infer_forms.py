"""What a sample of records shows of each column: its form, and values that stand for "unknown"."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bsse.ingest.source import Source
from bsse.schema.definition import Schema
from bsse.text.fields import Records
from bsse.text.forms import recognise

_RUNS = 8  # The sample is so many runs of rows from all over the table, in case that is sorted.
_RUN_ROWS = 2**13  # With runs this long, a value in one row of 5,000 stands out.
_FORM_ROWS = 500  # So many cells show a column's form.

_FILLERS = r"^([0 ()./+-]{5,}|9{7,}|1900-01-01|1899-12-3[01]|0001-01-01|9999-12-31)$"
_FEWEST_HOLDERS = 12  # Fewer rows with one value may well be one entity, or one household.
_MOST_SHARERS = 20  # In a column that identifies, a typical row shares its value with fewer.
_RANK = 5  # A column has at most so many placeholders, and its next value shows what is usual.
_STANDS_OUT = 4  # A placeholder is so many times as common as that value.
_UNRELATED = 0.25  # Its rows are unrelated if, in another column, no value has this share of them.


def with_forms(source: Source) -> Schema:
    """The schema of a source of records, with each column's form and placeholders."""
    starts = range(0, source.n_rows, max(-(-source.n_rows // _RUNS), _RUN_ROWS))
    values = pa.concat_tables(
        source.values(at, min(at + _RUN_ROWS, source.n_rows)) for at in starts
    )
    schema = source.schema
    few = Records(
        schema.fields, values.take(np.arange(0, len(values), 1 + len(values) // _FORM_ROWS))
    )
    forms = [
        recognise(field.name, texts, field.kind == "number")
        for field, texts in zip(few.fields, few.texts, strict=True)
    ]
    schema = schema.with_columns(form=forms)
    return schema.with_columns(placeholders=_placeholders(Records(schema.fields, values)))


def _placeholders(records: Records) -> list[tuple[str, ...]]:
    """For each column, the values that many unrelated rows share although it identifies rows."""
    columns = [texts.dictionary_encode() for texts in records.texts]
    numbers = [np.asarray(column.indices.fill_null(-1)) for column in columns]
    counts = [np.bincount(values[values >= 0]) for values in numbers]
    identifying = [
        len(count) > _RANK and np.median(count.repeat(count)) <= _MOST_SHARERS for count in counts
    ]

    def are_unrelated(rows: np.ndarray) -> bool:
        held = (values[rows & (values >= 0)] for values in numbers)
        return any(
            len(values) > rows.sum() / 2 and np.bincount(values).max() < _UNRELATED * len(values)
            for values in held
        )

    outliers = []
    for place, field in enumerate(records.fields):
        # Many rows with one name may be one entity, whatever else they say.
        if identifying[place] and field.form != "name":
            *commonest, usual = np.argsort(-counts[place], kind="stable")[: _RANK + 1]
            least = max(_FEWEST_HOLDERS, _STANDS_OUT * counts[place][usual])
            common = (value for value in commonest if counts[place][value] >= least)
            outliers += [
                (place, value) for value in common if are_unrelated(numbers[place] == value)
            ]

    chosen = [
        set(c.dictionary.filter(pc.match_substring_regex(c.dictionary, _FILLERS)).to_pylist())
        for c in columns
    ]
    n_outliers = sum((numbers[place] == value for place, value in outliers), np.zeros(len(records)))
    for place, value in outliers:
        # A word may be merely common, as London is. A form's defaults tend to come together.
        text = columns[place].dictionary[value].as_py()
        is_code = records.fields[place].form == "address" or re.search(r"[\d@]", text)
        if is_code or np.median(n_outliers[numbers[place] == value]) > 1:
            chosen[place].add(text)
    return [tuple(sorted(texts)) for texts in chosen]
