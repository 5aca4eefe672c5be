"""What a round of answers changed, so that people know when to stop."""

import numpy as np

from bsse.evaluation.matches import disputed
from bsse.linkage.active_learning.pool import QuestionPool
from bsse.linkage.scoring.scorer import Scorer
from bsse.linkage.stored_records import POOL_ROWS, StoredRows
from bsse.model.matching import DISPUTED, Dispute, RoundSummary
from bsse.storage.answers import AnsweredPairs
from bsse.storage.values import StoredValues
from bsse.storage.versions import Version

_LONG_SHOT = -8.0  # log odds. Pairs that the new version puts lower are thinned out.
_LONG_SHOT_STEP = 4


def review(version: Version, before: Version | None) -> RoundSummary:
    stored, answers = StoredRows(version), AnsweredPairs.stored(version)
    survey = QuestionPool.of(stored, stored.sample(POOL_ROWS, 0), answers)
    (pairs, verdicts), ids = answers.decided, StoredValues(version).ids
    if version.matching:
        doubted = version.matching.sightings[DISPUTED]
    else:
        doubted = disputed(
            pairs, verdicts > 0, Scorer.of(version).score(stored.fetch(pairs), pairs)
        )
    sides = (ids(np.array([getattr(s, side) for s in doubted], int)) for side in ("left", "right"))
    return RoundSummary(
        answers=len(pairs),
        matches=round(survey.weights @ survey.matched),
        doubtful=survey.doubtful(answers),
        changed=_changed(survey, before)
        if before and _same_rows(version, before, survey)
        else None,
        disputes=[
            Dispute(left=left.as_py(), right=right.as_py(), probability=own.probability)
            for left, right, own in zip(*sides, doubted, strict=True)
        ],
    )


def _same_rows(version: Version, before: Version, survey: QuestionPool) -> bool:
    shapes = [(own.manifest.rows, own.manifest.link_rows) for own in (version, before)]
    return shapes[0] == shapes[1] and all(
        StoredValues(version).ids(rows).equals(StoredValues(before).ids(rows))
        for rows in map(np.unique, survey.pairs.T)
    )


def _changed(survey: QuestionPool, before: Version) -> int:
    standing_in = _LONG_SHOT_STEP * (np.arange(len(survey.pairs)) % _LONG_SHOT_STEP == 0)
    weights = survey.weights * np.where(survey.odds < _LONG_SHOT, standing_in, 1)
    scorer, pairs = Scorer.of(before), survey.pairs[weights > 0]
    matched = scorer.score(StoredRows(before).fetch(pairs), pairs) >= scorer.threshold
    return round(weights[weights > 0] @ (matched != survey.matched[weights > 0]))
