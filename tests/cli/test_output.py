import csv
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bsse.cli.output import check_output, write_table
from bsse.errors import InputError
from bsse.io import output

IDS = ["=1+1", "@x", "-2+3", "\t=1", "-5", "007", 'a"b\'c,\r"', "[red]\x1b[2J"]
TABLE = pa.table(
    {
        "id": IDS,
        "=name": [-0.1] * 8,
        "code": [b"\x00\xff"] * 8,
        "buckets": [[2**62, 1]] * 8,
        "similar": [True] * 7 + [None],
    }
)


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_parquet_holds_every_value_exactly(tmp_path):
    write_table(TABLE, f"{tmp_path}/new/out.parquet", raw=False)
    assert pq.read_table(tmp_path / "new/out.parquet").to_pydict() == TABLE.to_pydict()


def test_csv_guards_text_that_a_spreadsheet_would_run(tmp_path):
    write_table(TABLE, f"{tmp_path}/out.csv", raw=False)
    header, *rows = rows_of(tmp_path / "out.csv")
    assert header[1] == "'=name"
    assert [row[0] for row in rows] == ["'" + text for text in IDS[:4]] + IDS[4:]
    assert rows[0][1:] == ["-0.1", "00ff", f"[{2**62}, 1]", "true"] and rows[-1][-1] == ""


def test_raw_csv_is_unguarded(tmp_path):
    write_table(TABLE, f"{tmp_path}/out.csv", raw=True)
    assert [row[0] for row in rows_of(tmp_path / "out.csv")[1:]] == IDS


def test_a_pipe_gets_csv_with_a_header_even_without_rows(capsys):
    write_table(TABLE.select(["id", "code"]).slice(0, 0), None, raw=False)
    assert capsys.readouterr().out == "id,code\n"


def test_a_terminal_only_shows_markup_and_control_characters(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_table(TABLE, None, raw=False)
    shown = capsys.readouterr().out
    assert r"[red]\x1b[2J" in shown and "\x1b[2J" not in shown and "'=1+1" not in shown


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr(output, "_texts", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_table(TABLE, f"{tmp_path}/out.csv", raw=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_any_file_name_is_taken_literally(tmp_path):
    write_table(TABLE, f"{tmp_path}/a [1]/out [*].csv", raw=False)
    assert [path.name for path in (tmp_path / "a [1]").iterdir()] == ["out [*].csv"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.xlsx", ".parquet or .csv"), ("dir.csv", "is a folder"), ("file/x.csv", "writable")],
)
def test_an_unusable_output_is_refused_before_the_work(name, message, tmp_path):
    (tmp_path / "dir.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        check_output(f"{tmp_path}/{name}")
