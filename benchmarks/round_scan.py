"""A distributed round of semi-supervised BoostPro against the matrix products that it contains.

    python -m benchmarks.round_scan

200,000 rows x 488 features, 100,000 similar pairs, 32 candidates, two worker processes. The scan
is timed on the driver, so it includes the trip; the bare products are timed inside the workers.
"""

import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bsse.execution.dask_cluster import connect
from bsse.execution.dask_runner import DaskRunner
from bsse.folder import Folder
from bsse.learning.boosting.boostpro import boost
from bsse.learning.examples.memory import MemoryExamples
from bsse.learning.examples.plan import plan_examples
from bsse.learning.examples.types import Similarity
from bsse.learning.sessions import open_session
from bsse.model.scaling import fit_scaler
from bsse.settings import LearnSettings, RunSettings

N_ROWS, WIDTH, ROUNDS = 200_000, 488, 25


@dataclass(frozen=True)
class Mapped:
    """Rows of a .npy file, of which only the path travels to a worker."""

    path: Path

    def __getitem__(self, rows):
        return np.load(self.path, mmap_mode="r")[rows]


class TimedRunner(DaskRunner):
    """Records each trip's seconds, by the number of parts that it visits."""

    def __init__(self, client, folder):
        super().__init__(client, folder)
        self.seconds = defaultdict(list)

    def spread(self, function, parts):
        start = time.perf_counter()
        results = super().spread(function, parts)
        self.seconds[len(parts)].append(time.perf_counter() - start)
        return results


def bare_products(loaded, log, parts, *, examples, n_candidates):
    """Seconds for this worker's products, in the faster of the two operand orders."""
    first_chunk = examples.summary.n_partitions
    for part in set(parts) - set(loaded):
        is_chunk = part >= first_chunk
        rows = examples.chunk(part - first_chunk) if is_chunk else examples.partition(part).features
        loaded[part] = rows
    coefficients, seconds = np.ones((WIDTH, n_candidates), np.float32), []
    for multiply in (lambda rows: rows @ coefficients, lambda rows: coefficients.T @ rows.T):
        start = time.perf_counter()
        for part in parts:
            multiply(loaded[part])
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def make_examples(path, settings):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((N_ROWS, WIDTH), np.float32)
    features[1::2] += features[::2]
    np.save(path, features)
    similarity = Similarity(
        np.arange(N_ROWS), np.arange(N_ROWS).reshape(-1, 2), np.ones(N_ROWS // 2, bool)
    )
    return MemoryExamples(Mapped(path), plan_examples(similarity, N_ROWS, WIDTH, settings))


def main():
    settings = LearnSettings()
    with tempfile.TemporaryDirectory() as folder, connect(RunSettings(workers=2)) as client:
        examples = make_examples(Path(folder, "features.npy"), settings)
        runner = TimedRunner(client, Folder.at(folder))
        boost(
            examples, fit_scaler(examples.sample(), "standard"), "linear", ROUNDS, settings, runner
        )
        parts = range(examples.summary.n_partitions + examples.summary.n_chunks)
        scan, proposal = (np.median(runner.seconds[count]) for count in (len(parts), 2))
        work = partial(bare_products, examples=examples, n_candidates=settings.candidates)
        with open_session(runner, dict) as session:
            bare = np.median([max(session.call(work, parts)) for _ in range(9)])
    print(f"bare products  {1e3 * bare:6.0f} ms")
    print(f"scan           {1e3 * scan:6.0f} ms  {scan / bare:.2f} times the products")
    print(f"proposal       {1e3 * proposal:6.0f} ms")


if __name__ == "__main__":
    main()
