"""The verdict and the main facts of an index, for the report, `bsse info` and Prefect."""

import re
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

from bsse.errors import DamagedIndexError
from bsse.folder import Folder
from bsse.model.distance_calibration import DistanceCalibration
from bsse.model.matching import MatcherInfo, RoundSummary
from bsse.model.records import PairMetrics, Recipe, TaskMetrics, TrainingInfo
from bsse.report.verdict import (
    FIGURES,
    PICKED_CODE,
    Verdict,
    matcher_verdict,
    number,
    verdict,
    with_interval,
)
from bsse.schema.definition import SKETCH_NAME
from bsse.storage.manifest import Manifest
from bsse.storage.versions import Version, current_name, version_names
from bsse.words import counted, inert, percent

_SETTLED = 0.02  # changed decisions for each match


class Findings(NamedTuple):
    """All that a version records about itself."""

    manifest: Manifest
    training: TrainingInfo
    assessment: PairMetrics | None
    grade: TaskMetrics | None = None
    chances: DistanceCalibration | None = None
    matching: MatcherInfo | None = None
    round: RoundSummary | None = None

    @classmethod
    def of(cls, version: Version) -> Self:
        return cls(*(getattr(version, name) for name in cls._fields))

    @property
    def verdict(self) -> Verdict:
        found, origin = self._of_the_build, self.manifest.origin
        if origin is None:
            return found
        rows = f"on {counted(origin.rows, 'row')}, " * bool(origin.rows)
        build = f"{origin.version}, {rows}{origin.created[:10]}"
        dated = f"This dates from the build ({build}); later rows were not measured."
        return replace(found, evidence=f"{found.evidence} {dated}")

    @property
    def _of_the_build(self) -> Verdict:
        if self.matching:
            return matcher_verdict(self.matching)
        if self.round:
            return PICKED_CODE
        return verdict(self.grade, self.assessment)

    @property
    def warnings(self) -> list[str]:
        of_code = self.assessment.warnings if self.assessment else []
        return list(dict.fromkeys([*of_code, *self.training.warnings, *self.manifest.warnings]))


def facts(found: Findings) -> list[tuple[str, str]]:
    manifest, training = found.manifest, found.training
    tables, n_features = manifest.tables, len(manifest.feature_names)
    features = counted(n_features, "feature")
    if n_text := manifest.feature_names.count(SKETCH_NAME):
        features = "text" + f" and {counted(n_features - n_text, 'other feature')}" * (
            n_features > n_text
        )
    group = manifest.settings.get("group")
    grouped = f"; held out by {group}" if group else ""
    return [
        ("Rows", f"{manifest.rows:,}, with {features}"),
        ("Similar means", _similarity(manifest, training) + grouped),
        ("Code", f"{counted(manifest.bits, 'bit')}; {recipe_name(training.recipe)}"),
        *(_matching(found.matching) if found.matching else ()),
        *(round_lines(found.round) if found.round else _measures(found)),
        (
            "Bucket tables",
            f"{tables.tables:,} with {tables.key_bits}-bit keys, "
            f"in {counted(tables.shards, 'shard')}",
        ),
        (
            "Bucket recall",
            f"{percent(tables.recall)} of the ten nearest codes, "
            f"touching {percent(tables.touched)} of rows",
        ),
        ("Version", f"{manifest.version}, made {manifest.created[:16].replace('T', ' ')} UTC"),
    ]


def summary(found: Findings) -> list[tuple[str, str]]:
    """(name, value) lines: the verdict, the facts, and one line for each warning."""
    return [
        ("Verdict", f"{found.verdict.headline}."),
        ("Evidence", found.verdict.evidence),
        *facts(found),
        *(("Warning", text) for text in found.warnings),
    ]


def scores(found: Findings) -> dict[str, Any]:
    """The verdict and every figure, for programs. What was not measured is None."""
    measured = {"roc_area", "roc_area_interval", "l1_roc_area", "standardised_l1_roc_area"}
    assessed = dict.fromkeys(["radius", "prior", *sorted(measured)])
    if found.assessment:
        assessed |= found.assessment.calibration.model_dump(include={"radius", "prior"})
        assessed |= found.assessment.model_dump(mode="json", include=measured)
    chances = found.chances.among(found.manifest.rows) if found.chances else None
    return assessed | {
        "verdict": asdict(found.verdict),
        "recipe": found.training.recipe.model_dump(),
        "grade": found.grade.model_dump() if found.grade else None,
        "matcher": found.matching and found.matching.model_dump(exclude={"sightings"}),
        "round": found.round and found.round.model_dump(),
        "join_radius": chances.radius if chances else assessed["radius"],
        "join_prior": chances.prior if chances else assessed["prior"],
        "warnings": found.warnings,
    }


def describe_versions(index: Folder) -> list[dict[str, Any]]:
    """A damaged version is listed too, since this is how one finds another to roll back to."""
    found, current = [], current_name(index)
    for name in version_names(index):
        folder, own = (
            index / "versions" / name,
            dict.fromkeys(("created", "command", "rows", "parent")),
        )
        try:
            version = Version(folder, Manifest.read(folder))
            own |= version.manifest.model_dump(include=set(own))
            own["verdict"] = Findings.of(version).verdict.headline
        except DamagedIndexError as error:
            own["verdict"] = str(error)
        found.append({"version": name, "current": name == current} | own)
    return found


def comparison(figures: dict[str, Any]) -> list[tuple[str, str]]:
    """(name, value) lines for what `evaluate` found."""
    lines = [("Test rows", f"{figures['queries']:,}, against {figures['rows']:,} of the index")]
    titles = {name: title for name, (title, _) in FIGURES.items()} | {"roc_area": "ROC area"}
    for name, value in figures.items():
        if name in titles and value is not None:
            plain = figures[f"plain_{name}"]
            beside = "" if plain is None else f"; {figures['plain_distance']} {number(name, plain)}"
            lines.append((titles[name], number(name, value) + beside))
    return lines


def as_text(lines: list[tuple[str, str]]) -> str:
    """Aligned plain text, in which control characters are only shown."""
    width = max(len(name) for name, _ in lines)
    return "\n".join(f"{name:<{width}}  {inert(value)}" for name, value in lines)


def as_markdown(lines: list[tuple[str, str]]) -> str:
    """A Markdown table, in which users' text cannot become a link, an image or HTML."""
    rows = [f"| **{name}** | {_escaped(value)} |" for name, value in lines]
    return "\n".join(["| | |", "|---|---|", *rows])


def recipe_name(recipe: Recipe) -> str:
    return f"{recipe.method}, {recipe.projection} projections, {recipe.scaling} scaling"


def round_lines(found: RoundSummary) -> list[tuple[str, str]]:
    state = (
        f"after {counted(found.answers, 'answer')}, about {counted(found.matches, 'pair')} "
        f"matching and {found.doubtful:,} doubtful"
    )
    lines = [("Round", state)]
    if found.changed is not None:
        share = found.changed / max(found.matches, 1)
        settled = share < _SETTLED or found.doubtful < _SETTLED / 2 * found.matches
        advice = "you can stop" if settled and found.matches else "another round may help"
        changed = f"about {counted(found.changed, 'decision')} since the version before"
        lines.append(("Changed", f"{changed}; {advice}"))
    for own in found.disputes:
        said = "yes" if own.probability < 0.5 else "no"
        pair = inert(f"{own.left} and {own.right}")
        lines.append(("Disputed", f"{said} for {pair}, which match at {percent(own.probability)}"))
    return lines


def _measures(found: Findings) -> list[tuple[str, str]]:
    return [
        *(_figures(found.grade) if found.grade else _prediction(found.training, found.assessment)),
        *(_judging(found.assessment) if found.assessment else ()),
        *(_joining(found.chances.among(found.manifest.rows)) if found.chances else ()),
    ]


def _matching(about: MatcherInfo) -> list[tuple[str, str]]:
    lines = [("Matcher", f"a pair matches from a probability of {about.threshold:g}")]
    if about.partners_proposed is not None:
        share = percent(about.partners_proposed)
        lines.append(
            (
                "Candidates",
                f"hold a partner for {share} of the rows known to have one",
            )
        )
    return lines


def _figures(grade: TaskMetrics) -> list[tuple[str, str]]:
    return [
        (
            FIGURES[name][0],
            f"{with_interval(name, own)}; {grade.plain_distance} {number(name, own.plain)}",
        )
        for name, own in grade.figures.items()
    ]


def _judging(assessment: PairMetrics) -> list[tuple[str, str]]:
    interval = assessment.roc_area_interval
    spread = f"95% interval {interval[0]:.4f} to {interval[1]:.4f}; " if interval else ""
    l1, standardised = assessment.l1_roc_area, assessment.standardised_l1_roc_area
    plain = f"L1 {l1:.4f}, standardised L1 {standardised:.4f}"
    return [
        ("ROC area", f"{assessment.roc_area:.4f} ({spread}{plain})"),
        ("Radius", f"{assessment.calibration.radius:.4g}"),
    ]


def _joining(chances: DistanceCalibration) -> list[tuple[str, str]]:
    precision, recall = chances.expected(chances.radius)
    expected = f"{percent(precision)} precision and {percent(recall)} recall"
    guessed = ", as far as the examples show a row's partners" * chances.partners_guessed
    return [("Join radius", f"{chances.radius:.4g}, for about {expected}{guessed}")]


def _prediction(training: TrainingInfo, assessment: PairMetrics | None) -> list[tuple[str, str]]:
    if assessment is None or assessment.prediction is None:
        return []
    share = percent(max(assessment.prediction, 0))
    if training.kind == "label":
        return [("Predict", f"right for {share} of held-out rows")]
    return [("Predict", f"explains {share} of the held-out variance")]


def _similarity(manifest: Manifest, training: TrainingInfo) -> str:
    if training.kind == "label":
        return f"the same {manifest.settings.get('label')}"
    if training.kind == "target":
        return f"near values of {', '.join(manifest.settings.get('target', ()))}"
    if training.kind == "none":
        return "near by the plain distance"
    return "listed as a similar pair" + " (semi-supervised)" * training.semi_supervised


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!:@$]", lambda found: f"&#{ord(found[0])};", inert(text))
