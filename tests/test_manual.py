"""The manual's commands and code, run as written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
import typer
from typer.testing import CliRunner

from benchmarks.people import customers, people
from bsse.cli.main import app
from tests.support import products

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
COMMANDS = typer.main.get_command(app).commands


def write_records():
    rows = customers(700)
    rows[:699].to_csv("customers.csv", index=False)
    rows[699:].to_csv("arrivals.csv", index=False)
    rows = people(700).to_pandas()
    turns = rows.groupby("entity").cumcount()
    catalogue, offers = rows[turns == 0], rows[turns == 1]
    catalogue.drop(columns="entity").to_csv("catalogue.csv", index=False)
    offers.drop(columns="entity").to_csv("offers.csv", index=False)
    known = offers.merge(catalogue, on="entity")[["id_x", "id_y"]][:80]
    known.to_csv("known.csv", index=False, header=["left", "right"])


def fill_in(path):
    entities = people(700).to_pandas().set_index("id").entity
    sheet = pd.read_csv(path, dtype=str)
    same = entities[sheet.left].to_numpy() == entities[sheet.right].to_numpy()
    sheet.assign(similar=np.where(same, "y", "n")).to_csv(path, sep=";", index=False)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/tutorial.md", "docs/dedupe.md", "docs/aspects-tutorial.md"]
)
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(products(), "products.csv")
    pyarrow.csv.write_csv(products(5, first=400), "queries.csv")
    write_records()
    names = {}
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.S):
        if language == "python":
            exec(block, names)
        elif not block.startswith("make"):  # That block set up this very test run.
            for line in block.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "bsse"
                # In this process and on running workers, as start-up would take most of the time.
                if any(option.name == "scheduler" for option in COMMANDS[arguments[0]].params):
                    arguments += ["--scheduler", client.scheduler.address]
                if arguments[0] != "label":  # That has a test with a terminal.
                    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
                if arguments[0] == "suggest":
                    fill_in(arguments[-1])
    assert list(tmp_path.glob("out/*/CURRENT"))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_and_its_options_are_in_the_reference(name):
    command, reference = COMMANDS[name], (ROOT / "docs" / "reference.md").read_text()
    assert re.search(rf"Example: .*bsse {name}", command.help)
    flags = [flag for option in command.params for flag in option.opts if flag.startswith("-")]
    assert [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", reference)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]
