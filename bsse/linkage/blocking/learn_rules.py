"""Learning a version's blocking rules, and measuring them on rows that learning did not see."""

from typing import Literal

import numpy as np
from scipy import sparse

from bsse.evaluation.intervals import share_interval
from bsse.kernels.predicates import EMPTY, NO_KEY
from bsse.learning.examples.types import Similarity
from bsse.linkage.blocking.rule_examples import (
    MatchingPairs,
    guessed_matches,
    known_matches,
    with_errors,
)
from bsse.linkage.blocking.set_cover import Matches, choose_rules
from bsse.linkage.records import EncodedRecords, StoredRecords
from bsse.model.blocking import BlockingInfo
from bsse.storage.row_keys import INDEX
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version
from bsse.text.blocking_keys import CODE_BYTES, BlockingKeys, all_predicates, predicate_values
from bsse.text.fields import Records
from bsse.text.sketcher import Sketcher, batches

_MOST_TOUCHED = 0.01  # The rules may bring together this share of all pairs, counting repeats.
_ROWS_MET = 40, 500  # But a small table can afford more, and a vast one far less.
_MET_A_PARTNER = 8  # Large entities need more, as a row meets each of its matches several times.
_FEWEST_PAIRS = 200  # With fewer examples, the matcher's own matches teach more.
_HELD_OUT = 0.25  # This share of the entities measures the recall.
_FEWEST_HELD_ENTITIES = 4  # Fewer would say nothing of how entities differ.
_SIMULATED_PAIRS = 4096
_HARDER = 0.5  # Pairs with the errors of two real ones make up this share of a rule's gain.
_TYPOS = 0.2  # Simulated typos make up this share, since later records have errors of their own.
_TYPOS_WORTH = 100  # Where real pairs are few, the typos weigh as much as so many of them.
_MEASURING_ROWS = 1000  # So many rows' blocks measure the cost.
_MOST_CELLS = 2**18  # A cell takes 150 bytes under all predicates, so wide tables sample less.


def learn_rules(version: Version, similarity: Similarity | None, seed: int) -> BlockingInfo | None:
    """The rules for a version that has its values and any matcher. None if nothing can be a key."""
    sketcher, n_rows = version.sketcher, version.manifest.rows
    assert sketcher is not None
    rng, most_rows = np.random.default_rng([seed, 20]), _MOST_CELLS // len(sketcher.fields)
    matches, source = _matching_pairs(version, similarity, rng)
    pairs, entities = (part[: most_rows // 2] for part in matches[:2])
    is_held = _held_out(entities, rng)

    # A rule may cost a few of each row's n pairs, so it takes some root of n rows to see that.
    n_strangers = min(max(int(8 * n_rows**0.5), 2000), most_rows)
    sample = rng.permutation(StoredTables(version).sample(INDEX, 4 * n_strangers, rng))
    records = StoredRecords(version).take(np.union1d(pairs, sample))
    strangers = records.take(sample[:n_strangers])

    left, right = (_values(sketcher, records.take(side)) for side in pairs[~is_held].T)
    share = left.shape[1] / (_TYPOS_WORTH + left.shape[1])
    real = Matches.of(left, right, share * (1 - _HARDER - _TYPOS))
    # Matches that were found are the easier ones, so some pairs get the errors of two.
    harder = Matches(real.agrees & rng.permutation(real.agrees, axis=1), share * _HARDER)
    simulated = _simulated(sketcher, strangers, 1 - real.weight - harder.weight, rng)
    rows_met = max(np.clip(_MOST_TOUCHED * n_rows, *_ROWS_MET), _MET_A_PARTNER * matches.partners)
    examples = [real, harder, simulated]
    chosen = choose_rules(examples, _values(sketcher, strangers), rows_met / n_rows)
    if not chosen:
        return None

    predicates = all_predicates(sketcher)
    rules = [tuple(predicates[place] for place in rule) for rule in chosen]
    keys = BlockingKeys(sketcher, rules).of(records.values, records.words.view(np.uint8))
    left, right = (keys[:, records.keys.searchsorted(side)] for side in pairs[is_held].T)
    found = ((left == right) & (left != NO_KEY)).any(axis=0).astype(float)
    return BlockingInfo(
        rules=rules,
        learned_from=source,
        recall=found.mean() if len(found) else None,
        recall_interval=share_interval(found, entities[is_held]) if len(found) else None,
        # The last rows of the sample chose no rule, unless the table is small.
        touched=_touched(keys[:, records.keys.searchsorted(sample[::-1])]),
    )


def _matching_pairs(
    version: Version, similarity: Similarity | None, rng: np.random.Generator
) -> tuple[MatchingPairs, Literal["examples", "matcher", "typos"]]:
    known = MatchingPairs(np.zeros((0, 2), np.int64), np.zeros(0, np.int64), 0)
    # Answers to `suggest` are no fair sample of the matches, and a target names none.
    if similarity and not similarity.picked and similarity.targets is None:
        known = known_matches(version, similarity, rng)
    if len(known.pairs) < _FEWEST_PAIRS and version.matching:
        guessed = guessed_matches(version, rng)
        if len(guessed.pairs) > 2 * len(known.pairs):
            return guessed, "matcher"
    return known, "examples" if len(known.pairs) else "typos"


def _held_out(entities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    distinct = np.unique(entities)
    n_held = int(_HELD_OUT * len(distinct))
    return np.isin(
        entities, rng.permutation(distinct)[: n_held * (n_held >= _FEWEST_HELD_ENTITIES)]
    )


def _values(sketcher: Sketcher, records: EncodedRecords) -> np.ndarray:
    codes, parts, start = records.words.view(np.uint8), [], 0
    for batch in batches(sketcher.fields, records.values):
        parts.append(predicate_values(sketcher, batch, codes[start : start + len(batch)]))
        start += len(batch)
    return np.hstack(parts)


def _simulated(
    sketcher: Sketcher, rows: EncodedRecords, weight: float, rng: np.random.Generator
) -> Matches:
    """Rows beside copies with errors. These cover the errors that few examples do not show."""
    n_pairs = min(_SIMULATED_PAIRS, _MOST_CELLS // len(sketcher.fields))
    rows = rows.at(np.arange(n_pairs) % len(rows.keys))
    copies = with_errors(Records(sketcher.fields, rows.values), rng)
    damaged = _values(sketcher, rows._replace(values=copies.values))
    damaged[-len(CODE_BYTES) :] = EMPTY  # The copies have no codes.
    return Matches.of(_values(sketcher, rows), damaged, weight)


def _touched(keys: np.ndarray) -> float:
    """The share of pairs that have a key in common, from the (tables, rows) keys of random rows."""
    tables, rows = np.nonzero(keys != NO_KEY)
    blocks = np.unique(keys[tables, rows] * len(keys) + tables, return_inverse=True)[1]
    shape = keys.shape[1], len(blocks)
    members = sparse.csr_array((np.ones(len(rows), bool), (rows, blocks)), shape)
    asking = members[:_MEASURING_ROWS]
    n_met = (asking @ members.T).nnz - np.count_nonzero(np.diff(asking.indptr))
    return float(n_met / max(asking.shape[0] * (shape[0] - 1), 1))
