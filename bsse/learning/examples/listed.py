"""Partitions and held-out pairs, from pairs that the user listed."""

import numpy as np
from scipy import sparse

from bsse.errors import InputError
from bsse.evaluation.distance_calibration import Anchors
from bsse.evaluation.pairs import pair_keys, unlisted_pairs, with_flags
from bsse.kernels.components import bounded_components
from bsse.learning.examples.sampler import (
    HELD_OUT_PAIRS,
    MOST_ANCHORS,
    MOST_QUERIES,
    PARTITION_VALUES,
    HeldOutExamples,
    sample_rows,
)
from bsse.learning.examples.split import shuffle_units, whole_units
from bsse.learning.examples.types import Selection, Similarity, no_pairs, no_rows

_FEWEST_PARTITION_ROWS = 64  # A partition needs some other rows to tell its pairs from.
_MOST_PARTITION_ROWS = 8192  # Larger partitions cut fewer pairs, and are fewer to share out.
_PASSES = 3  # Each may copy a row once more, for the pairs that earlier passes cut.
_MOST_REPEATS = 4  # of the average pair. More would follow the weights closer, and train slower.
_SUBSET_CLUSTERS = 64  # A subset is made of at least this many, so that it comes from all over.
_IMPLIED_BY_CHANCE = 0.02  # Tuned. A higher share needs more evidence that partners are unlisted.

# A ROC area needs a tenth as many listed dissimilar pairs as similar ones, within these bounds.
_ENOUGH_DISSIMILAR = (4, 50)


class ListedPairs:
    """The `PairSampler` of listed pairs, which keeps connected rows in one partition."""

    semi_supervised = False
    prior = None
    target_units: tuple[float, ...] = ()

    def __init__(
        self, similarity: Similarity, n_rows: int, width: int, rng: np.random.Generator
    ) -> None:
        assert similarity.pairs is not None and similarity.similar is not None
        if not similarity.similar.any():
            raise InputError(
                "there is no similar pair; list at least one pair of two different rows"
            )
        similar_first = np.lexsort((rng.random(len(similarity.pairs)), ~similarity.similar))
        self._pairs = similarity.pairs[similar_first]
        self._similar = similarity.similar[similar_first]
        self._rows = similarity.rows
        self._first_linked = similarity.first_linked
        if similarity.first_linked:  # The linked table's row goes first, since it is what asks.
            self._pairs = np.sort(self._pairs, axis=1)[:, ::-1]
        self._weights = similarity.weights
        if similarity.weights is not None:
            keys = pair_keys(similarity.pairs)
            self._keys, self._weights = np.sort(keys), similarity.weights[np.argsort(keys)]
        self._n_rows = n_rows
        self._rng = rng
        self._partition_rows = int(
            np.clip(PARTITION_VALUES // width, _FEWEST_PARTITION_ROWS, _MOST_PARTITION_ROWS)
        )

    def subset(self, positions: np.ndarray, most_rows: int) -> np.ndarray:
        if len(positions) <= most_rows:
            return positions
        pairs, similar = self._pairs_among(positions)
        local = positions.searchsorted(pairs)
        clusters = bounded_components(local, len(positions), max(most_rows // _SUBSET_CLUSTERS, 2))
        return positions[whole_units(shuffle_units(clusters, self._rng), most_rows, local[similar])]

    def partitions(self, positions: np.ndarray) -> tuple[list[Selection], list[str]]:
        pairs, similar = self._pairs_among(positions)
        selections = []
        unused = np.ones(len(pairs), bool)
        for _ in range(_PASSES):
            if not unused.any():
                break
            left, right = self._assign_partitions(pairs[unused])[pairs].T
            inside = (left == right) & (left >= 0)
            chosen = np.flatnonzero(inside & (unused | similar))
            chosen = chosen[np.argsort(left[chosen], kind="stable")]
            for members in np.split(chosen, np.flatnonzero(np.diff(left[chosen])) + 1):
                new, used = members[unused[members]], members[~unused[members]]
                if len(new):
                    selections.append(self._selection(pairs[new], similar[new], pairs[used]))
            unused &= ~inside
        left_out = {
            "cross the validation split": int((self._ends_among(positions) == 1).sum()),
            "join rows of different partitions": int(unused.sum()),
        }
        warnings = [
            f"{count:,} of {len(self._pairs):,} pairs {why} and were not used."
            for why, count in left_out.items()
            if count
        ]
        return selections, warnings

    def selection(self, positions: np.ndarray) -> Selection:
        return self._selection(*self._pairs_among(positions), no_pairs())

    def held_out_examples(self, positions: np.ndarray) -> HeldOutExamples:
        pairs, flags = self._pairs_among(positions)
        similar = pairs[flags]
        dissimilar_rows = self._rows[pairs[~flags][:HELD_OUT_PAIRS]]
        if len(dissimilar_rows) < np.clip(len(similar) / 10, *_ENOUGH_DISSIMILAR):
            rows = self._padded(self._rows[np.union1d(positions, pairs)])  # Random pairs stand in.
            listed = rows.searchsorted(self._rows[pairs])
            drawn = unlisted_pairs(len(rows), listed, 2 * HELD_OUT_PAIRS, self._rng)
            dissimilar_rows = np.vstack([dissimilar_rows, self._across(rows[drawn])])
        asked = similar if self._first_linked else np.vstack([similar, similar[:, ::-1]])
        queries, partners = self._rng.permutation(asked)[:MOST_QUERIES].T
        return HeldOutExamples(
            queries,
            partners,
            *with_flags(self._rows[similar[:HELD_OUT_PAIRS]], dissimilar_rows),
            random_pairs=no_pairs(),
            random_similar=np.zeros(0, bool),
        )

    def gallery(self, rows: np.ndarray) -> Selection:
        return Selection(rows, no_pairs(), np.zeros(0, bool))

    def anchors(self, positions: np.ndarray) -> Anchors:
        """A partner's partner counts as known: it is at least no evidence of a wrong neighbour."""
        left, right = self._pairs[self._similar].T
        graph = sparse.csr_array(
            (np.ones(2 * len(left)), (np.r_[left, right], np.r_[right, left])),
            shape=(len(self._rows), len(self._rows)),
        )
        degrees = np.diff(graph.indptr)
        anchors = self._rng.permutation(positions[degrees[positions] > 0])[:MOST_ANCHORS]
        listed = graph[anchors]
        numbers, partners = (listed + listed @ graph).nonzero()
        is_other = partners != anchors[numbers]
        implied_share = is_other.sum() / listed.nnz - 1
        return Anchors(
            self._rows[anchors],
            np.column_stack([numbers, self._rows[partners]])[is_other],
            least_partners=np.array(graph.nnz / self._n_rows),
            unlisted=np.array(implied_share > _IMPLIED_BY_CHANCE),
            complete=np.array(False),
        )

    def why_one_kind(self, any_similar: bool) -> str:
        return "every pair of rows is listed as similar; add rows that are not"

    def _across(self, pairs: np.ndarray) -> np.ndarray:
        """Keep the pairs of rows that join the two tables, if there are two."""
        if not self._first_linked:
            return pairs
        return pairs[(pairs >= self._first_linked).sum(axis=1) == 1]

    def _repeats(self, pairs: np.ndarray) -> np.ndarray:
        """Return how often each pair trains, which is how every learner comes to weigh it."""
        if self._weights is None:
            return np.ones(len(pairs), np.int64)
        weights = self._weights[self._keys.searchsorted(pair_keys(pairs))]
        weights = weights / max(self._weights.min(), self._weights.mean() / _MOST_REPEATS)
        # Rounding the running sum, and not each weight, lets some of the light pairs train too.
        return np.diff(np.floor(weights.cumsum() + 0.5), prepend=0).astype(np.int64)

    def _ends_among(self, positions: np.ndarray) -> np.ndarray:
        """Count how many of each pair's two rows are among `positions`."""
        among = np.zeros(len(self._rows), np.int8)
        among[positions] = 1
        return among[self._pairs].sum(axis=1)

    def _pairs_among(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs that have both rows among `positions`, and which are similar."""
        inside = self._ends_among(positions) == 2
        return self._pairs[inside], self._similar[inside]

    def _assign_partitions(self, pairs: np.ndarray) -> np.ndarray:
        """Return each position's partition, or -1 if it is in none of `pairs`.

        Clusters of connected rows fill partitions of about equal size, in random order.
        """
        used = np.unique(pairs)
        most_rows = self._partition_rows
        clusters = bounded_components(used.searchsorted(pairs), len(used), most_rows)
        clusters = shuffle_units(clusters, self._rng)
        rows_through = np.bincount(clusters).cumsum()
        n_partitions = -(-len(used) // most_rows)
        even_rows = -(-len(used) // n_partitions)
        first_clusters = [0]
        while (first := first_clusters[-1]) < len(rows_through):
            rows_before = rows_through[first - 1] if first else 0
            enough = int(rows_through.searchsorted(rows_before + even_rows)) + 1
            fitting = int(rows_through.searchsorted(rows_before + most_rows, "right"))
            first_clusters.append(min(enough, fitting))
        partitions = np.full(len(self._rows), -1)
        partitions[used] = np.searchsorted(first_clusters, clusters, "right") - 1
        return partitions

    def _padded(self, rows: np.ndarray) -> np.ndarray:
        """Add random rows to `rows`, if those are all the listed rows and are still too few."""
        if len(rows) != len(self._rows) or len(rows) >= _FEWEST_PARTITION_ROWS:
            return rows
        extra = sample_rows(self._n_rows, no_rows(), _FEWEST_PARTITION_ROWS, self._rng)
        return np.union1d(rows, extra)

    def _selection(
        self, pairs: np.ndarray, similar: np.ndarray, similar_elsewhere: np.ndarray
    ) -> Selection:
        """Make a selection from pairs of the similarity's positions."""
        rows = self._padded(self._rows[np.unique(pairs)])
        repeats = self._repeats(pairs)
        elsewhere = self._rows[np.vstack([similar_elsewhere, pairs[similar & (repeats == 0)]])]
        elsewhere = elsewhere[np.isin(elsewhere, rows).all(axis=1)]
        return Selection(
            rows,
            rows.searchsorted(self._rows[pairs]).astype(np.int32).repeat(repeats, axis=0),
            similar.repeat(repeats),
            similar_elsewhere=rows.searchsorted(elsewhere).astype(np.int32),
        )


class QueryPairs(ListedPairs):
    """Pairs of a query and a document. Only queries are held out, each with all of its pairs."""

    def subset(self, positions: np.ndarray, most_rows: int) -> np.ndarray:
        queries = self._rng.permutation(np.intersect1d(positions, self._pairs[:, 0]))
        turns = np.full(len(self._rows), len(queries))
        turns[queries] = np.arange(len(queries))
        np.minimum.at(turns, self._pairs[:, 1], turns[self._pairs[:, 0]])
        # A document comes with the first query that names it.
        n_fitting = np.bincount(turns)[: len(queries)].cumsum().searchsorted(most_rows, "right")
        return np.sort(queries[: max(n_fitting, 1)])

    def held_out_examples(self, positions: np.ndarray) -> HeldOutExamples:
        pairs, similar = self._pairs_among(positions)
        queries, counts = np.unique(pairs[similar, 0], return_counts=True)
        order = self._rng.permutation(len(queries))[:MOST_QUERIES]
        queries = queries[order[: max(counts[order].cumsum().searchsorted(HELD_OUT_PAIRS), 1)]]
        examples = super().held_out_examples(np.sort(queries))
        return examples._replace(queries=queries, partners=no_rows())

    def _ends_among(self, positions: np.ndarray) -> np.ndarray:
        return 2 * np.isin(self._pairs[:, 0], positions)
