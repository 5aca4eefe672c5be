"""The web page in a real browser, and the sessions behind it, on an index of people."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import bsse
from benchmarks.people import people
from tests.server.serving import in_process, server, stop

MARKUP = '<img src=x onerror="document.title=1">'
TRUTH = people(400).to_pandas().set_index("id", drop=False)
ROWS = TRUTH.drop(columns="entity").reset_index(drop=True)
ROWS.loc[0, "street"] = MARKUP


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people") / "index"
    bsse.build(ROWS, folder, id="id", method="plain", bits=128, must_agree="postcode")
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (path := os.environ.get("BSSE_TEST_BROWSER") or shutil.which("chromium")):
        pytest.skip("no browser: install chromium, or set BSSE_TEST_BROWSER to one")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


class Tab:
    """A page that remembers its errors, and where it sent requests."""

    def __init__(self, browser, url, width=1200):
        self.page = browser.new_page(viewport={"width": width, "height": 800})
        self.errors, self.requested = [], []
        self.page.set_default_timeout(120_000)
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.on("request", lambda request: self.requested.append(request.url))
        self.page.goto(url)

    def press(self, key):
        self.page.keyboard.press(key)
        self.settle()

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()
        self.settle()

    def settle(self):
        self.page.wait_for_selector("[aria-busy=true]", state="detached")
        assert not self.page.inner_text("#problem") and not self.errors

    @property
    def pair(self):
        self.page.wait_for_selector(".pair")
        return self.page.locator(".pair thead th").all_text_contents()[1:]

    @property
    def cluster(self):
        """The ids of the members, and those of the outsiders."""
        self.page.wait_for_selector(".rows")
        groups = self.page.locator(".rows tbody").all()
        return [g.locator("tr:not(.chosen) th[scope=row]").all_text_contents() for g in groups]

    def answer_truly(self):
        left, right = self.pair
        self.press("y" if TRUTH.entity[left] == TRUTH.entity[right] else "n")

    def check_layout(self):
        """Nothing sticks out at the side, and a screen reader has a name for every control."""
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        tree = self.page.locator("body").aria_snapshot()
        assert not re.search(
            r"- (button|textbox|spinbutton|slider|link|progressbar)(:|$)", tree, re.M
        )


def saved(path):
    return pd.read_csv(path, dtype=str)[["left", "right", "similar"]].to_numpy().tolist()


def clusters(table):
    return dict(zip(table["id"].to_pylist(), table[1].to_pylist(), strict=True))


@pytest.mark.slow
def test_label_restart_rebuild_review_and_see_the_decisions(built, browser, tmp_path):
    index, answers = shutil.copytree(built, tmp_path / "index"), tmp_path / "answers.csv"
    with server(index, "--answers", answers) as (url, process):
        tab, other = Tab(browser, f"{url}/#label"), Tab(browser, f"{url}/#label", width=360)
        first = tab.pair
        assert other.pair == first and tab.page.locator("mark").count()
        other.check_layout()
        tab.press("?")
        assert saved(answers) == [[*first, "?"]] and tab.pair != first
        tab.press("u")
        assert saved(answers) == [] and tab.pair == first
        tab.press("?")
        other.answer_truly()  # This tab still shows the first pair, so its answer is about that.
        assert [line[:2] for line in saved(answers)] == [first] and saved(answers)[0][2] != "?"
        for _ in range(11):
            tab.answer_truly()
        log = stop(process)

    with server(index, "--answers", answers, port=url.rpartition(":")[2]) as (url, process):
        on_show = tab.pair
        tab.answer_truly()
        assert len(saved(answers)) == 13 and saved(answers)[-1][:2] == on_show
        expect(tab.page.get_by_label("Progress")).to_contain_text("13 answers")

        options = {"id": "id", "bits": 128, "must_agree": "postcode"}
        rebuilt = bsse.build(ROWS, index, pairs=answers, **options)
        version = rebuilt.info()["version"]
        while tab.page.request.get(f"{url}/healthz").json()["version"] != version:
            tab.page.wait_for_timeout(200)
        tab.page.get_by_role("link", name="Review").click()
        expect(tab.page.locator("header")).to_contain_text(version)

        while len(members := tab.cluster[0]) < 2:
            tab.press("j")
        tab.click(f"Take out {members[0]}")
        assert members[0] not in tab.cluster[0]
        confirmed, turned_away = tab.cluster
        tab.press("c")
        assert not set(tab.cluster[0]) & set(confirmed)
        while not (buttons := joinable(tab)):
            tab.press("j")
        ours, outsider = tab.cluster[0], buttons[0].rpartition(" ")[2]
        tab.click(buttons[0])
        assert {*ours, outsider} <= set(joined := tab.cluster[0])

        other.page.goto(f"{url}/#review")
        assert other.cluster[0]
        other.check_layout()
        log += stop(process)

    assert all(address.startswith(url) for address in tab.requested + other.requested)
    assert not any(name in log for name in ROWS.surname.dropna())
    before = clusters(rebuilt.dedupe())
    assert before[members[0]] == before[members[1]] and before[ours[0]] != before[outsider]
    after = clusters(bsse.resolve(index, pairs=answers).entities())
    assert after[members[0]] not in {after[id] for id in members[1:]}
    assert len({after[id] for id in confirmed}) == len({after[id] for id in joined}) == 1
    assert after[confirmed[0]] not in {after[id] for id in turned_away}


def joinable(tab):
    """The names of the buttons that join an outsider whom the rule on postcodes allows."""
    rows = tab.page.locator(".rows tbody").nth(1).locator("tr:has(button)").all()
    allowed = (
        row for row in rows if "%" in (chip := row.locator(".chip").inner_text()) and chip != "0%"
    )
    return [row.locator("button").get_attribute("aria-label") for row in allowed]


def test_search_report_and_curl_on_a_server_that_only_reads_and_has_a_token(built, browser):
    with server(built, env=os.environ | {"BSSE_API_TOKEN": "secret"}) as (url, _):
        tab = Tab(browser, url, width=360)
        page = tab.page
        page.get_by_label("Token").fill("secret")
        page.keyboard.press("Enter")
        for name, cell in ROWS.iloc[0].drop("id").dropna().items():
            page.get_by_label(name).fill(cell)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Why c0 is near").press("Enter")
        expect(page.locator(".why")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0 and "Search" in page.title()
        tab.check_layout()
        tab.click("Similar to c0")
        expect(page.locator(".chosen th")).to_have_text("c0")
        nearest = bsse.open_index(built).search(id="c0")["id"].to_pylist()
        assert tab.cluster == [nearest]

        page.get_by_role("link", name="Label").click()
        expect(page.locator("main")).to_contain_text("only reads")
        page.get_by_role("link", name="Report").click()
        expect(page.get_by_role("heading", level=1)).to_contain_text("unsupervised guess")
        tab.settle()

        readme = (Path(__file__).parents[2] / "README.md").read_text().replace("\\\n", "")
        command = re.search(r"^curl .*", readme, re.M)[0].replace("localhost:8000", url)
        arguments = [*shlex.split(command), "-H", "Authorization: Bearer secret"]
        assert "rows" in json.loads(subprocess.run(arguments, capture_output=True).stdout)


def test_match_takes_a_partial_record_and_tells_the_client_what_it_lacks(built):
    http, _ = in_process(built)
    record = ROWS.dropna().iloc[0].drop(["id", "email"]).to_dict()
    expected = bsse.open_index(built).match(record).to_pylist()
    for _ in range(2):
        answer = http.post("match", json={"queries": [record]}).json()
        assert answer["rows"] == expected != [] and "'email'" in " ".join(answer["warnings"])


def test_review_changes_its_mind_keeps_rules_and_keeps_what_others_saved(built, tmp_path):
    answers = tmp_path / "answers.csv"
    http, _ = in_process(built, answers)

    def review(action, status=200, **body):
        response = http.post("page/review", json={"action": action, **body})
        assert response.status_code == status, response.text
        return response.json()

    def members(id):
        return [row["id"] for row in review("show", id=id)["cluster"]["rows"]]

    start, deduped = review("show"), bsse.open_index(built).dedupe().to_pandas()
    assert start["queue"][0]["probability"] == deduped.probability.min()
    assert start["waiting"] == deduped.cluster.nunique()
    three = next(rows for rows in deduped.groupby("cluster").id.agg(list) if len(rows) == 3)
    assert members(three[0]) == three

    assert review("confirm", id=three[0], rows=three)["waiting"] == start["waiting"] - 1
    pd.read_csv(answers, dtype=str).assign(note="seen").to_csv(answers, sep=";", index=False)
    confirmed = [[three[0], other, "yes"] for other in three[1:]]
    review("take out", id=three[1])
    assert members(three[1]) == [three[1]]
    assert sorted(line[2] for line in saved(answers)) == ["no", "no", "yes"]
    review("join", id=three[1], rows=[three[0]])
    assert members(three[1]) == three and {line[2] for line in saved(answers)} == {"yes"}
    review("undo"), review("undo")
    assert sorted(saved(answers)) == sorted(confirmed)
    assert pd.read_csv(answers).note.tolist() == ["seen"] * 2

    left, right = ROWS.dropna().drop_duplicates("postcode").id[:2]
    assert "--must-agree" in review("join", 422, id=left, rows=[right])["detail"]
    late = http.post("page/label", json={"action": "no", "pair": three[1:]})
    assert late.status_code == 422 and "must be apart" in late.text
    assert len(saved(answers)) == 2


def test_review_overlooks_formats_and_label_says_why_it_has_no_question(tmp_path):
    rows = TRUTH[:150].reset_index(drop=True)
    one, other = next(own for own in rows.groupby("entity").indices.values() if len(own) == 2)
    rows["phone"] = [f"(020) 7946 {entity:04}" for entity in rows.entity]
    rows.loc[other, "phone"] = f"+44 20 7946-{rows.entity[other]:04}"
    bsse.build(rows, tmp_path / "index", id="id", label="entity", task="entities", bits=128)
    http, _ = in_process(tmp_path / "index", tmp_path / "answers.csv")
    shown = http.post("page/review", json={"action": "show", "id": rows.id[one]}).json()
    assert sum("phone" in row["overlooked"] for row in shown["cluster"]["rows"]) == 1
    asked = http.post("page/label", json={"action": "show"}).json()
    assert asked["pair"] is None and "both have a label in 'entity'" in asked["why_none"]
