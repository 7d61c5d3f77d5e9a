"""Each kind of part, from outside the package, through the whole product."""

import json
import os
import shutil
import subprocess
import sys
from importlib import import_module, invalidate_caches, reload

import pytest
import yaml

from routecert import Pipeline, Run
from routecert.acquire import PolicyOptions
from routecert.certify import load_run
from routecert.deploy import Answer, Bundle
from routecert.errors import InputError
from tests.conftest import CHECKOUT
from tests.pipeline.conftest import TRAINER, small_data
from tests.runs import SMALL, certificate_of, pipeline_of, refusal, reuse, routecert, succeed

# By example, the class that its bundle must import.
EXAMPLES = {
    "own_policy": "LearntValue",
    "own_certifier": None,
    "own_encoder": "Gated",
    "own_data_set": None,
    "own_vae": "BoundedVAE",
}


@pytest.fixture(scope="module", params=EXAMPLES)
def example(request, tmp_path_factory):
    settings = {} if request.param == "own_data_set" else {"data": small_data()}
    if request.param in ("own_certifier", "own_encoder"):  # planning over five sources would take far longer
        settings["policy"] = PolicyOptions("stop_on_confidence", confidence="direct", cutoff=0.9)
    main = import_module(f"examples.{request.param}").main
    return request.param, main(
        str(tmp_path_factory.mktemp(request.param) / "run"), trainer=TRAINER, **settings
    )


@pytest.mark.slow
def test_example_verifies_exports_and_serves_the_certified_answers(example, tmp_path):
    name, run = example
    assert run.verify() == []
    run.export(tmp_path / "bundle")
    if EXAMPLES[name]:
        with pytest.raises(InputError, match=f"import examples.{name}.{EXAMPLES[name]}.*allow_code"):
            Bundle.load(tmp_path / "bundle")
    bundle = Bundle.load(tmp_path / "bundle", allow_code=bool(EXAMPLES[name]))
    certificate, (cases,) = load_run(run.folder)
    cases = cases.of_role("evaluation")
    batch = next(iter(pipeline_of("--run_dir", run.folder.root).data.loader("evaluation")))
    answered = certificate.answers(cases)
    assert answered.mean() > 0.5
    for row in range(40):
        end = bundle.step({source: values[row].numpy() for source, values in batch["sources"].items()})
        assert end.pattern == cases.task.pattern_name(int(cases.terminal[row]))
        assert isinstance(end, Answer) == answered[row]


@pytest.mark.slow
def test_command_line_routes_an_examples_run_again_to_the_same_certificate(example, tmp_path):
    run = shutil.copytree(example[1].folder.root, tmp_path / "moved")
    shutil.rmtree(run / "routed")
    assert routecert("certify", "--run_dir", run) == 0
    assert certificate_of(run) == certificate_of(example[1].folder.root)
    if example[0] in ("own_policy", "own_certifier"):  # the parts that a report describes
        assert routecert("report", run, "--figures") == 0


def test_parts_come_by_class_path_and_the_run_resumes_and_compares(tmp_path, capsys):
    config = {
        "reference": {
            "encoders": {"xray": {"class_path": "examples.own_encoder.Gated", "init_args": {"width": 5}}}
        },
        "completion": {"class_path": "examples.own_vae.BoundedVAEModule", "init_args": {"limit": 2.5}},
        "policy": {"name": "examples.own_policy.LearntValue", "init_args": {"confidence": 0.7}},
        "certification": {"kind": "examples.own_certifier.Bonferroni", "init_args": {"cutoffs": [0.8, 0]}},
    }
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config))
    run = succeed(
        "fit", tmp_path / "run", *SMALL, f"--config={tmp_path / 'mine.yaml'}", "--trainer.max_epochs=2"
    )
    first = certificate_of(run)
    assert first["policy"]["settings"]["rule"]["confidence"] == 0.7
    assert {entry["cutoff"] for entry in first["patterns"]} <= {0.8, 0, None}
    assert "Bonferroni, a certifier from outside RouteCert" in first["guarantee"]["statement"]
    for model in run.glob("checkpoints/*/model.ckpt"):
        model.unlink()
    succeed("fit", run)
    assert capsys.readouterr().out.count("Resuming the") == 2
    assert certificate_of(run)["provenance"]["models"] == first["provenance"]["models"]
    assert "width was 5" in refusal(
        capsys,
        "fit",
        "--run_dir",
        run,
        "--reference.encoders",
        json.dumps(config["reference"]["encoders"]).replace("5", "6"),
    )
    succeed(
        "compare",
        run,
        "--budgets=[4]",
        "--policies=[greedy,examples.own_policy.LearntValue]",
        "--policy.hypotheticals=1",
        "--policy.completions=2",
        "--certify_each=true",
    )
    rows = json.loads((run / "compare/compare.json").read_text())["rows"]
    assert rows[-1]["policy"] == "examples.own_policy.LearntValue"
    assert 0 < rows[-1]["mean_cost"] <= 4
    assert (
        json.loads((run / rows[-1]["certificate"]).read_text())["policy"]["settings"]["rule"]["confidence"]
        == 0.7
    )
    assert routecert("resplits", "--run_dir", run, "--resplits=2", "--certifiers", "all") == 0
    assert "set it to {}" in refusal(capsys, "certify", "--run_dir", run, "--policy.name=greedy")
    succeed("certify", run, "--policy.name=greedy", "--policy.init_args={}")


SERVE = """
import sys
from routecert.cli import main
from routecert.deploy import Bundle
from routecert.errors import InputError
for bundle, allowed in (("bundle", False), ("bundle", True), ("stale", True)):
    try:
        print(Bundle.load(bundle, allow_code=allowed).step({}))
    except InputError as error:
        print(error)
    print("imported" if "mine" in sys.modules else "untouched", "own_certifier" in sys.modules)
main(["certify", "--run_dir=changed"])
"""


@pytest.mark.slow
def test_fresh_process_imports_only_what_it_is_allowed_and_refuses_changed_code(
    trained, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copy(CHECKOUT / "examples/own_certifier.py", tmp_path)
    for module, run, bundle in (("mine", "run", "bundle"), ("changing", "changed", "stale")):
        shutil.copy(CHECKOUT / "examples/own_policy.py", tmp_path / f"{module}.py")
        invalidate_caches()
        parts = f"--policy.name={module}.LearntValue", "--certification.kind=own_certifier.Bonferroni"
        Run(succeed("fit", tmp_path / run, *SMALL, *reuse(trained), *parts)).export(tmp_path / bundle)
    changing = tmp_path / "changing.py"
    changing.write_text(changing.read_text().replace("< self.confidence", "< 0"))

    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}:{CHECKOUT}"}
    printed = subprocess.check_output([sys.executable, "-c", SERVE], cwd=tmp_path, env=environment, text=True)
    refused, before, served, after, stale = printed.splitlines()[:5]
    assert refused.endswith("pass --allow_code.")
    assert served.startswith("Acquire(")
    assert (before, after) == ("untouched False", "imported False")
    assert "changing.LearntValue has changed since it was certified" in stale
    assert certificate_of(tmp_path / "changed")["evaluation"]["mean_cost"] == 0


def test_verify_names_a_certifier_that_it_cannot_import(trained, tmp_path, capsys):
    run = succeed(
        "fit", tmp_path, *SMALL, *reuse(trained), "--certification.kind=examples.own_certifier.Bonferroni"
    )
    path = run / "certificate.json"
    path.write_text(path.read_text().replace("examples.own_certifier", "gone"))
    assert "Cannot import gone.Bonferroni" in refusal(capsys, "verify", run)


def test_edit_during_a_process_is_never_mistaken_for_the_code_that_runs(reusing, tmp_path, monkeypatch):
    source = shutil.copy(CHECKOUT / "examples/own_policy.py", tmp_path / "edited.py")
    monkeypatch.syspath_prepend(tmp_path)
    module = import_module("edited")
    source.write_text(source.read_text().replace("< self.confidence", "< 0"))
    stale = Pipeline(policy=module.LearntValue(), run_dir=tmp_path / "run", **reusing).fit()
    assert stale.certificate.evaluation["mean_cost"] > 0
    with pytest.raises(InputError, match="restart Python"):
        stale.export(tmp_path / "bundle")
    fresh = Pipeline(policy=reload(module).LearntValue(), run_dir=tmp_path / "run", **reusing).fit()
    assert fresh.certificate.evaluation["mean_cost"] == 0
    fresh.export(tmp_path / "bundle")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size"),
    [("texts", ()), ("clips", ()), ("tolerance", ()), ("images", (600,)), ("cascade", (200,))],
)
def test_example_of_a_kind_of_source_answers_most_cases(name, size, tmp_path, request):
    if name == "cascade":
        request.getfixturevalue("hub")
    run = import_module(f"examples.{name}").main(str(tmp_path / "run"), *size)
    assert run.certificate.evaluation["answered_fraction"] > 0.6
