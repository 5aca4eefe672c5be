"""A steward's decisions on pairs of stored rows, and the constraints that they put on clusters."""

import logging
from dataclasses import replace

import numpy as np

from bsse.errors import InputError
from bsse.ingest.answer_sheets import YES
from bsse.ingest.pairs import PairRows
from bsse.io.inputs import Input
from bsse.linkage.clustering.mean_linkage import Constraints, components
from bsse.linkage.rules import RuleValues
from bsse.storage.answers import AnsweredPairs
from bsse.storage.row_keys import INDEX, are_among, pair_numbers
from bsse.storage.stored_tables import StoredTables
from bsse.storage.versions import Version
from bsse.words import counted

logger = logging.getLogger("bsse")


def read_decisions(version: Version, given: Input | None, stored: AnsweredPairs) -> AnsweredPairs:
    """The `stored` decisions, with those of a file after them. Each pair is there once.

    The file's answer replaces a stored one, and `?` withdraws it. A new answer that contradicts the
    other decisions, or a rule, is refused.
    """
    if given is None:
        return stored
    tables, file = StoredTables(version), PairRows(given).read(allow_empty=True)
    # A steward's file outlives the rows that it names, and a nightly run must go on.
    listed = tables.pairs(replace(file, takes_unsure=True), INDEX, unknown="skip")
    for warning in listed.warnings:
        logger.warning("%s", warning)
    pairs = np.column_stack([listed.left, listed.right])
    answers = AnsweredPairs.of(pairs, listed.similar, listed.unsure)
    answers = answers._replace(pairs=np.sort(answers.pairs, axis=1))
    standing = stored.take(are_listed(stored, answers) | ~are_among(stored.pairs, answers.pairs))
    answers = answers.decided
    withdrawn = ~are_among(stored.pairs, np.vstack([standing.pairs, answers.pairs]))
    if n_withdrawn := int(withdrawn.sum()):
        logger.warning("a ? withdraws %s", counted(n_withdrawn, "stored decision"))
    answers = answers.take(np.sort(np.unique(_numbers(answers)[0], return_index=True)[1]))
    decisions = standing.plus(answers.take(~are_listed(answers, standing)))
    refuse_contradictions(version, decisions, len(standing.pairs), file.table.name)
    return decisions.take(decisions.pairs[:, 0] != decisions.pairs[:, 1])


def are_listed(answers: AnsweredPairs, others: AnsweredPairs) -> np.ndarray:
    """For each answer, whether `others` give the same one for that pair."""
    ours, theirs = _numbers(answers, others)
    return np.isin(ours, theirs)


def constraints_of(version: Version, decisions: AnsweredPairs) -> Constraints:
    """A stored "yes" may come to break a rule, as rows and rules change. The rule then wins."""
    together = decisions.pairs[decisions.verdicts == YES]
    barred = _barred_by_rules(version, together)
    if barred:
        logger.warning(
            "%s stored decision(s) are set aside while they break a rule: %s",
            f"{len(barred):,}",
            _breach(version, together, *next(iter(barred.items()))),
        )
    apart = decisions.pairs[decisions.verdicts != YES]
    return Constraints(np.delete(together, list(barred), axis=0), apart)


def _numbers(*answers: AnsweredPairs) -> list[np.ndarray]:
    numbers = pair_numbers(*(each.pairs for each in answers))
    return [3 * pairs + each.verdicts for pairs, each in zip(numbers, answers, strict=True)]


def refuse_contradictions(
    version: Version, decisions: AnsweredPairs, n_stored: int, name: str
) -> None:
    pairs, is_yes = decisions.pairs, decisions.verdicts == YES
    keys, places = np.unique(pairs, return_inverse=True)
    left, right = components(places[is_yes], len(keys))[places].T
    if len(clashes := np.flatnonzero(~is_yes & (left == right))):
        one, other = StoredTables(version).ids(pairs[clashes[0]]).to_pylist()
        stored = ", counting the stored decisions" if n_stored else ""
        raise InputError(
            f"{name}: {one!r} and {other!r} must be apart, but the pairs that must be together "
            f"join them{stored}"
        )
    for place, rule in _barred_by_rules(version, pairs[is_yes]).items():
        if place >= is_yes[:n_stored].sum():
            raise InputError(
                f"{name}: {_breach(version, pairs[is_yes], place, rule)}; correct the rows or the "
                "decision"
            )


def _breach(version: Version, together: np.ndarray, place: int, rule: str) -> str:
    one, other = StoredTables(version).ids(together[place]).to_pylist()
    return f"putting {one!r} and {other!r} together breaks {rule}"


def _barred_by_rules(version: Version, together: np.ndarray) -> dict[int, str]:
    """The places of the pairs that break a rule, given those before them, each with that rule."""
    if not version.schema.has_rules or not len(together):
        return {}
    keys, places = np.unique(together, return_inverse=True)
    values = RuleValues.of(version.schema.fields, StoredTables(version).values(keys))
    names = [f"--{f.rule.replace(' ', '-')} {f.name}" for f in version.schema.fields if f.rule]
    groups, barred = components(places, len(keys)), {}
    joined = np.arange(len(keys))
    for place in np.flatnonzero(values.broken_in(groups)[places[:, 0]]).tolist():
        rows = np.flatnonzero(np.isin(joined, joined[places[place]]))
        for name, rule, hashes in zip(names, *values.at(rows), strict=True):
            if RuleValues((rule,), hashes[None]).broken_in(np.zeros_like(rows)).any():
                barred[place] = name
                break
        else:
            joined[rows] = rows[0]
    return barred
