"""The verdict and the main facts of an index, for the report, `bsse info` and Prefect."""

import re
from dataclasses import dataclass
from typing import Literal

from bsse.model.records import Assessment, Recipe, Training
from bsse.storage.manifest import Manifest

_NEAR_CHANCE = 0.6
_DEPENDABLE = 0.75
_NEAR_PERFECT = 0.999
_CLEAR_GAIN = 0.1


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "fair", "poor"]
    headline: str
    evidence: str


def verdict(assessment: Assessment) -> Verdict:
    """The code against the better of plain and standardised L1, so that it never flatters."""
    area, n_pairs = assessment.roc_area, assessment.similar_pairs + assessment.dissimilar_pairs
    plain = max(assessment.l1_roc_area, assessment.standardised_l1_roc_area)
    gain = (area - plain) / (1 - plain) if plain < 1 else 0
    rival = "L1" if plain == assessment.l1_roc_area else "L1 on standardised features"
    evidence = (
        f"On {n_pairs:,} {'held-out' if assessment.held_out else 'training'} pairs, the code puts "
        f"a similar pair nearer than a dissimilar one {percent(area)} of the time. "
        f"Plain distance ({rival}) does so {percent(plain)} of the time."
    )
    if not assessment.held_out:
        return Verdict("fair", "Too few examples to tell how good this code is", evidence)
    if area < _DEPENDABLE:
        evidence += " Noisy labels or targets cap this figure; better features would raise it."
    if area < _NEAR_CHANCE:
        return Verdict("poor", "This code is little better than guessing", evidence)
    if min(area, plain) >= _NEAR_PERFECT:
        return Verdict(
            "good", "This code and plain distance are both almost always right", evidence
        )
    if gain <= 0:
        return Verdict("poor", "This code is no better than plain distance", evidence)
    if gain < _CLEAR_GAIN:
        return Verdict("fair", "This code is only a little better than plain distance", evidence)
    fewer = "over 99%" if gain > 0.99 else f"{gain:.0%}"
    headline = f"This code misorders {fewer} fewer pairs than plain distance"
    if area < _DEPENDABLE:
        return Verdict("fair", f"{headline}, but still many", evidence)
    return Verdict("good", headline, evidence)


def facts(manifest: Manifest, training: Training, assessment: Assessment) -> list[tuple[str, str]]:
    tables, n_features = manifest.tables, len(manifest.feature_names)
    group = manifest.settings.get("group")
    grouped = f"; held out by {group}" if group else ""
    return [
        ("Rows", f"{manifest.rows:,}, with {counted(n_features, 'feature')}"),
        ("Similar means", _similarity(manifest, training) + grouped),
        ("Code", f"{counted(manifest.bits, 'bit')}; {recipe_name(training.recipe)}"),
        (
            "ROC area",
            f"{assessment.roc_area:.4f} (L1 {assessment.l1_roc_area:.4f}, "
            f"standardised L1 {assessment.standardised_l1_roc_area:.4f})",
        ),
        *_prediction(training, assessment),
        ("Radius", f"{assessment.calibration.radius:.4g}"),
        (
            "Bucket tables",
            f"{tables.tables:,} with {tables.key_bits}-bit keys, "
            f"in {counted(tables.shards, 'shard')}",
        ),
        (
            "Recall at 10",
            f"{percent(tables.recall)} from buckets, touching {percent(tables.touched)} of rows",
        ),
        ("Version", f"{manifest.version}, made {manifest.created[:16].replace('T', ' ')} UTC"),
    ]


def all_warnings(manifest: Manifest, training: Training, assessment: Assessment) -> list[str]:
    return list(dict.fromkeys([*assessment.warnings, *training.warnings, *manifest.warnings]))


def summary(
    manifest: Manifest, training: Training, assessment: Assessment
) -> list[tuple[str, str]]:
    """(name, value) lines: the verdict, the facts, and one line for each warning."""
    found = verdict(assessment)
    return [
        ("Verdict", f"{found.headline}."),
        ("Evidence", found.evidence),
        *facts(manifest, training, assessment),
        *(("Warning", text) for text in all_warnings(manifest, training, assessment)),
    ]


def as_text(lines: list[tuple[str, str]]) -> str:
    """Aligned plain text, in which control characters are only shown."""
    width = max(len(name) for name, _ in lines)
    return "\n".join(f"{name:<{width}}  {inert(value)}" for name, value in lines)


def as_markdown(lines: list[tuple[str, str]]) -> str:
    """A Markdown table, in which users' text cannot become a link, an image or HTML."""
    rows = [f"| **{name}** | {_escaped(value)} |" for name, value in lines]
    return "\n".join(["| | |", "|---|---|", *rows])


def inert(text: str) -> str:
    """`text` with its control characters spelt out, so that a terminal only shows them."""
    return "".join(c if c.isprintable() or c == "\u200d" else ascii(c)[1:-1] for c in text)


def percent(share: float) -> str:
    """Enough digits that a small share is not 0%, nor a large one 100%."""
    if 0 < share < 0.01:
        return f"{float(f'{share:.2g}') * 100:.6f}".rstrip("0").rstrip(".") + "%"
    return f"{min(share, 0.9999):.2%}" if 0.999 < share < 1 else f"{share:.1%}"


def counted(n: int, thing: str) -> str:
    return f"{n:,} {thing}{'s' * (n != 1)}"


def recipe_name(recipe: Recipe) -> str:
    return f"{recipe.method}, {recipe.projection} projections, {recipe.scaling} scaling"


def _prediction(training: Training, assessment: Assessment) -> list[tuple[str, str]]:
    if assessment.prediction is None:
        return []
    share = percent(max(assessment.prediction, 0))
    if training.kind == "label":
        return [("Predict", f"right for {share} of held-out rows")]
    return [("Predict", f"explains {share} of the held-out variance")]


def _similarity(manifest: Manifest, training: Training) -> str:
    if training.kind == "label":
        return f"the same {manifest.settings.get('label')}"
    if training.kind == "target":
        return f"near values of {', '.join(manifest.settings.get('target', ()))}"
    return "listed as a similar pair" + " (semi-supervised)" * training.semi_supervised


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!:@$]", lambda found: f"&#{ord(found[0])};", inert(text))
