from pathlib import Path

import pytest

from bsse.cli.scheduling import init
from bsse.errors import InputError
from bsse.flows.job import job_files, load_job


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


def test_init_keeps_the_users_files(project):
    (project / "conf" / "append.yaml").write_text("mine")
    init(project)
    assert (project / "conf" / "append.yaml").read_text() == "mine"


def test_the_jobs_of_this_repository_load():
    paths = job_files(Path(__file__).parents[2])
    assert {load_job(path).command for path in paths} == {"build", "append"}
