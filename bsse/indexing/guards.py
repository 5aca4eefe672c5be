"""The reasons for which a finished build is not published."""

import logging
from functools import partial

from bsse.errors import InputError
from bsse.evaluation.compare_versions import compare_versions
from bsse.execution.job import Job
from bsse.settings import BuildSettings
from bsse.storage.versions import Version

logger = logging.getLogger("bsse")


def objection(
    job: Job, settings: BuildSettings, before: Version | None, draft: Version
) -> str | None:
    """Check each aspect that has examples. One that is new has nothing to drop from."""
    if not draft.manifest.further_aspects and not (before and before.manifest.further_aspects):
        return _objection_to_aspect(job, settings, before, draft)
    earlier = before.aspects if before else {}
    checked = {name: one for name, one in draft.aspects.items() if one.aspect.has_examples}
    if before and settings.max_drop is not None and checked.keys().isdisjoint(earlier):
        return "max_drop cannot be checked, as the two versions share no aspect that has examples"
    for name, aspect in checked.items():
        if reason := _objection_to_aspect(job, settings, earlier.get(name), aspect):
            return f"for the aspect {name}, {reason}"
    return None


def _objection_to_aspect(
    job: Job, settings: BuildSettings, before: Version | None, draft: Version
) -> str | None:
    if settings.min_roc_area is not None and (reason := _under_floor(settings.min_roc_area, draft)):
        return reason
    if settings.max_drop is None or before is None:
        return None
    try:
        result = job.runner.call(
            partial(compare_versions, before.unread(), draft.unread()), "check"
        )
    except InputError as error:
        return f"max_drop cannot be checked, as {error}"
    scores = (
        f"on the same {result.rows:,} rows, the {result.measure} is {result.new:.3f}, against "
        f"{result.old:.3f} for the current version"
    )
    if result.old - result.new > settings.max_drop:
        return f"{scores}, a drop of more than max_drop ({settings.max_drop:g})"
    logger.info("%s", scores)
    return None


def _under_floor(floor: float, draft: Version) -> str | None:
    if draft.aspect.training.picked:
        return "min_roc_area cannot be checked, as answers to `bsse suggest` are no fair sample"
    if not draft.aspect.pair_metrics or not draft.aspect.pair_metrics.held_out:
        return "min_roc_area cannot be checked, as the examples are too few to hold any out"
    if (reached := draft.aspect.pair_metrics.roc_area) < floor:
        return f"the held-out ROC area is {reached:.4f}, under min_roc_area ({floor})"
    return None
