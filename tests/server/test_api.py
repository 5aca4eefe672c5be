"""The routes of `bsse api`, and how the server follows an index of numbers."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import threading
import weakref
from collections import Counter
from unittest import mock

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pytest
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

import bsse
from benchmarks.s3_server import s3_server
from bsse.folder import Folder
from bsse.server import bodies, live_index, verbs
from bsse.server.precompile import compile_kernels
from tests.server.serving import in_process, server, stop
from tests.support import QUICK, products, run_bsse, wait_until

VAST = 2**53  # The ids of the first 200 rows are below this, and the others are not.
ROWS = products().set_column(0, "sku", [VAST - 200 + np.arange(400)])
QUERIES = products(3, first=400).drop_columns(["sku", "kind"]).to_pylist()
ONE = {"queries": QUERIES[:1]}
ERASED = VAST - 200


@pytest.fixture(scope="module")
def built(client, tmp_path_factory):
    """An index with two versions, of which the first is current, and their names."""
    folder = tmp_path_factory.mktemp("served") / "index"
    first = bsse.build(ROWS, folder, id="sku", label="kind", keep="x2", client=client, **QUICK)
    names = [first.info()["version"], bsse.delete(folder, [VAST + 199]).info()["version"]]
    publish(folder, names[0])
    return folder, names


@pytest.fixture
def copy(built, tmp_path):
    return shutil.copytree(built[0], tmp_path / "index")


@pytest.fixture(scope="module")
def http(built):
    return in_process(built[0])[0]


def publish(index, version):
    Folder.at(index).write("CURRENT", version.encode())


def answer(http, route, **body):
    response = http.post(route, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def as_javascript_reads(response):
    return json.loads(response.text, parse_int=lambda digits: int(float(digits)))


def exact(table):
    """The rows as the API must give them."""

    def cell(value):
        if isinstance(value, bytes):
            return value.hex()
        return str(value) if type(value) is int and value >= VAST else value

    return [{name: cell(value) for name, value in row.items()} for row in table.to_pylist()]


@pytest.mark.parametrize(
    ("verb", "options"),
    [
        ("search", {}),
        ("search", {"k": 3, "where": "kind <> 'a' AND x2 > 0", "show": ["kind", "x2"]}),
        ("search", {"k": 4, "rescore": True, "exact": True}),
        ("search", {"radius": 0.5}),
        ("match", {"k": 2, "threshold": 0.1}),
        ("predict", {"details": True}),
        ("encode", {}),
    ],
)
@pytest.mark.parametrize("queries", [QUERIES[:1], QUERIES])
def test_a_route_answers_as_python_does(built, http, verb, options, queries):
    expected = getattr(bsse.open_index(built[0]), verb)(queries, **options)
    given = answer(http, verb, queries=queries, **options)
    assert given["version"] == built[1][0]
    assert given["rows"] == exact(expected) != []


def test_pairs_may_be_rows_or_stored_ids(built, http):
    index, left, right = bsse.open_index(built[0]), [VAST - 1, VAST + 1], [VAST + 3, VAST - 3]
    judged = answer(http, "judge", left=QUERIES[:2], right=QUERIES[1:], prior=0.2)
    assert judged["rows"] == exact(index.judge(QUERIES[:2], QUERIES[1:], 0.2))
    assert judged["prior"] == 0.2
    judged = answer(http, "judge", left=[left[0], str(left[1])], right=right)
    assert judged["rows"] == exact(index.judge(pairs=pa.table({"left": left, "right": right})))
    for side, same in ((QUERIES[0], QUERIES[:1]), (left[1], [str(left[1])])):
        expected = index.explain(side, right[0])
        for given in (side, same):
            explained = answer(http, "explain", left=given, right=right[0])
            assert explained["rows"] == exact(expected)
        assert explained["distance"] == float(expected.schema.metadata[b"distance"])
    assert http.get("info").json() == json.loads(json.dumps(index.info()))


def test_rows_may_be_lists_of_numbers_or_have_other_names(http):
    expected = answer(http, "search", queries=QUERIES)
    assert answer(http, "search", queries=[[*row.values()] for row in QUERIES]) == expected
    renamed = [{name.replace("x0", "first"): v for name, v in row.items()} for row in QUERIES]
    assert answer(http, "search", queries=renamed, map={"x0": "first"}) == expected
    mixed = [QUERIES[0] | {"x0": str(QUERIES[0]["x0"])}, *QUERIES[1:]]
    assert answer(http, "search", queries=mixed) == expected


def test_vast_ids_survive_javascript_there_and_back(http):
    rows = as_javascript_reads(http.post("search", json=ONE | {"k": 400}))["rows"]
    ids = [row["id"] for row in rows]
    assert sorted(map(int, ids)) == ROWS["sku"].to_pylist()
    assert Counter(map(type, ids)) == {int: 200, str: 200}
    rows = as_javascript_reads(http.post("search", json={"ids": ids, "k": 1}))["rows"]
    assert [row["query_id"] for row in rows] == ids
    queries = [row | {"sku": id} for row, id in zip(QUERIES, (7, str(VAST + 1)), strict=False)]
    rows = as_javascript_reads(http.post("predict", json={"queries": queries}))["rows"]
    assert [row["query_id"] for row in rows] == [7, str(VAST + 1)]


def test_a_request_cannot_name_a_file(built, http, tmp_path):
    path = str(tmp_path / "rows.csv")
    pyarrow.csv.write_csv(ROWS[:1], path)
    index = bsse.open_index(built[0])
    assert len(index.search(path)) == len(index.search(ids=path)) == 10  # Python would read it.
    for given in (path, [path], [[path]]):
        for verb in ("search", "match", "predict", "encode"):
            assert http.post(verb, json={"queries": given}).status_code == 422
        for verb in ("judge", "explain"):
            assert http.post(verb, json={"left": given, "right": given}).status_code == 422
        for key in ("id", "ids"):
            assert http.post("search", json={key: given}).status_code == 422
    assert "unknown key" in http.post("judge", json={"pairs": path}).text


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("search", {}, "exactly one of"),
        ("search", ONE | {"rescor": True}, "did you mean rescore"),
        ("search", ONE | {"k": bodies.MAX_K + 1}, "k: "),
        ("search", ONE | {"k": 3, "radius": 1}, "not both"),
        ("search", ONE | {"where": "colour = 1"}, "colour"),
        ("search", ONE | {"by": {"kind": 2}}, "no aspect"),
        ("search", {"queries": []}, "1 to 10,000 rows"),
        ("search", {"queries": [{}]}, "no columns"),
        ("search", {"queries": [{"x0": 1}]}, "x1"),
        ("search", {"queries": [QUERIES[0] | {"x0": "many"}]}, "x0"),
        ("search", {"queries": [QUERIES[0] | {"x0": 10**400}]}, "too large"),
        ("search", {"queries": [QUERIES[0] | {"x0": {"a": 1}}]}, "nested"),
        ("search", {"queries": [QUERIES[0] | {"x0": [1]}, QUERIES[1]]}, "mixes lists"),
        ("search", {"queries": [QUERIES[0], [1.0]]}, "every row as"),
        ("search", {"queries": [[1, 2], [1]]}, "differ in length"),
        ("search", {"queries": [[1, 2]]}, "Wrong width"),
        ("search", {"id": 5}, "no id '5'"),
        ("encode", {"queries": [[0] * 6] * (bodies.MAX_ROWS + 1)}, "1 to 10,000 rows"),
        ("match", {"queries": [[0] * 6] * 300, "k": 1000}, "200,000 results"),
        ("search", {"queries": [[0] * 6] * 600, "radius": 1e9}, "too many rows"),
        ("judge", {"left": QUERIES, "right": [ERASED]}, "on both"),
        ("judge", {"left": [ERASED] * 2, "right": [ERASED]}, "left has 2"),
        ("page/label", {"action": "show"}, "only reads"),
        ("page/review", {"action": "confirm", "id": ERASED}, "only reads"),
    ],
)
def test_bad_input_gets_422_and_its_cause(http, route, body, cause):
    response = http.post(route, json=body)
    assert response.status_code == 422 and cause in response.json()["detail"], response.text


def test_a_broken_or_vast_body_is_refused(http):
    assert "Invalid JSON" in http.post("search", content=b'{"queries": [').json()["detail"]
    vast = b" " * (bodies.MAX_BODY_BYTES + 1)
    for content in (vast, iter([vast])):  # The second does not state its length.
        response = http.post("search", content=content)
        assert response.status_code == 413 and "16,777,216 bytes" in response.json()["detail"]


def test_no_value_reaches_the_log(http, caplog, monkeypatch):
    value = "pri" + "vate"  # A traceback quotes this file's lines.
    with caplog.at_level("DEBUG", "bsse"):
        for _ in range(2):
            warned = answer(http, "search", queries=[QUERIES[0] | {"x0": None, "note": value}])
            assert "x0" in warned["warnings"][0]
        assert value in http.post("search", json={"queries": [QUERIES[0] | {"x0": value}]}).text
        assert not caplog.text
        monkeypatch.setattr(verbs, "as_queries", lambda rows: int(rows[0]["x0"]))
        assert http.post("search", json={"queries": [{"x0": value}]}).status_code == 500
    assert "ValueError" in caplog.text and "in _search" in caplog.text
    assert value not in caplog.text


def test_another_site_can_neither_read_nor_post(http):
    assert http.get("info", headers={"Host": "other.example:8000"}).status_code == 400
    for origin in ("http://other.example", "http://localhost:8001", "null"):
        assert http.post("search", json=ONE, headers={"Origin": origin}).status_code == 403
    ours = http.post("search", json=ONE, headers={"Origin": "http://localhost:8000"})
    assert ours.status_code == 200 and "access-control-allow-origin" not in ours.headers
    assert "frame-ancestors 'none'" in http.get("/").headers["content-security-policy"]
    assert http.get("static/..%2Fapp.py").status_code == 404


def test_a_token_guards_all_but_the_bare_page_and_the_health(built):
    http, _ = in_process(built[0], token="secret")
    for route in ("info", "metrics", "page/about"):
        for given in ("", "Bearer wrong", "Basic secret"):
            assert http.get(route, headers={"Authorization": given}).status_code == 401
        assert http.get(route, headers={"Authorization": "Bearer secret"}).status_code == 200
    assert http.post("search", json=ONE).status_code == 401
    assert {http.get(route).status_code for route in ("/", "static/page.js", "healthz")} == {200}
    assert http.get("openapi.json").json()["security"] == [{"token": []}]


def test_an_open_address_needs_a_token(built):
    environment = {name: v for name, v in os.environ.items() if name != "BSSE_API_TOKEN"}
    refused = run_bsse("api", built[0], "--host", "0.0.0.0", status=2, env=environment)
    assert "BSSE_API_TOKEN" in refused.stderr


def test_the_description_is_valid_and_has_every_route(http):
    description = http.get("openapi.json").json()
    validate(description)
    routes = {*verbs.VERBS, "info", "healthz", "metrics"}
    assert description["paths"].keys() == {f"/{route}" for route in routes}
    assert description["components"]["schemas"]["Search"]["properties"]["k"]["maximum"] == 1000


def samples(metrics):
    families = text_string_to_metric_families(metrics.text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_a_damaged_version_is_not_served_until_it_is_whole(built, copy, monkeypatch):
    monkeypatch.setattr(live_index, "_FIRST_RETRY_SECONDS", 0)
    (http, live), (old, new) = in_process(copy), built[1]
    assert http.get("healthz").json() == {"status": "warming", "version": old}
    live.load_current()
    (file,) = (copy / "versions" / new).glob("kept/*")
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    for name, problem in ((new, "truncated"), ("rubbish", "CURRENT")):
        publish(copy, name)
        live.drop_if_erased(), live.load_current()
        health = http.get("healthz").json()
        assert (health["status"], health["version"]) == ("degraded", old)
        assert problem in health["problem"]
        assert answer(http, "search", **ONE)["version"] == old
    assert samples(http.get("metrics"))["bsse_index_degraded",] == 1

    retired = weakref.ref(live.state.index.cells)
    file.write_bytes(whole)
    publish(copy, new)
    live.load_current(), live.load_current()
    assert http.get("healthz").json() == {"status": "ok", "version": new}
    assert retired() is None
    http.get("made-up"), http.get("static/made-up")
    counts = samples(http.get("metrics"))
    assert "made-up" not in str(counts)
    assert counts["bsse_index_rows", new] == 399
    assert counts["bsse_request_seconds_count", "/search", "200"] == 2


def test_an_erased_row_is_never_served_again(copy):
    servers = [in_process(copy) for _ in range(3)]
    (told, told_live), (untold, _), (broken, broken_live) = servers
    for live in (told_live, broken_live):
        live.load_current()
    everything = ONE | {"k": 400}
    assert ERASED in [row["id"] for row in answer(told, "search", **everything)["rows"]]
    bsse.delete(copy, [ERASED], erase=True)
    newest = bsse.delete(copy, [ERASED + 1]).info()["version"]  # This hides that it was an erasure.

    told_live.drop_if_erased()
    assert told.get("healthz").json() == {"status": "warming", "version": newest}
    for http in (told, untold):  # The second finds its files gone in the middle of a request.
        assert ERASED not in [row["id"] for row in answer(http, "search", **everything)["rows"]]

    (copy / "versions" / newest / "manifest.json").write_text("{")
    broken_live.drop_if_erased()
    assert broken.post("search", json=ONE).status_code == broken.get("healthz").status_code == 503


def test_refresh_moves_an_index_to_the_current_version(built, copy):
    index = bsse.open_index(copy)
    assert len(index.search(QUERIES[0], k=400)) == 400
    cells = index.cells
    assert index.refresh().cells is cells
    publish(copy, built[1][1])
    assert len(index.search(QUERIES[0], k=400)) == 400
    index.refresh()
    assert len(index) == len(index.search(QUERIES[0], k=400)) == 399


def swap_under_load(url, index, names, n_swaps):
    """Count the (status, version) of the answers that two clients get while `CURRENT` changes."""
    seen, ended = [], threading.Event()

    def ask(body):
        with httpx.Client(base_url=url, timeout=120) as http:
            while not ended.wait(0.02):
                try:
                    response = http.post("search", json=body)
                    seen.append((response.status_code, response.json().get("version")))
                except httpx.HTTPError as error:
                    seen.append((repr(error), None))

    def health():
        return httpx.get(f"{url}/healthz", timeout=120, verify=False).json()

    wait_until(lambda: health()["status"] == "ok")
    clients = [threading.Thread(target=ask, args=[body]) for body in (ONE, ONE | {"show": "x2"})]
    for thread in clients:
        thread.start()
    try:
        for swap in range(n_swaps):
            publish(index, name := names[(swap + 1) % 2])
            wait_until(lambda name=name: {version for _, version in seen[-4:]} == {name}, 120)
    finally:
        ended.set()
        for thread in clients:
            thread.join()
    return Counter(seen)


def test_swaps_fail_no_request_and_sigterm_lets_the_last_one_finish(built, copy):
    with server(copy) as (url, process):
        seen = swap_under_load(url, copy, built[1], 6)
        assert seen.keys() == {(200, name) for name in built[1]}

        def slowly():
            body = json.dumps(ONE).encode()
            yield body[:9]
            httpx.get(f"{url}/healthz")  # By its answer, the server has seen the first request.
            process.terminate()
            with pytest.raises(httpx.TransportError):
                wait_until(lambda: not httpx.get(f"{url}/healthz", verify=False), 60)
            yield body[9:]

        assert httpx.post(f"{url}/search", content=slowly(), timeout=120).status_code == 200
        assert process.wait(120) == 0


@pytest.fixture
def bucket(built):
    """The index on moto's S3 server."""
    with s3_server():
        folder = Folder.at("s3://bucket/index")
        for name in Folder.at(built[0]).files():
            folder.write(name, (built[0] / name).read_bytes())
        yield folder.url


def test_workers_share_memory_and_follow_an_index_on_s3(built, bucket):
    with server(bucket, "--workers", 2) as (url, process):
        seen = swap_under_load(url, bucket, built[1], 2)
        assert seen.keys() == {(200, name) for name in built[1]}
        counts = samples(httpx.get(f"{url}/metrics"))
        assert counts["bsse_request_seconds_count", "/search", "200"] >= seen.total() - 2

        parent = psutil.Process(process.pid)
        wait_until(lambda: len(parent.children()) == 2)
        for memory in (worker.memory_full_info() for worker in parent.children()):
            assert memory.uss < memory.rss / 2
        (killed := parent.children()[0]).kill()
        wait_until(lambda: len(set(parent.children()) - {killed}) == 2)
        workers = parent.children()
        assert "is replaced" in stop(process)
        assert not any(worker.is_running() for worker in workers)


@pytest.mark.slow
def test_compile_reaches_the_kernels_that_only_some_indexes_need(client, monkeypatch):
    """Those of a large index, of a rescored search, of each projection and scaling, and of text."""
    kernels = {
        "search.scan": "scan_cells",
        "search.mix_cells": "scan_listed_cells",
        "search.rescoring": "propose",
        "model.projections": "polynomial_values rectify",
        "model.scaling": "interpolate amplify",
        "text.topics": "add_token_rows",
    }
    spies = {}
    for place, names in kernels.items():
        module = importlib.import_module(f"bsse.{place}")
        for name in names.split():
            spies[name] = mock.Mock(wraps=getattr(module, name))
            monkeypatch.setattr(module, name, spies[name])
    compile_kernels(client)
    assert [name for name, spy in spies.items() if not spy.called] == []


def test_a_first_search_loads_no_compiler_and_no_library_that_it_does_not_use(built):
    bsse.open_index(built[0]).search(QUERIES[0])  # This compiles any kernel that is missing.
    code = f"import bsse, sys; bsse.open_index({str(built[0])!r}).search({QUERIES[0]})"
    command = [sys.executable, "-c", f"{code}; print(*sys.modules)"]
    imported = set(subprocess.check_output(command, text=True).split())
    assert "bsse.kernels.scan" in imported
    assert not imported & {"numba.np.arraymath", "scipy.linalg", "pandas", "dask", "psutil", "tqdm"}
