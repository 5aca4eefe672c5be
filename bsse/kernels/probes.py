"""A scan of cells that the caller has chosen."""

import numpy as np

from bsse.kernels.blocks import Blocks, scan_for_query, seed_heap
from bsse.kernels.hamming import Metric, group_order
from bsse.kernels.heaps import sort_heaps
from bsse.kernels.jit import kernel
from bsse.kernels.scan import empty_heaps


@kernel
def scan_listed_cells(
    blocks: Blocks,
    cell_starts: np.ndarray,
    metric: Metric,
    queries: np.ndarray,
    k: int,
    cells: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Like `scan_nearest`, but scan only each query's row of int64 (queries, probes) `cells`."""
    top = empty_heaps(metric, queries, k)
    # Queries of one cell probe much the same cells, which then stay in the cache.
    order, _ = group_order(cells[:, 0].copy(), len(cell_starts) - 1)
    for query in order:
        home = cells[query, 0]
        seed_heap(top, query, blocks, cell_starts[home], cell_starts[home + 1])
        for cell in cells[query]:
            scan_for_query(top, query, blocks, cell_starts[cell], cell_starts[cell + 1])
    sort_heaps(top.distances, top.rows)
    return top.distances, top.rows
