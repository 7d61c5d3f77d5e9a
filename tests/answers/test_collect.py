import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
import yaml

import routecert as library
from benchmarks.open_worlds import model_log
from routecert.collect import Chat, Function, collect, load_models
from routecert.deploy import Bundle
from routecert.errors import InputError
from tests.runs import refusal, routecert

LOG = model_log(900)
REQUESTS = pd.DataFrame({"question": [f"=question {row}" for row in range(900)], "label": LOG.label})
KEY = "sk-a-key-that-must-stay-secret"


class Models:
    def __init__(self):
        self.calls, self.is_failing = [], lambda _: False

    def ask(self, name, request):
        row = LOG.loc[int(request["question"].split()[1])]
        if error := self.is_failing(row.name):
            raise error
        self.calls.append((name, row.name))
        return row[f"{name}_answer"], row[f"{name}_conf"], 0.001 if name == "large" else None

    def small(self, request):
        return self.ask("small", request)

    def large(self, request):
        return self.ask("large", request)

    def __call__(self, version=None):
        return {"small": Function(self.small, 0.0001), "large": Function(self.large, 0.001, version)}


def test_it_keeps_to_the_limit_with_a_random_sample_and_goes_on_without_paying_twice(tmp_path):
    models = Models()
    part = collect(REQUESTS, models(), tmp_path / "log.csv", max_spend=0.11, workers=3)
    assert (part.n_rows, part.spent) == (100, 0.11)
    assert 300 < pd.read_csv(tmp_path / "log.csv").question.str.split().str[1].astype(int).mean() < 600
    models.is_failing = lambda _: len(models.calls) >= 500 and KeyboardInterrupt()
    with pytest.raises(InputError, match="keep failing"):
        collect(REQUESTS, models(), tmp_path / "log.csv")
    with (tmp_path / "log.csv.journal").open("a") as journal:
        journal.write('["cut sho')
    models.is_failing = lambda _: False
    whole = collect(REQUESTS[::-1], models(), tmp_path / "log.csv")
    assert (whole.n_rows, whole.spent, len(models.calls), len(set(models.calls))) == (900, 0.99, 1800, 1800)
    assert (tmp_path / "log.csv").read_text().splitlines()[1].startswith("'=question 899,")

    run = library.fit(
        pd.read_csv(tmp_path / "log.csv"),
        "label",
        whole.sources,
        max_mean_cost=0.0006,
        run_dir=tmp_path / "run",
    )
    run.export(tmp_path / "bundle")
    bundle, request = Bundle.load(tmp_path / "bundle"), {"question": "question 3"}
    assert bundle.answer(request, models()).prediction == LOG.label[3]
    models.calls.clear()
    with pytest.raises(InputError, match=r"'large' is .*another prompt.*, and not"):
        bundle.answer(request, models("another prompt"))
    assert models.calls == []
    collect(REQUESTS[:5], models("another prompt"), tmp_path / "other.csv")
    with pytest.raises(InputError, match="another prompt"):
        bundle.predict(pd.read_csv(tmp_path / "other.csv"))


def test_a_failed_call_is_tried_again_and_never_dropped(tmp_path):
    models = Models()
    models.is_failing = lambda row: row == 7 and TimeoutError("too slow")
    with pytest.raises(InputError, match=r"2 calls failed.*too slow.*--keep_failures"):
        collect(REQUESTS[:20], models(), tmp_path / "log.csv")
    assert not (tmp_path / "log.csv").exists()
    assert collect(REQUESTS[:20], models(), tmp_path / "log.csv", keep_failures=True).n_rows == 20
    assert pd.read_csv(tmp_path / "log.csv").large_answer.isna().tolist() == [row == 7 for row in range(20)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"api_key": KEY}, "holds the key of own"),
        ({"api_key_env": "NO_SUCH_VARIABLE"}, "not in the environment"),
        ({"prompt": "{questoin}"}, "names {questoin}"),
        ({"input_price": -1}, "input_price"),
        ({"temperature": 1}, "temperature"),
        ({}, "exists and is no log"),
    ],
)
def test_a_mistake_is_refused_before_any_call(change, cause, tmp_path, capsys):
    model = {
        "model": "m",
        "base_url": "http://127.0.0.1:9/v1",
        "prompt": "{question}",
        "input_price": 1,
        "output_price": 1,
    }
    (tmp_path / "models.yaml").write_text(yaml.safe_dump({"own": model | change}))
    REQUESTS[:3].to_csv(tmp_path / "requests.csv", index=False)
    out = tmp_path / ("log.csv" if change else "requests.csv")
    line = refusal(
        capsys, "collect", tmp_path / "requests.csv", "--models", tmp_path / "models.yaml", "--out", out
    )
    assert cause in line
    assert KEY not in line


def test_it_retries_a_rate_limit_and_sends_openais_key_to_no_other_endpoint(monkeypatch):
    """No real server can be made to refuse on cue."""
    keys = []

    class Limited(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            keys.append(self.headers["authorization"])
            self.send_response(429 if len(keys) < 3 else 200)
            self.send_header("retry-after-ms", "5")
            self.send_header("content-type", "application/json")
            self.end_headers()
            usage = {"prompt_tokens": 10, "completion_tokens": 2}
            self.wfile.write(
                json.dumps({"choices": [{"message": {"content": "It is B."}}], "usage": usage}).encode()
            )

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Limited) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        reply = Chat("m", "{question}", 1, 5, url, extract=r"\b([A-D])\.", logprobs=False)(
            {"question": "{which}"}
        )
        server.shutdown()
    assert (reply.answer, reply.confidence, reply.cost, len(keys)) == ("B", None, 20e-6, 3)
    assert KEY not in str(keys)


@pytest.mark.slow
def test_from_a_real_server_to_live_answers(hub, tmp_path, monkeypatch, capsys):
    from tests.answers.llama import llama_server

    if not (program := shutil.which("llama-server")):
        pytest.skip("llama-server is not installed")
    nouns = """cat dog horse tree boat chair table bird fish house car train book door window river bridge
    cloud star planet flower garden kitchen bottle cup plate knife spoon shoe hat coat bed lamp clock phone
    camera piano guitar drum ball wheel road city village farm forest desert lake beach mountain valley cow
    pig goat sheep lion tiger bear wolf rabbit mouse snake frog bee spider doctor teacher king queen pen"""
    pd.DataFrame({"noun": nouns.split(), "label": nouns.split()}).to_csv(
        tmp_path / "requests.csv", index=False
    )
    with llama_server(program, tmp_path, KEY) as url:
        model = {
            "model": "smol",
            "base_url": url,
            "api_key_env": "OWN_KEY",
            "input_price": 0.1,
            "output_price": 0.4,
        }
        model |= {"prompt": "What is a {noun}?", "max_tokens": 2, "extract": r"A (\w+)"}
        (tmp_path / "models.yaml").write_text(yaml.safe_dump({"smol": model}))
        command = (
            "collect",
            tmp_path / "requests.csv",
            "--models",
            tmp_path / "models.yaml",
            "--out",
            tmp_path / "log.csv",
        )
        monkeypatch.setenv("OWN_KEY", "a wrong key")
        assert "AuthenticationError" in refusal(capsys, *command)
        monkeypatch.setenv("OWN_KEY", KEY)
        assert routecert(*command) == 0
        log = pd.read_csv(tmp_path / "log.csv")
        assert (log.smol_answer == log.label).mean() > 0.5
        assert log.smol_conf.between(0.1, 1, "neither").all()
        assert log.smol_cost.between(30 * 0.1e-6, 60 * 0.1e-6 + 2 * 0.4e-6).all()
        sources = yaml.safe_load(capsys.readouterr().out.partition("config:")[2])
        options = {
            "alpha": 0.45,
            "independent_rows": True,
            "missing": "unavailable",
            "run_dir": tmp_path / "run",
        }
        library.fit(log, "label", sources, **options).export(tmp_path / "bundle")
        end = Bundle.load(tmp_path / "bundle").answer(
            {"noun": "horse"}, load_models(tmp_path / "models.yaml")
        )
    assert (end.prediction, end.answered_by, end.cost) == ("horse", "smol", log.smol_cost[2])
    stored = [path.read_bytes() for path in (*tmp_path.glob("log*"), *tmp_path.glob("bundle/*"))]
    assert not any(secret.encode() in content for content in stored for secret in (KEY, url))
    assert b"What is a {noun}?" in (tmp_path / "bundle/certificate.json").read_bytes()
