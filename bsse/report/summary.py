"""The verdict and the main facts of an index, for the report, `bsse info` and Prefect."""

import re
from dataclasses import asdict, replace
from itertools import combinations
from typing import Any, NamedTuple, Self

from bsse.errors import DamagedIndexError
from bsse.folder import Folder
from bsse.model.blocking import BlockingInfo
from bsse.model.distance_calibration import DistanceCalibration
from bsse.model.matching import MatcherInfo, RoundSummary
from bsse.model.metadata import PairMetrics, Recipe, Task, TaskMetrics, TrainingInfo
from bsse.report.verdict import (
    ACTIVE_LEARNING_VERDICT,
    FIGURES,
    Verdict,
    matcher_verdict,
    number,
    verdict,
    verdict_on_all,
    with_interval,
)
from bsse.schema.definition import SKETCH_NAME
from bsse.storage.entities import EntityState, StoredEntities
from bsse.storage.layout import RescoringLayout
from bsse.storage.manifest import Manifest
from bsse.storage.names import VERSIONS
from bsse.storage.versions import Version, current_name, version_names
from bsse.text.fields import Field
from bsse.words import counted, inert, percent

# Labelling may stop when either count, for each match, is under its limit. Lower limits would ask
# for more answers, and gain less with each.
_SETTLED_CHANGES = 0.02  # decisions that the last round changed
_SETTLED_DOUBTS = 0.01  # pairs that are still doubtful


class Findings(NamedTuple):
    """All that a version records about itself."""

    manifest: Manifest
    training: TrainingInfo
    pair_metrics: PairMetrics | None
    task_metrics: TaskMetrics | None = None
    calibration: DistanceCalibration | None = None
    matcher: MatcherInfo | None = None
    round: RoundSummary | None = None
    blocking: BlockingInfo | None = None
    entities: EntityState | None = None
    fields: tuple[Field, ...] = ()  # Those of records.
    aspects: tuple["Findings", ...] = ()  # Each one's own, if there are several.

    @classmethod
    def of(cls, version: Version) -> Self:
        return cls(
            version.manifest,
            version.aspect.training,
            version.aspect.pair_metrics,
            version.aspect.task_metrics,
            version.aspect.calibration,
            version.matching,
            version.round,
            version.blocking,
            stored.state if (stored := StoredEntities.of(version)) else None,
            version.schema.fields if version.schema.records else (),
            tuple(map(cls.of, version.aspects.values())) if version.manifest.mix else (),
        )

    @property
    def verdict(self) -> Verdict:
        """The build's verdict. After an append or a deletion, it says which build that was."""
        original = self._build_verdict
        origin = self.manifest.origin
        if origin is None:
            return original
        rows = f"on {counted(origin.rows, 'row')}, " if origin.rows else ""
        build = f"{origin.version}, {rows}{origin.created[:10]}"
        dated = f"This dates from the build ({build}); later rows were not measured."
        return replace(original, evidence=f"{original.evidence} {dated}")

    @property
    def task(self) -> Task | None:
        """What the examples were read as. None in format 1."""
        return self.training.task or (self.task_metrics.task if self.task_metrics else None)

    @property
    def _build_verdict(self) -> Verdict:
        if self.aspects:
            return verdict_on_all({one.manifest.aspect: one._build_verdict for one in self.aspects})
        if self.matcher:
            return matcher_verdict(self.matcher)
        if self.round:
            return ACTIVE_LEARNING_VERDICT
        return verdict(self.task_metrics, self.pair_metrics)

    @property
    def warnings(self) -> list[str]:
        named = [f"{w} ({one.manifest.aspect})" for one in self.aspects for w in one._of_learning]
        of_learning = named if self.aspects else self._of_learning
        return list(dict.fromkeys([*of_learning, *self.manifest.warnings]))

    @property
    def _of_learning(self) -> list[str]:
        return [*(self.pair_metrics.warnings if self.pair_metrics else ()), *self.training.warnings]


def facts(findings: Findings) -> list[tuple[str, str]]:
    """The (name, value) lines that describe an index and give its main figures."""
    manifest, training = findings.manifest, findings.training
    tables = manifest.tables
    group = manifest.settings.get("group")
    grouped = f"; held out by {group}" if group else ""
    return [
        *_size_lines(findings),
        ("Similar means", _similarity(manifest, training) + grouped),
        *([("Task", _task_line(training))] if training.task_reason else ()),
        ("Code", f"{counted(manifest.bits, 'bit')}; {recipe_name(training.recipe)}"),
        *_model_lines(training, tables.rescoring),
        *(_matcher_lines(findings.matcher) if findings.matcher else ()),
        *_column_lines(findings.fields),
        *(round_lines(findings.round) if findings.round else _measure_lines(findings)),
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
        *(_block_lines(findings.blocking, manifest.rows) if findings.blocking else ()),
        _version_line(manifest),
    ]


def changed_facts(findings: Findings) -> list[tuple[str, str]]:
    """The lines that an append, a deletion or `resolve` can change, as none of them learns."""
    warnings = (("Warning", text) for text in findings.manifest.warnings)
    return [*_size_lines(findings), _version_line(findings.manifest), *warnings]


def _size_lines(findings: Findings) -> list[tuple[str, str]]:
    manifest = findings.manifest
    return [
        ("Rows", f"{manifest.rows:,}, with {_features(manifest.feature_names)}"),
        *([("Entities", _entities_line(findings.entities))] if findings.entities else ()),
    ]


def _version_line(manifest: Manifest) -> tuple[str, str]:
    return "Version", f"{manifest.version}, made {manifest.created[:16].replace('T', ' ')} UTC"


def _entities_line(state: EntityState) -> str:
    waiting = f"; `bsse resolve` is due for {counted(state.stale, 'row')}" if state.stale else ""
    return f"{state.entities:,}{waiting}"


def summary(findings: Findings) -> list[tuple[str, str]]:
    """The (name, value) lines of each aspect's verdict and facts, and of each warning."""
    lines = []
    for one in findings.aspects or [findings]:
        lines += [("Aspect", one.manifest.aspect)] if one.manifest.aspect else []
        lines += [("Verdict", f"{one.verdict.headline}."), ("Evidence", one.verdict.evidence)]
        *own, version = facts(one)
        lines += own
    warnings = (("Warning", text) for text in findings.warnings)
    return [*lines, *mix_lines(findings), version, *warnings]


def mix_lines(findings: Findings) -> list[tuple[str, str]]:
    """The (name, value) lines on how the aspects go together. An only aspect has none."""
    if not (mix := findings.manifest.mix):
        return []
    names, count = [one.manifest.aspect for one in findings.aspects], mix.tables.cells.count
    correlations = (
        f"{names[one]} and {names[other]} {mix.correlations[one][other]:.2f}"
        for one, other in combinations(range(len(names)), 2)
    )
    fewest, most = (bound(tuned.probes for tuned in mix.tuned) for bound in (min, max))
    recall = f"at least {percent(min(tuned.recall for tuned in mix.tuned))} of the ten nearest"
    probed = f"probing {fewest:,} to {most:,} of {count:,} cells" if count > 1 else "by a full scan"
    return [("Correlation", "; ".join(correlations)), ("Mix recall", f"{recall} codes, {probed}")]


def scores(findings: Findings) -> dict[str, Any]:
    """The verdict and every figure, for programs. What was not measured is None."""
    measured = {"roc_area", "roc_area_interval", "l1_roc_area", "standardised_l1_roc_area"}
    assessed = dict.fromkeys(["radius", "prior", *sorted(measured)])
    if findings.pair_metrics:
        assessed |= findings.pair_metrics.calibration.model_dump(include={"radius", "prior"})
        assessed |= findings.pair_metrics.model_dump(mode="json", include=measured)
    calibration = (
        findings.calibration.among(findings.manifest.rows) if findings.calibration else None
    )
    return assessed | {
        "verdict": asdict(findings.verdict),
        "task": findings.task,
        "recipe": findings.training.recipe.model_dump(),
        "grade": findings.task_metrics.model_dump() if findings.task_metrics else None,
        "matcher": findings.matcher
        and findings.matcher.model_dump(exclude={"sightings", "comparisons"}),
        "placeholders": {f.name: list(f.placeholders) for f in findings.fields if f.placeholders},
        "round": findings.round and findings.round.model_dump(),
        "blocking": findings.blocking and findings.blocking.model_dump(mode="json"),
        "join_radius": calibration.radius if calibration else assessed["radius"],
        "join_prior": calibration.prior if calibration else assessed["prior"],
        "warnings": findings.warnings,
    }


def describe_versions(index: Folder) -> list[dict[str, Any]]:
    """Describe every version, damaged ones too: this is how one finds another to roll back to."""
    current = current_name(index)
    descriptions = []
    for name in version_names(index):
        folder = index / VERSIONS / name
        details = dict.fromkeys(("created", "command", "rows", "parent"))
        try:
            version = Version(folder, Manifest.read(folder))
            details |= version.manifest.model_dump(include=set(details))
            details["verdict"] = Findings.of(version).verdict.headline
        except DamagedIndexError as error:
            details["verdict"] = str(error)
        descriptions.append({"version": name, "current": name == current} | details)
    return descriptions


def comparison(figures: dict[str, Any]) -> list[tuple[str, str]]:
    """The (name, value) lines of the figures that `evaluate` returns."""
    lines = [("Test rows", f"{figures['queries']:,}, against {figures['rows']:,} of the index")]
    titles = {name: title for name, (title, _) in FIGURES.items()} | {"roc_area": "ROC area"}
    for name, value in figures.items():
        if name in titles and value is not None:
            plain = figures[f"plain_{name}"]
            beside = "" if plain is None else f"; {figures['plain_distance']} {number(name, plain)}"
            if (rescored := figures.get(f"rescored_{name}")) is not None:
                beside = f"; rescored {number(name, rescored)}{beside}"
            lines.append((titles[name], number(name, value) + beside))
    return lines


def as_text(lines: list[tuple[str, str]]) -> str:
    """Lay lines out as aligned plain text. Control characters are shown, and do nothing."""
    width = max(len(name) for name, _ in lines)
    return "\n".join(f"{name:<{width}}  {inert(value)}" for name, value in lines)


def as_markdown(lines: list[tuple[str, str]]) -> str:
    """Lay lines out as a Markdown table, in which users' text cannot become a link or HTML."""
    rows = [f"| **{name}** | {_escaped(value)} |" for name, value in lines]
    return "\n".join(["| | |", "|---|---|", *rows])


def recipe_name(recipe: Recipe) -> str:
    return f"{recipe.method}, {recipe.projection} projections, {recipe.scaling} scaling"


def can_stop(progress: RoundSummary) -> bool:
    """Whether another round of answers would gain little. It takes one round to tell."""
    if progress.changed is None or not progress.matches:
        return False
    share = progress.changed / progress.matches
    return share < _SETTLED_CHANGES or progress.doubtful < _SETTLED_DOUBTS * progress.matches


def round_lines(progress: RoundSummary) -> list[tuple[str, str]]:
    """The (name, value) lines on how far active learning has come, and whether to go on."""
    state = (
        f"after {counted(progress.answers, 'answer')}, about {counted(progress.matches, 'pair')} "
        f"matching and {progress.doubtful:,} doubtful"
    )
    lines = [("Round", state)]
    if progress.changed is not None:
        advice = "you can stop" if can_stop(progress) else "another round may help"
        changed = f"about {counted(progress.changed, 'decision')} since the version before"
        lines.append(("Changed", f"{changed}; {advice}"))
    for dispute in progress.disputes:
        said = "yes" if dispute.probability < 0.5 else "no"
        pair = inert(f"{dispute.left} and {dispute.right}")
        probability = percent(dispute.probability)
        lines.append(("Disputed", f"{said} for {pair}, which match at {probability}"))
    return lines


def _measure_lines(findings: Findings) -> list[tuple[str, str]]:
    if findings.task_metrics:
        lines = _task_lines(findings.task_metrics)
    else:
        lines = _prediction_lines(findings.training, findings.pair_metrics)
    if findings.pair_metrics:
        lines += _pair_lines(findings.pair_metrics)
    if findings.calibration:
        lines += _join_lines(findings.calibration.among(findings.manifest.rows))
    return lines


def _features(names: list[str]) -> str:
    n_others = len(names) - names.count(SKETCH_NAME)
    if SKETCH_NAME not in names:
        return counted(n_others, "feature")
    return f"text and {counted(n_others, 'other feature')}" if n_others else "text"


def _model_lines(
    training: TrainingInfo, rescoring: RescoringLayout | None
) -> list[tuple[str, str]]:
    lines = []
    if len(training.column_weights) > 1:
        shares = (f"{name} {percent(share)}" for name, share in training.column_weights.items())
        lines.append(("Columns weigh", ", ".join(shares)))
    if rescoring:
        found = f"which hold {percent(rescoring.recall)} of the ten best"
        lines.append(("Rescoring", f"by {training.rescoring}, of {rescoring.depth:,} rows {found}"))
    return lines


def _matcher_lines(matcher: MatcherInfo) -> list[tuple[str, str]]:
    lines = [("Matcher", f"a pair matches from a probability of {matcher.threshold:g}")]
    if matcher.partners_proposed is not None:
        share = percent(matcher.partners_proposed)
        lines.append(("Candidates", f"hold a partner for {share} of the rows known to have one"))
    return lines


def _column_lines(fields: tuple[Field, ...]) -> list[tuple[str, str]]:
    lines = {
        "Read as": [f"{f.name}: {f.form}" for f in fields if f.form and f.form != f.name],
        "No evidence": [f"{text!r} in {f.name}" for f in fields for text in f.placeholders],
        "Rules": [f"{f.rule} {f.name}" for f in fields if f.rule],
    }
    return [(title, "; ".join(parts)) for title, parts in lines.items() if parts]


def _block_lines(blocking: BlockingInfo, n_rows: int) -> list[tuple[str, str]]:
    met = counted(round(blocking.touched * max(n_rows - 1, 0)), "other")
    cost = f"a row meets about {met}, or {100 * blocking.touched:.2g}% of rows"
    recall = "not measured, as too few matches are known"
    if blocking.recall is not None and blocking.recall_interval:
        low, high = map(percent, blocking.recall_interval)
        pairs = "true pairs"
        if blocking.learned_from == "matcher":
            pairs = "the matcher's matches, and less of the true pairs that it misses"
        recall = f"{percent(blocking.recall)} (95% interval {low} to {high}) of {pairs}"
    return [
        ("Blocks", f"{counted(len(blocking.rules), 'table')}; {cost}"),
        ("Block recall", recall),
    ]


def _task_lines(task_metrics: TaskMetrics) -> list[tuple[str, str]]:
    lines = []
    for name, estimate in task_metrics.figures.items():
        title, _ = FIGURES[name]
        baseline = f"{task_metrics.plain_distance} {number(name, estimate.plain)}"
        rescored = task_metrics.rescored.get(name)
        finer = f"rescored {with_interval(name, rescored)}; " if rescored else ""
        lines.append((title, f"{with_interval(name, estimate)}; {finer}{baseline}"))
    return lines


def _pair_lines(pair_metrics: PairMetrics) -> list[tuple[str, str]]:
    interval = pair_metrics.roc_area_interval
    spread = f"95% interval {interval[0]:.4f} to {interval[1]:.4f}; " if interval else ""
    l1, standardised = pair_metrics.l1_roc_area, pair_metrics.standardised_l1_roc_area
    plain = f"L1 {l1:.4f}, standardised L1 {standardised:.4f}"
    return [
        ("ROC area", f"{pair_metrics.roc_area:.4f} ({spread}{plain})"),
        ("Radius", f"{pair_metrics.calibration.radius:.4g}"),
    ]


def _join_lines(calibration: DistanceCalibration) -> list[tuple[str, str]]:
    precision, recall = calibration.expected(calibration.radius)
    expected = f"{percent(precision)} precision and {percent(recall)} recall"
    if calibration.partners_guessed:
        expected += ", as far as the examples show a row's partners"
    return [("Join radius", f"{calibration.radius:.4g}, for about {expected}")]


def _prediction_lines(
    training: TrainingInfo, pair_metrics: PairMetrics | None
) -> list[tuple[str, str]]:
    if pair_metrics is None or pair_metrics.prediction is None:
        return []
    share = percent(max(pair_metrics.prediction, 0))
    if training.kind == "label":
        return [("Predict", f"right for {share} of held-out rows")]
    return [("Predict", f"explains {share} of the held-out variance")]


def _task_line(training: TrainingInfo) -> str:
    return f"{training.task}, because {training.task_reason}"


def _similarity(manifest: Manifest, training: TrainingInfo) -> str:
    if training.kind == "label":
        return f"the same {manifest.settings.get('label')}"
    if training.kind == "target":
        return f"near values of {', '.join(manifest.settings.get('target', ()))}"
    if training.kind == "none":
        return "near by the plain distance"
    if training.semi_supervised:
        return "listed as a similar pair (semi-supervised)"
    return "listed as a similar pair"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!:@$]", lambda match: f"&#{ord(match[0])};", inert(text))
