"""One table, saved as people, Windows and spreadsheets save it."""

import bz2
import errno
import gzip
import io
import lzma
import tempfile
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pytest

from bsse.errors import InputError
from bsse.ingest.queries import read_queries
from bsse.io.batch_store import BatchStore

CLEAN = """id,size,weight,colour,made,ok,kind
007,1.5,1200.25,grün,2024-01-31,true,a
008,2.125,13000.5,red,2024-02-01,false,b
009,-3,950,grün,2024-03-02,true,a
010,0.5,1000,red,2024-04-03,false,b
"""
LINES = CLEAN.splitlines(keepends=True)
DAYS = np.array(["2024-01-31", "2024-02-01", "2024-03-02", "2024-04-03"], "datetime64[s]")
EXPECTED = np.column_stack(
    [
        [1.5, 2.125, -3, 0.5],
        [1200.25, 13000.5, 950, 1000],
        [1, 0, 1, 0],
        [0, 1, 0, 1],
        DAYS.astype(float),
        [1, 0, 1, 0],
    ]
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def dated(form):
    text = CLEAN
    for day in DAYS.tolist():
        text = text.replace(day.strftime("%Y-%m-%d"), day.strftime(form))
    return text


def zipped(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("rows.csv", text)
    return buffer.getvalue()


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after separators": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + line.strip().replace(",", '","') + '"\n' for line in LINES),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "empty rows": "\n" + "".join([*LINES[:2], "\n", "   \n", ",,,,,,\n", *LINES[2:], ",,,,,,\n"]),
    "title": "Stock\n\n" + CLEAN,
    "padded title": "Stock,,,,,,\n,,,,,,\n" + CLEAN,
    "long preamble": "".join(f"# note {n}\n" for n in range(30)) + CLEAN,
    "title with commas above semicolons": "Stock, spring, 2024\n" + EUROPEAN,
    "group names above the header": "Details,Values,,,,,\n" + CLEAN,
    "excel's separator line": "sep=;\n" + EUROPEAN,
    "header case and spaces": LINES[0].upper().replace(",", " ,") + "".join(LINES[1:]),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200").replace("1000", "1.000"),
    "thousands spaces": EUROPEAN.replace("13000", "13\u00a0000"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"').replace("1000", '"1,000"'),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "NO"),
    "decomposed accents": CLEAN.replace("ü", unicodedata.normalize("NFD", "ü"), 1),
    "day first": dated("%d.%m.%Y"),
    "month first": dated("%m/%d/%y"),
    "month names": dated("%d %b %Y"),
    "twelve-hour clock": dated("%m/%d/%Y 12:00 AM"),
    "time zone": dated("%Y-%m-%dT01:00:00+01:00"),
    "pandas index": "".join(
        f"{index},{line}" for index, line in zip(["", 0, 1, 2, 3], LINES, strict=True)
    ),
}
FILES = {
    "rows.csv.gz": gzip.compress(CLEAN.encode()),
    "rows.csv.bz2": bz2.compress(CLEAN.encode()),
    "rows.csv.xz": lzma.compress(CLEAN.encode()),
    "rows.csv.zip": zipped(CLEAN),
    "ROWS.CSV.GZ": gzip.compress(CLEAN.encode()),
    "it's [new] данные/rows.txt": CLEAN,
}


@pytest.mark.parametrize("form", [*FORMS, *FILES])
def test_every_way_of_saving_reads_as_the_clean_file(form, save, read):
    path = save(FORMS[form]) if form in FORMS else save(FILES[form], form)
    found = read(path, id="id", label="kind")
    np.testing.assert_array_equal(found.features, EXPECTED)
    assert list(found.meta.values()) == [["007", "008", "009", "010"], list("abab")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (LINES[0], "no rows"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "011,1", "data row 5.*2 cells where the header has 7"),
        (CLEAN.replace("red", "red,ish", 1), "data row 2.*8 cells"),
        (CLEAN.replace("true,a", "true,a,", 1).replace("false,b", "false,b,x", 1), "data row 2"),
        (CLEAN.replace("red", '"red', 1), "quot"),
        (CLEAN.replace("size", "ok"), "two columns named 'ok'"),
        (LINES[0] + "-,cm,g,,,,\n" + "".join(LINES[1:]), "data row 1, column 'size': 'cm'"),
        (CLEAN.replace("-3", "#DIV/0!"), "data row 3, column 'size'.*not a number"),
        (CLEAN.replace("-3", "inf"), "data row 3, column 'size'.*infinite"),
        (CLEAN.replace("009", ""), "data row 3, column 'id': the id is empty"),
        (CLEAN.replace("2024-03-02", "soon"), "data row 3, column 'made'.*not a date"),
        (dated("%d/%m/%Y").replace("31/01", "01/01"), "'01/02/2024' is ambiguous"),
        ('id,kind,n\n1,a,"1,234"\n2,b,12\n', "'1,234' is ambiguous.*--decimal"),
        ("id,kind,n\n1,a,5%\n2,b,5%\n3,b,7%\n4,b,7%\n", "numbers with units"),
        ("id,kind,n\n1,a,0,5\n", "3 names for 4 columns"),
        ("kind,n\n1,a,0.5\n2,a,1.5\n3,b,2.5\n", "2 names for 3 columns"),
    ],
)
def test_a_file_that_cannot_be_read_surely_is_refused_with_the_cause(content, message, save, read):
    with pytest.raises(InputError, match=message):
        read(save(content), id="id", label="kind")


def test_a_truncated_archive_is_refused(save, read):
    with pytest.raises(InputError, match="Cannot read"):
        read(save(FILES["rows.csv.gz"][:-20], "rows.csv.gz"))


@pytest.mark.parametrize(("decimal", "value"), [(".", 1234), (",", 1.234)])
def test_decimal_settles_what_is_ambiguous(decimal, value, save, read):
    assert read(save("n;m\n1,234;1\n2;2\n"), decimal=decimal).features[0, 0] == value


def test_few_distinct_decimal_commas_are_numbers_and_not_categories(save, read):
    found = read(save("a;b\n" + "1,5;x\n2,5;y\n" * 20))
    assert found.names == ["a", "b=x", "b=y"] and found.features[:2, 0].tolist() == [1.5, 2.5]


def test_late_rows_count_as_much_as_early_ones(save, read):
    early = "id,n,note\n" + "".join(f"{n},{n},x\n" for n in range(70_000))
    found = read(save(early + 'A7,0.1,"x, ""y""\nz"\n'), id="id")
    assert (found.meta["id"][0], found.features[-1, 0]) == ("0", 0.1)
    assert found.names[-1] == 'note=x, "y"\nz'
    with pytest.raises(InputError, match="data row 70001, column 'n': 'oops'"):
        read(save(early + "7,oops,x\n"))
    with pytest.raises(InputError, match=r"data row 70001.*4 cells"):
        read(save(early + "7,1,x,extra\n"))


def test_a_file_without_a_header_keeps_its_first_row(tmp_path, save, read):
    rows = np.arange(12).reshape(4, 3) / 2
    np.savetxt(tmp_path / "bare.csv", rows, delimiter=",")
    pd.DataFrame(rows).to_csv(tmp_path / "numbered.csv", index=False)
    for name in ("bare.csv", "numbered.csv"):
        np.testing.assert_array_equal(read(tmp_path / name).features, rows)
    assert len(read(save("M,0.5\nF,1.5\nM,2.5\nF,1\n")).features) == 4


def test_numbers_can_be_column_names(save, read):
    assert read(save("id,400,402\na,1,2\nb,3,4\n"), id="id").names == ["400", "402"]


def test_what_was_skipped_or_looks_wrong_is_said(save, read):
    text = "Stock\n" + CLEAN.replace("red", "Red", 1) + "011,1,1,red,,,\n,,,,,,\nTotal,1,2,,,,\n"
    warnings = read(save(text), id="id", label="kind").warnings
    for part in ("'Stock'", "1 empty row", "totals", "'Red' and 'red'", "5 missing"):
        assert part in warnings


def test_large_queries_leave_no_temporary_file(tmp_path, monkeypatch, save, read):
    (scratch := tmp_path / "scratch").mkdir()
    schema = read(save(CLEAN), id="id").schema
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    batches = read_queries(save(CLEAN), schema, spill_bytes=0)
    assert [len(list(scratch.iterdir())) for _ in batches] == [1]
    with pytest.raises(InputError):
        list(read_queries(save(CLEAN + "1,2"), schema, spill_bytes=0))
    assert not list(scratch.iterdir())


def test_lists_survive_being_saved_as_text(tmp_path, read):
    frame = pd.DataFrame({"a": [[1.5, -2], None], "b": list(np.eye(2)), "tags": [["x", "y"]] * 2})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    found = read(tmp_path / "rows.csv", label="tags")
    np.testing.assert_array_equal(found.features, [[1.5, -2, 1, 0], [np.nan, np.nan, 0, 1]])
    assert "is one label" in found.warnings


def test_a_second_file_in_an_archive_is_not_lost_silently(save, read):
    path = save(FILES["rows.csv.zip"], "rows.zip")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.csv", CLEAN)
    with pytest.raises(InputError, match="2 entries"):
        read(path)


def test_a_full_disk_is_not_blamed_on_the_input(monkeypatch, save, read):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(BatchStore, "put", fill)
    with pytest.raises(OSError, match="No space"):
        read(save(CLEAN))
