import math
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsse.model.metadata import Curve, Estimate
from bsse.report.charts import linear_axis, log_axis
from bsse.report.page import render_report
from bsse.report.summary import Findings, as_markdown, as_text, summary
from bsse.report.verdict import verdict
from bsse.words import percent


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_the_page_opens_with_the_verdict_and_has_every_part(records):
    text = Page(render_report(*records).partition("<body>")[2]).text
    parts = [
        "predicts 90.0% of labels, against 80.0% for cosine distance",
        "95% interval 87.0% to 93.0%",
        "ROC curve",
        "Radius 15.5",
        "Precision and recall by radius",
        "Quality against bits",
        "Which features matter",
        "What auto tried",
        "Recall against rows touched",
        "Bucket sizes",
        "Example neighbours",
        "Warnings",
        "Time by stage",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def test_the_page_fetches_nothing_and_users_text_stays_text(records):
    html = render_report(*records)
    page = Page(html)
    assert not page.tags & {"script", "img", "iframe", "object"}
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert "url(" not in html and "\x1b" not in html
    assert "<script>alert(1)</script>" in page.text and "a\"b'c" in page.text


def test_a_degenerate_build_still_gets_a_page(records):
    (manifest, training, pair_metrics, *_), examples = records
    flat = Curve(x=[0.5], y=[1])
    layout = manifest.tables.model_copy(update={"curve": [], "bucket_sizes": [], "touched": 0})
    curves = {"similar_distances": flat, "dissimilar_distances": flat}
    findings = Findings(
        manifest.model_copy(update={"tables": layout, "seconds": {"ingest": 0.0}, "warnings": []}),
        training.model_copy(update={"trials": [], "reason": ""}),
        pair_metrics.model_copy(update=curves | {"roc_area_by_bits": Curve(x=[1], y=[1])}),
    )
    html = render_report(findings, examples.slice(0, 0))
    assert "nothing to choose" in html and not re.search(r"\b(nan|inf)\b", html)


@pytest.mark.parametrize(
    ("change", "tone", "words"),
    [
        ({"roc_area": 0.87}, "poor", "no better"),  # ahead of L1, but behind standardised L1
        ({"roc_area": 0.885}, "fair", "a little better"),
        ({"roc_area": 0.7, "l1_roc_area": 0.5, "standardised_l1_roc_area": 0.6}, "fair", "many"),
        ({"roc_area": 0.55}, "poor", "guessing"),
        ({"roc_area": 1}, "good", "over 99%"),
        ({"roc_area": 1, "l1_roc_area": 1}, "good", "both"),
        ({"held_out": False}, "fair", "Too few examples"),
    ],
)
def test_without_a_grade_the_verdict_is_by_pairs(records, change, tone, words):
    result = verdict(None, records[0].pair_metrics.model_copy(update=change))
    assert result.tone == tone and words in result.headline


def figure(standing, value=0.9):
    return Estimate(value=value, low=0.9 * value, high=1.1 * value, plain=0.8, standing=standing)


@pytest.mark.parametrize(
    ("change", "tone", "words"),
    [
        ({"figures": {"accuracy": figure("level")}}, "fair", "about as cosine distance does"),
        ({"figures": {"accuracy": figure("level", 0.5)}}, "fair", "against 80.0% for cosine"),
        (
            {"figures": {"accuracy": figure("level"), "precision_at_10": figure("better")}},
            "good",
            "with a better precision at 10",
        ),
        (
            {
                "figures": {"recall_at_10": figure("better"), "recall_at_1": figure("worse")},
                "bits_to_match": 512,
            },
            "poor",
            "This code is worse than cosine distance. About 512 bits would close the gap",
        ),
        (
            {
                "task": "targets",
                "figures": {"mean_squared_error": figure("better", 0.5)},
                "linear_error": 0.1,
            },
            "fair",
            "error of 0.5, against 0.8 for cosine distance, but a linear fit does better",
        ),
    ],
)
def test_the_verdict_does_not_flatter(records, change, tone, words):
    result = verdict(records[0].task_metrics.model_copy(update=change), records[0].pair_metrics)
    assert result.tone == tone and words in result.headline


def test_the_short_forms_keep_users_text_inert(records):
    lines = summary(records[0])
    text, markdown = as_text(lines), as_markdown(lines)
    assert text.startswith("Verdict") and "0.9700 (L1 0.8000" in text and "\x1b" not in text
    assert not set("<[\x1b") & set(markdown)
    assert {line.count("|") for line in markdown.splitlines()} == {3}


def test_rounding_never_claims_all_or_nothing():
    assert [percent(x) for x in (0, 0.000012, 0.5, 0.999999, 1)] == [
        "0.0%",
        "0.0012%",
        "50.0%",
        "99.99%",
        "100.0%",
    ]


@given(st.floats(1e-6, 1e6), st.floats(1.001, 1e6))
def test_axes_cover_their_values_with_few_labels(low, ratio):
    for axis in linear_axis("", low, low * ratio), log_axis("", low, low * ratio, 10):
        assert axis.low <= low * 1.000001 + 1e-6 * axis.high and axis.high >= low * ratio * 0.99999
        assert 2 <= len(axis.ticks) <= 6
        assert all(math.isfinite(axis.place(tick)) for tick in axis.ticks)
