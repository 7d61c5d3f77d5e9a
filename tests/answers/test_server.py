import base64
import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import requests
from PIL import Image

import routecert as library
from benchmarks.open_worlds import houses, model_log, reviews
from routecert.datamodules import OwnData
from routecert.deploy import Bundle
from routecert.readers.frames import Frame
from tests.datamodules import tiny
from tests.deploy.tables import SOURCES, clinic
from tests.runs import PROGRAM, refusal, succeed

HOSTILE = "<img src=x onerror=alert(1)>"
TOKEN = "a token of many letters"


def hospital(n, seed=0, first=0):
    frame = clinic(n, seed, first=first)
    return frame.assign(
        ward=frame.ward.replace("south", HOSTILE), y=frame.y.map({1: "well", 2: f"ill{HOSTILE}"})
    )


NEW = hospital(400, 1, 5000)


@contextmanager
def serving(bundle, database, *flags, **environment):
    command = [*PROGRAM, "serve", bundle, "--port=0", "--database", database, *flags]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            url = process.stdout.readline().split()[1]
            yield SimpleNamespace(
                url=url,
                process=process,
                get=lambda path, **given: requests.get(url + path, timeout=60, **given),
                post=lambda path, **given: requests.post(url + path, timeout=60, **given),
            )
        finally:
            process.kill()


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    run = library.fit(hospital(3000), "y", SOURCES, unit="patient", max_mean_cost=3.5, run_dir=folder / "run")
    run.export(folder / "bundle")
    return folder


@pytest.fixture(scope="module")
def shared(table):
    with serving(table / "bundle", table / "shared.sqlite", "--max_megabytes=0.5") as server:
        yield server


@pytest.fixture
def server(table, tmp_path):
    with serving(table / "bundle", tmp_path / "own.sqlite") as own:
        yield own


def cases_of(frame):
    return json.loads(frame.to_json(orient="records", double_precision=15))


def assert_serves_as_predict(server, bundle, given, cases):
    """To 32 clients at once, which each send a few cases."""
    with ThreadPoolExecutor(32) as pool:
        parts = [cases[start : start + 3] for start in range(0, len(cases), 3)]
        replies = pool.map(lambda own: server.post("predict", json={"cases": own}).json()["verdicts"], parts)
        served = pd.DataFrame([verdict for reply in replies for verdict in reply])
    told = Bundle.load(bundle).predict(given).drop(columns="case_id").reset_index(drop=True)
    assert len(set(told.pattern) | set(told.prediction)) > 2
    plain = (
        own[told.columns].astype(object).where(own[told.columns].notna(), None) for own in (served, told)
    )
    pd.testing.assert_frame_equal(*plain, atol=1e-5)


@pytest.mark.parametrize("kind", ["table", "priced", "cascade", "reviewed"])
def test_it_gives_the_verdicts_of_predict(kind, request, tmp_path):
    new = {"priced": houses, "cascade": model_log, "reviewed": reviews}.get(kind, hospital)(192, seed=1)
    new.iloc[::7, -2] = None
    with serving(bundle := request.getfixturevalue(kind) / "bundle", tmp_path / "own.sqlite") as server:
        assert_serves_as_predict(server, bundle, new, cases_of(new))


def test_it_gives_the_verdicts_of_predict_for_ecgs(tmp_path):
    flags = (
        f"--data.data_dir={tiny.ptbxl(tmp_path)}",
        "--trainer.max_epochs=1",
        "--policy.name=buy_everything",
    )
    succeed(
        "fit",
        tmp_path / "run",
        "--config=ptbxl",
        *flags,
        "--policy.max_mean_cost=null",
        "--certification.miss_cap={MI: 1}",
    )
    library.Run(tmp_path / "run").export(tmp_path / "bundle")
    task, random = Bundle.load(tmp_path / "bundle").task, np.random.default_rng(0)
    leads = {
        lead: random.normal(0, 0.2, (96, 1000)).round(3)
        for source in task.sources
        for lead in source.format.channels
    }
    leads["I"][::3], leads["V2"][1::3] = 0, np.nan
    cases = [
        {lead: None if np.isnan(own[row, 0]) else own[row].tolist() for lead, own in leads.items()}
        for row in range(96)
    ]
    with serving(tmp_path / "bundle", tmp_path / "own.sqlite") as server:
        assert_serves_as_predict(server, tmp_path / "bundle", leads, cases)


def test_it_takes_a_files_content_and_never_its_path(tmp_path):
    labels = np.arange(300) % 2
    photos = np.random.default_rng(0).integers(100, size=(300, 4, 4)).astype(np.uint8) + 150 * labels[
        :, None, None
    ].astype(np.uint8)
    data = OwnData(sources=[{"name": "photo", "kind": "image"}])
    data.use_frame(Frame({"photo": photos, "label": labels}))
    library.Pipeline(data, run_dir=tmp_path / "run", trainer={"max_epochs": 3}, quiet=True).fit().export(
        tmp_path / "bundle"
    )
    Image.fromarray(photos[1]).save(path := tmp_path / "photo.png")
    with serving(tmp_path / "bundle", tmp_path / "own.sqlite") as server:
        sent = [
            f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}",
            photos[1].tolist(),
            [[{}]],
        ]
        told = server.post("predict", json={"cases": [{"photo": own} for own in sent]}).json()["verdicts"]
        assert [own["prediction"] for own in told] == [1, 1, None]
        for name in (str(path), path.as_uri(), f"{server.url}ping"):
            reply = server.post("predict", json={"cases": [{"photo": name}]})
            assert (reply.status_code, "no path or address is opened" in reply.text) == (422, True)


def test_a_case_goes_as_far_as_its_own_keys_allow(shared):
    desk = {"age": 50, "ward": "north", "quick": 0.9}
    cases = [
        {},
        desk,
        desk | {"lab_sugar": None, "lab_salt": None},
        desk | {"lab_sugar": 140, "lab_salt": "140"},
    ]
    told = shared.post("predict", json={"cases": cases}).json()["verdicts"]
    assert [(own["status"], own["acquire"]) for own in told] == [
        ("acquire", "desk"),
        ("acquire", "lab"),
        ("declined", ""),
        ("answered", ""),
    ]
    assert (
        shared.post("predict", json={"cases": cases[2:3], "pending": True}).json()["verdicts"][0]["acquire"]
        == "lab"
    )


def test_repeats_count_once_no_value_is_kept_and_an_alarm_shows(server, tmp_path):
    cases = cases_of(NEW.assign(case_id=NEW.patient, age=NEW.age.mask(NEW.index == 0, 4321.5)))
    for _ in range(2):
        told = server.post("predict", json={"cases": cases}).json()["verdicts"]
        server.post("predict", json={"cases": cases_of(NEW[:10].drop(columns="patient"))})
    assert sum(server.get("monitor").json()["cases"].values()) == 410
    assert "4321.5" in told[0]["reason"]
    assert not any(
        b"4321" in path.read_bytes() or b"north" in path.read_bytes() for path in tmp_path.glob("own.sqlite*")
    )
    assert (tmp_path / "own.sqlite").stat().st_mode & 0o077 == 0

    right = [{"case_id": row.patient, "label": row.y} for row in NEW[:300].itertuples()]
    assert [server.post("outcomes", json={"outcomes": right}).json()["new"] for _ in range(2)] == [300, 0]
    assert (server.get("health").json()["status"], "routecert_alarm 0.0" in server.get("metrics").text) == (
        "ok",
        True,
    )
    wrong = [{"case_id": row.patient, "label": "well"} for row in NEW[300:].itertuples()]
    for bad, status in (
        ({"case_id": "nobody", "label": "well"}, 422),
        (wrong[0] | {"label": "fine"}, 422),
        (wrong[0] | {"label": f"ill{HOSTILE}"}, 409),
    ):
        assert server.post("outcomes", json={"outcomes": [*wrong, bad]}).status_code == status
    assert server.get("monitor").json()["outcomes"] == 300
    server.post("outcomes", json={"outcomes": wrong})
    assert server.get("monitor").json()["alarm"]
    assert (server.get("health").status_code, "routecert_alarm 1.0" in server.get("metrics").text) == (
        503,
        True,
    )


def test_killed_under_load_it_has_lost_nothing_that_it_acknowledged(table, tmp_path):
    acknowledged = []

    def client(number):
        with suppress(requests.RequestException):
            for count in range(10**6):
                case = cases_of(NEW[count % 400 :][:1])[0] | {"case_id": (name := f"{number}-{count}")}
                server.post("predict", json={"cases": [case]}).raise_for_status()
                acknowledged.append((name, None))
                server.post(
                    "outcomes", json={"outcomes": [{"case_id": name, "label": case["y"]}]}
                ).raise_for_status()
                acknowledged.append((name, case["y"]))

    with serving(table / "bundle", tmp_path / "own.sqlite") as server, ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client, number) for number in range(8)]
        while len(acknowledged) < 200 and not any(own.done() for own in clients):
            time.sleep(0.01)
        server.process.kill()
    with (
        serving(table / "bundle", tmp_path / "own.sqlite") as server,
        closing(sqlite3.connect(tmp_path / "own.sqlite")) as db,
    ):
        assert (
            server.get("monitor").json()["outcomes"]
            >= sum(outcome is not None for _, outcome in acknowledged)
            > 90
        )
        kept = dict(db.execute("SELECT case_id, outcome FROM verdicts"))
    assert all(name in kept and outcome in (None, kept[name]) for name, outcome in acknowledged)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"rows": []}, "cases"),
        ({"cases": [3]}, "cases"),
        ({"cases": [{"age": 3}]}, "'ward'"),
        ({"cases": [{"age": "old", "ward": "north", "quick": 1}]}, "'age' is no number"),
        ({"cases": [{"age": [1, 2], "ward": "north", "quick": 1}]}, "age"),
        ({"cases": [{"age": 3, "ward": {}, "quick": 1}]}, "'ward'"),
        ({"cases": [{"case_id": [1]}]}, "case_id"),
        ({"cases": [{"\ud800": 1, "age": 10**400, "ward": "\ud800", "quick": 1}]}, "'age'"),
        ({"cases": [], "unavailable": ["blood"]}, "unavailable"),
        ({"cases": [{}] * 10_001}, "10000"),
    ],
)
def test_a_bad_body_is_refused_by_its_field(shared, body, named):
    reply = shared.post("predict", json=body)
    assert (reply.status_code, named in reply.text) == (422, True)


def test_a_large_body_is_refused_before_it_is_read(shared):
    with socket.create_connection(
        ("127.0.0.1", int(shared.url.split(":")[2][:-1])), timeout=30
    ) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 500001\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    chunks = iter([b" " * 100_000] * 5 + [b'{"cases": []}'])
    assert (
        shared.post("predict", data=chunks, headers={"content-type": "application/json"}).status_code == 413
    )


def test_with_no_token_it_serves_this_machine_alone(table, shared, capsys):
    assert "needs a token" in refusal(capsys, "serve", table / "bundle", "--host=0.0.0.0")
    assert shared.get("certificate", headers={"host": "elsewhere.example"}).status_code == 403
    assert (
        shared.post("predict", data='{"cases": []}', headers={"content-type": "text/plain"}).status_code
        == 415
    )
    assert shared.get("certificate").json()["guarantee"]["alpha"] == 0.1


def test_it_writes_into_no_file_of_anything_else(table, priced, shared, tmp_path, capsys):
    (tmp_path / "notes").write_text("mine")
    assert "Cannot use" in refusal(
        capsys, "serve", table / "bundle", "--port=0", "--database", tmp_path / "notes"
    )
    assert (tmp_path / "notes").read_text() == "mine"
    assert "another bundle" in refusal(
        capsys, "serve", priced / "bundle", "--port=0", "--database", table / "shared.sqlite"
    )


@pytest.mark.slow
def test_requests_from_the_schema_give_no_server_error(server, tmp_path):
    options = (
        "--checks=not_a_server_error --exclude-path=/health --max-examples=60 --seed=0 "
        "--phases=coverage,fuzzing"
    )
    subprocess.run(
        [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{server.url}openapi.json",
            *options.split(),
        ],
        check=True,
        cwd=tmp_path,
    )


@pytest.mark.slow
def test_the_page_walks_a_case_behind_a_token_and_text_stays_text(table, browser, tmp_path):
    from playwright.sync_api import expect

    with (
        serving(table / "bundle", tmp_path / "own.sqlite", ROUTECERT_TOKEN=TOKEN) as server,
        closing(browser.new_page()) as page,
    ):
        assert {
            server.get(path).status_code
            for path in ("plan", "certificate", "monitor", "metrics", "openapi.json")
        } == {401}
        events = []
        page.on("request", lambda request: request.url.startswith(server.url) or events.append(request.url))
        for kind in ("pageerror", "dialog"):
            page.on(kind, events.append)
        page.goto(server.url)
        page.get_by_label("token").fill(TOKEN)
        page.get_by_text("Sign in").click()
        page.get_by_label("age").fill("50")
        page.get_by_label("ward").select_option(HOSTILE)
        page.get_by_label("quick").fill("0.9")
        page.click("#ask")
        expect(page.locator("#headline")).to_have_text("Order lab")
        page.get_by_label("lab_sugar").fill("145")
        page.get_by_label("lab_salt").fill("140")
        page.click("#ask")
        expect(page.locator("#headline")).to_have_text(f"Answer: ill{HOSTILE}")
        expect(page.locator("#guarantee")).to_contain_text("at most 10% of the answers")
        expect(page.locator("#summary")).to_contain_text("1 answered, 0 declined")
        expect(page.locator("#rules")).to_contain_text("Order desk for everyone.")
        page.screenshot(path=tmp_path / "page.png", full_page=True)
        assert (page.locator("img").count(), events) == (0, [])
