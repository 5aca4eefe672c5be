"""The commands that go through Prefect."""

import logging
import os
import shutil
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bsse
from bsse.cli.maintenance import print_summary
from bsse.cli.output import write_table
from bsse.errors import InputError

logger = logging.getLogger("bsse")

STARTER = Path(__file__).with_name("starter")


def _run_flow(path: Path, overrides: dict[str, Any] | None = None) -> None:
    from bsse.flows.job import WritingJob, load_jobs

    job = load_jobs(path, overrides)[-1]  # Checked before the seconds that a server takes to start.
    # We print our own lines. Prefect still records its own, with any traceback, in the run's log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from bsse.flows.pipeline import check_server, run_job

    check_server()
    logger.info("running %s as a Prefect flow", path)
    run_job(str(path), overrides)
    if isinstance(job, WritingJob):
        print_summary(bsse.open_index(job.index).version)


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
    print("Point data_catalog.yaml at your data, edit conf/rebuild.yaml, then: bsse run rebuild")


def demo(
    out: Annotated[str, Option(metavar="INDEX", help="Where to publish.")] = "out/demo",
) -> None:
    """Run the whole Prefect flow on patches of real photographs.

    Example: bsse demo --out out/demo
    """
    from bsse.demo import patches
    from bsse.folder import Folder
    from bsse.io.catalog import resolve
    from bsse.storage.index_lock import check_destination

    destination = Folder.at(resolve(out))
    check_destination(destination)
    folder = Path(f"{destination.url}-data" if destination.is_local else "out/demo-data").absolute()
    job, files = folder / "job.yaml", patches.PatchFiles(folder)
    if not (job.exists() and files.truth.exists()):
        logger.info("cutting patches from photographs into %s ...", folder)
        job.unlink(missing_ok=True)  # It is written last, so it also says that the data is whole.
        patches.make_patches(folder)
        shutil.copyfile(Path(patches.__file__).with_name("job.yaml"), job)
    _run_flow(job, {"out": destination.url})

    index = bsse.open_index(destination.url)
    print(f"\nThe bucket tables, for any SQL engine: {index.info()['buckets']}/*/*.parquet")
    print(f"\nAn example search. Rows 0 to {patches.VIEWS - 1} show the same point.")
    write_table(index.search(id=0, k=5, rescore=True), None, raw=False)
    print(f"\n{patches.conclusion(index.evaluate(files.test, files.truth))}")
