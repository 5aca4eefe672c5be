"""Cutting a graph of pairs into small connected pieces."""

import numpy as np

from bsse.kernels.jit import kernel


@kernel
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def bounded_components(pairs: np.ndarray, n_nodes: int, limit: int) -> np.ndarray:
    """Join the ends of each int64 pair in turn, unless the piece would pass `limit` nodes.

    Returns (n_nodes,) int64: for each node, one node that names its piece.
    """
    parents = np.arange(n_nodes)
    sizes = np.ones(n_nodes, np.int64)
    for pair in range(len(pairs)):
        left, right = _root(parents, pairs[pair, 0]), _root(parents, pairs[pair, 1])
        if left != right and sizes[left] + sizes[right] <= limit:
            parents[right] = left
            sizes[left] += sizes[right]
    for node in range(n_nodes):
        parents[node] = _root(parents, node)
    return parents


@kernel
def unite(parents: np.ndarray, pairs: np.ndarray) -> None:
    """Join the ends of each pair in the forest `parents`. A tree's root is its smallest node."""
    for pair in range(len(pairs)):
        left, right = _root(parents, pairs[pair, 0]), _root(parents, pairs[pair, 1])
        parents[max(left, right)] = min(left, right)
