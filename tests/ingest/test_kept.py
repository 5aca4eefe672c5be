"""Kept columns come back as they were written, or a warning says why not."""

from decimal import Decimal

import pyarrow as pa
import pytest

from tests.ingest.sources import open_like, open_source


def as_csv(cells):
    return "x;kept\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells))


def kept(data):
    source = open_source(data, keep=["kept"], ignore=["kept"])
    return source.kept_rows(0, source.n_rows)["kept"].to_pylist(), source.warnings


@pytest.mark.parametrize(
    "cells",
    [
        ["03909", "10115"],
        ["89490200001234567891", "5"],
        ["9007199254740993.0", "5.0"],
        ["9,007,199,254,740,993", "5"],
        ["9\u00a0007\u00a0199\u00a0254\u00a0740\u00a0993", "5"],
        ["NA", "NA"],
    ],
)
def test_text_that_a_number_would_change_stays_text(cells, save):
    assert kept(save(as_csv(cells))) == (cells, [])


def test_long_fractions_and_exponents_are_numbers(save):
    cells = ["0.30000000000000004", "1e+20", "NA"]
    assert kept(save(as_csv(cells))) == ([0.30000000000000004, 1e20, None], [])


@pytest.mark.parametrize("column", [pa.array([2**64 - 1], pa.uint64()), [Decimal(2**64 - 1)]])
def test_whole_numbers_past_int64_stay_exact(column):
    assert kept({"x": [1], "kept": column}) == ([str(2**64 - 1)], [])


@pytest.mark.parametrize("usual", ["19.99", "2024-01-31"])
def test_a_stray_cell_that_makes_a_column_text_is_pointed_out(usual, save):
    cells, (warning,) = kept(save(as_csv([usual, usual, "#DIV/0!"])))
    assert cells[0] == usual and "kept as text, because 1 of its values" in warning


def test_an_appended_code_that_loses_its_zero_is_pointed_out(save):
    schema = open_source(save(as_csv(["10115", "80331"])), keep=["kept"]).schema
    (warning,) = open_like(save(as_csv(["03909"])), schema).warnings
    assert "keeps column 'kept' as numbers" in warning
