"""The commands that go through Prefect."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bsse
from bsse.cli.keeping import print_summary
from bsse.errors import InputError

STARTER = Path(__file__).with_name("starter")


def _run_flow(path: Path, overrides: dict[str, Any] | None = None) -> None:
    from bsse.flows.job import BuildJob, load_job

    job = load_job(path, overrides)  # Checked before the seconds that a server takes to start.
    # We print our own lines. Prefect still records its own, with any traceback, in the run's log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from bsse.flows.pipeline import check_server, run_job

    check_server()
    run_job(str(path), overrides)
    print_summary(bsse.open_index(job.out if isinstance(job, BuildJob) else job.index).version)


def run(job: Annotated[str, Argument(help="A job's name in conf/, or its path.")]) -> None:
    """Run a job of conf/ now, as a Prefect flow.

    Example: bsse run rebuild
    """
    from bsse.flows.job import find_job

    _run_flow(find_job(job))


def serve() -> None:
    """Run the jobs of conf/ on their schedules, until stopped.

    Uses the server at PREFECT_API_URL, or starts one on this machine.

    Example: PREFECT_API_URL=http://127.0.0.1:4200/api bsse serve
    """
    from bsse.flows.deploy import serve_jobs

    serve_jobs()


def init(folder: Annotated[Path, Argument(metavar="[DIR]", help="The project.")] = Path()) -> None:
    """Write a starter conf/, flows/ and data_catalog.yaml. Existing files are kept.

    Example: bsse init my-project
    """
    if folder.is_file():
        raise InputError(f"{folder} is a file, not a folder")
    for source in sorted(path for path in STARTER.rglob("*") if path.suffix in (".yaml", ".sh")):
        target = folder / source.relative_to(STARTER)
        if target.exists():
            print(f"kept {target}")
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes())
            print(f"wrote {target}")


def demo(
    out: Annotated[str, Option(metavar="INDEX", help="Where to publish.")] = "out/demo",
) -> None:
    """Run the whole Prefect flow on patches of real photographs.

    Example: bsse demo --out out/demo
    """
