"""The exact scan beside Faiss's IndexBinaryFlat: 1M random codes, k = 10.

Random codes are our hardest case, as no block can be rejected early. Faiss has no weights.
"""

import argparse
from functools import partial

import faiss
import numpy as np
from sklearn.datasets import load_digits

from benchmarks.search_data import K, best_seconds
from bsse import CodeIndex, SimilarityEmbedding


def boosted_weights(n_bits: int) -> np.ndarray:
    """Boosting learns the most unequal weights."""
    model = SimilarityEmbedding(n_bits, method="boostpro", projection="axis", random_state=0)
    return model.fit(*load_digits(return_X_y=True)).weights_


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bits", type=int, nargs="+", default=[64, 256, 1024])
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    print("bits threads batch  Faiss ms/query  unweighted  weighted  (times Faiss's speed)")
    for n_bits in arguments.bits:
        codes = rng.integers(256, size=(1_001_000, n_bits // 8), dtype=np.uint8)
        queries, codes = codes[:1000], codes[1000:]
        peer = faiss.IndexBinaryFlat(n_bits)
        peer.add(codes)
        ours = [CodeIndex(codes), CodeIndex(codes, boosted_weights(n_bits))]
        np.testing.assert_equal(ours[0].search(queries[:4])[0], peer.search(queries[:4], K)[0])
        for threads in (1, 2):
            faiss.omp_set_num_threads(threads)
            for batch, repeats in ((1, 30), (1000, arguments.repeats)):
                calls = [partial(peer.search, queries[:batch], K)]
                calls += [partial(index.search, queries[:batch], K, threads) for index in ours]
                theirs, plain, weighted = best_seconds(calls, repeats)
                print(
                    f"{n_bits:4} {threads:7} {batch:5} {1000 * theirs / batch:15.2f}"
                    f" {theirs / plain:11.2f} {theirs / weighted:9.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
