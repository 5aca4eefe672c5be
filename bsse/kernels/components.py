"""Union-find over a graph of pairs: components of bounded size, and components span by span."""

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
    """Join the ends of each int64 pair in turn, unless their component would exceed `limit` nodes.

    Returns (n_nodes,) int64: for each node, one node that names its component.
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
def unite_span(
    parents: np.ndarray, anchors: np.ndarray, first: int, pairs: np.ndarray
) -> np.ndarray:
    """Unite (lower, higher) pairs whose higher end is in the span that starts at node `first`.

    `parents` is the span's forest, in which a root is its tree's smallest node. A root's anchor is
    one node below the span that its tree touches, or -1. Both are updated in place. Returns the
    pairs of nodes below the span that have become connected through it.
    """
    below = np.empty_like(pairs)
    count = 0
    for pair in range(len(pairs)):
        touched = pairs[pair, 0]
        root = _root(parents, pairs[pair, 1] - first)
        if touched >= first:
            other = _root(parents, touched - first)
            root, other = min(root, other), max(root, other)
            parents[other] = root
            touched = anchors[other]
        low, high = min(anchors[root], touched), max(anchors[root], touched)
        anchors[root] = high if low < 0 else low
        if 0 <= low < high:
            below[count, 0], below[count, 1] = low, high
            count += 1
    return below[:count]
