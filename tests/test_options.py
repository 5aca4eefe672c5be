"""One declaration of each option serves the command, Python and job files."""

import inspect

import pytest
import typer

import bsse
from bsse import options
from bsse.cli.main import app
from bsse.index import Index

FUNCTIONS = {
    "build": (bsse.build, options.BuildOptions),
    "append": (bsse.append, options.AppendOptions),
    "delete": (bsse.delete, options.DeleteOptions),
    "join": (Index.join, options.JoinOptions),
    "dedupe": (bsse.dedupe, options.TableDedupeOptions),
    "resolve": (bsse.resolve, options.ResolveOptions),
    "entities": (Index.entities, options.EntitiesOptions),
    "link": (Index.link, options.LinkOptions),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_flag_is_a_documented_keyword(name):
    function, declared = FUNCTIONS[name]
    flags = {flag.name for flag in typer.main.get_command(app).commands[name].params}
    assert flags - {"index", "at"} <= inspect.signature(function).parameters.keys()
    assert declared.model_fields.keys() - flags <= {"keep_versions"}
    for option, field in declared.model_fields.items():
        assert f"{option} : {field.description}" in function.__doc__


def test_a_misspelt_keyword_is_named_with_the_right_one():
    with pytest.raises(bsse.InputError, match="lable: unknown key, did you mean label"):
        bsse.build("rows.csv", "out", lable="kind")
