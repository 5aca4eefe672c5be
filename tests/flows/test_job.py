from pathlib import Path

import pytest

from bsse.cli.scheduling import init
from bsse.errors import InputError
from bsse.flows.job import job_files, load_job, load_jobs


@pytest.fixture
def project(tmp_path):
    init(tmp_path)
    return tmp_path


def test_names_are_found_from_the_project_and_not_from_where_the_job_runs(project):
    job = load_job(project / "conf" / "rebuild.yaml", {"meta": "more/meta.csv", "key-bits": 7})
    assert job.data == str(project / "data" / "products")
    assert job.meta == str(project / "more" / "meta.csv")
    assert job.key_bits == 7


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lable": "kind"}, "lable: unknown key"),
        ({"version": 2}, "version"),
        ({"command": "rebuild"}, "build, append, delete, dedupe, link"),
        ({"schedule": {"corn": "* * * * *"}}, "schedule.corn: unknown key"),
        ({"schedule": {}}, "cron or interval"),
    ],
)
def test_a_wrong_key_is_named(project, change, cause):
    with pytest.raises(InputError, match=cause):
        load_job(project / "conf" / "rebuild.yaml", change)


@pytest.mark.parametrize(("then", "cause"), [("rebuild", "again and again"), ("no", "is not in")])
def test_a_chain_of_jobs_is_checked_before_any_runs(project, then, cause):
    first = project / "conf" / "rebuild.yaml"
    assert [job.command for job in load_jobs(first, {"then": "append"})] == ["build", "append"]
    with pytest.raises(InputError, match=cause):
        load_jobs(first, {"then": then})


def test_init_keeps_the_users_files(project):
    (project / "conf" / "append.yaml").write_text("mine")
    init(project)
    assert (project / "conf" / "append.yaml").read_text() == "mine"


def test_the_jobs_of_this_repository_load():
    paths = job_files(Path(__file__).parents[2])
    assert {load_job(path).command for path in paths} == {"build", "append"}


LAUGHS = "".join(f"  - &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(10))


@pytest.mark.parametrize("name", ["conf/append.yaml", "data_catalog.yaml"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"command:\n  - &a0 [ha]\n{LAUGHS}", "aliases"),
        ("command: &a [*a]", "aliases"),
        ("command: " + "[" * 3000, "levels deep"),
        ("description: 2026-13-45", "quote it"),
        ("data: 's3://me:hunter2@b", "at line 1$"),
    ],
    ids=["laughs", "cycle", "depth", "date", "secret"],
)
def test_yaml_that_cannot_be_built_is_bad_input(project, name, text, cause):
    (project / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        load_job(project / "conf" / "append.yaml")


def test_aliases_and_merges_of_a_usual_size_work(project):
    text = "version: 1\ndatasets:\n  a: &a {path: here}\n  products: {<<: *a, description: b}"
    (project / "data_catalog.yaml").write_text(text)
    assert load_job(project / "conf" / "append.yaml").data == str(project / "here")


def test_a_key_that_is_given_twice_is_named(project):
    path = project / "conf" / "append.yaml"
    path.write_text(f"{path.read_text()}description: again\n")
    with pytest.warns(UserWarning, match="description is given twice"):
        assert load_job(path).description == "again"
