import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from routecert.certify import load_run
from routecert.deploy import Acquire, Answer, Bundle, Decline, Signal
from routecert.deploy.manifest import write_manifest
from routecert.errors import InputError
from routecert.run_folder import RunFolder
from tests.deploy.conftest import exported
from tests.runs import pipeline_of, refusal, succeed


def evaluation_sources(run_dir):
    data = pipeline_of(f"--run_dir={run_dir}").data
    return [
        {name: values[row].numpy() for name, values in batch["sources"].items()}
        for batch in data.loader("evaluation")
        for row in range(len(batch["case_id"]))
    ]


def serve(bundle, record, start=(), **options):
    """Hand over only what is asked for."""
    at_hand = {name: record[name] for name in start}
    while isinstance(step := bundle.step(at_hand, start=start or None, **options), Acquire):
        assert not set(step.sources) & set(at_hand)
        at_hand |= {name: record[name] for name in step.sources}
    assert set(at_hand) >= {name for group in step.route for name in group}
    return step


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--policy.name=random", "--policy.budget=6", "--certification.scope=pointwise"],
        ["--policy.name=open_loop", "--certification.kind=cov"],
        [
            "--policy.name=stop_on_confidence",
            "--policy.family_cutoffs=[0.95,0.8]",
            "--certification.family=simultaneous",
        ],
        ["--data.masking=patterns", "--data.mask_patterns={thermal: 1, acoustic+xray: 1}"],
        [
            "--data.masking=patterns",
            "--data.mask_patterns={thermal+acoustic: 1, xray+thermal: 1}",
            "--data.buy_masked=false",
        ],
    ],
)
def test_live_cases_get_the_routes_and_answers_that_were_certified(run, tmp_path, options):
    succeed("certify", run, *options)
    bundle = Bundle.load(exported(run, tmp_path / "bundle"))
    certificate, family = load_run(RunFolder(run))
    cases, task = family[certificate.policy_index].of_role("evaluation"), bundle.task
    answered = certificate.answers(cases)
    assert answered[:80].any()
    for row, record in enumerate(evaluation_sources(run)[:80]):
        start = [task.names[i] for i in task.members(int(cases.start[row]))]
        end = serve(bundle, record, start, case_id=cases.case_id[row])
        assert [task.pattern_of(group) for group in end.route] == [g for g in cases.route[row] if g]
        assert (end.pattern, end.cost) == (task.pattern_name(int(cases.terminal[row])), cases.cost[row])
        assert isinstance(end, Answer if answered[row] else Decline)
        assert not answered[row] or end.prediction == task.classes[cases.prediction[row]]


def test_sources_at_hand_are_not_read_until_bought(bundle_dir, trained):
    bundle = Bundle.load(bundle_dir)
    for record in evaluation_sources(trained)[:20]:
        end = serve(bundle, record)
        assert (
            bundle.step({name: record[name] if name in end.pattern.split("+") else np.nan for name in record})
            == end
        )


def test_source_that_cannot_be_had_declines_and_is_not_routed_around(bundle_dir, trained):
    bundle = Bundle.load(bundle_dir)
    ends = [
        (serve(bundle, r), serve(bundle, r, unavailable=["acoustic"]))
        for r in evaluation_sources(trained)[:30]
    ]
    assert {"acoustic" in full.pattern for full, _ in ends} == {False, True}
    for full, lacking in ends:
        assert "cannot be had" in lacking.reason if "acoustic" in full.pattern else lacking == full


def test_start_that_calibration_did_not_cover_declines(bundle_dir, trained):
    end = serve(Bundle.load(bundle_dir), evaluation_sources(trained)[0], start=["xray"])
    assert end.reason == "calibration did not cover this start"


def test_start_must_be_stated_where_calibration_had_several(run, tmp_path):
    succeed("certify", run, "--data.masking=rates", "--data.mask_rates=0.5")
    with pytest.raises(InputError, match="Give the case's start"):
        Bundle.load(exported(run, tmp_path / "bundle")).step({})


def test_threads_do_not_disturb_each_other(bundle_dir, trained):
    bundle, records = Bundle.load(bundle_dir), evaluation_sources(trained)[:60]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(bundle.step, records)) == list(map(bundle.step, records))


def change_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def change_tensor(path):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    next(iter(tensors.values())).add_(0.01)
    save_file(tensors, path)


CHANGES = {
    "weights": lambda folder: change_tensor(folder / "reference.safetensors"),
    "completion": lambda folder: change_tensor(folder / "completion.safetensors"),
    "noise": lambda folder: change_tensor(folder / "noise.safetensors"),
    "cost": lambda folder: change_json(
        folder / "certificate.json", lambda c: c["task"]["sources"][0].update(cost=9)
    ),
    "cutoff": lambda folder: change_json(
        folder / "certificate.json", lambda c: c["patterns"][0].update(cutoff=0.1)
    ),
    "manifest": lambda folder: change_json(folder / "manifest.json", lambda c: c.update(always_available=0)),
    "missing": lambda folder: (folder / "noise.safetensors").unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_bundle_refuses_to_load(bundle_dir, tmp_path, change):
    CHANGES[change](folder := shutil.copytree(bundle_dir, tmp_path / "bundle"))
    with pytest.raises(InputError, match="changed since export"):
        Bundle.load(folder)


@pytest.mark.parametrize(
    ("change", "expected"), [("weights", "changed since export"), ("cutoff", "has the id")]
)
def test_rewritten_manifest_is_caught_by_the_certificate_or_the_id(bundle_dir, tmp_path, change, expected):
    CHANGES[change](folder := shutil.copytree(bundle_dir, tmp_path / "bundle"))
    manifest = json.loads((folder / "manifest.json").read_text())
    write_manifest(folder, {key: manifest[key] for key in ("networks", "always_available", "can_buy")})
    with pytest.raises(InputError, match=expected):
        Bundle.load(folder, expected_id=manifest["bundle_id"] if change == "cutoff" else None)


@pytest.mark.parametrize(
    "plant",
    [
        lambda certificate, networks: certificate["policy"]["settings"]["rule"].update(name="planted.Part"),
        lambda certificate, networks: certificate["task"]["sources"][0]["format"].update(kind="planted.Part"),
        lambda certificate, networks: networks["completion"].update(kind="planted.Part"),
        lambda certificate, networks: networks["reference"].update(
            encoders={"xray": {"kind": "planted.Part"}}
        ),
    ],
)
def test_no_name_in_a_bundle_is_imported_unasked(bundle_dir, tmp_path, monkeypatch, plant):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    folder = shutil.copytree(bundle_dir, tmp_path / "bundle")
    manifest = json.loads((folder / "manifest.json").read_text())
    change_json(folder / "certificate.json", lambda certificate: plant(certificate, manifest["networks"]))
    write_manifest(folder, {key: manifest[key] for key in ("networks", "always_available", "can_buy")})
    with pytest.raises(InputError, match=r"planted\.Part"):
        Bundle.load(folder)


def test_export_refuses_an_edited_certificate_a_baseline_and_an_occupied_folder(run, tmp_path, capsys):
    exported(run, tmp_path / "bundle")
    exported(run, tmp_path / "bundle")
    export = ["export", "--run_dir", run, "--out", tmp_path / "bundle"]
    CHANGES["cutoff"](run)
    assert "verify" in refusal(capsys, *export)
    succeed("certify", run, "--certification.cells=pooled")
    assert "baseline" in refusal(capsys, *export)
    succeed("certify", run, "--certification.alpha=0.2")
    assert "never overwritten" in refusal(capsys, *export)


def test_bundle_runs_without_lightning_wandb_or_pickle(bundle_dir):
    script = (
        "import sys\n"
        "sys.modules.update(lightning=None, wandb=None)\n"
        "sys.addaudithook(lambda event, _: event == 'pickle.find_class' and sys.exit('unpickled'))\n"
        "from routecert.deploy import Bundle\n"
        "print(Bundle.load(sys.argv[1]).step({}))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, bundle_dir], check=True, capture_output=True, text=True
    )
    assert done.stdout.startswith("Acquire(sources=(")


LEAD = np.sin(np.arange(1000) / 5)


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ({"I": LEAD[:500]}, "shape"),
        ({"I": Signal(LEAD, 500)}, "500 Hz"),
        ({"I": Signal(LEAD, 100, "uV")}, "is in uV"),
        ({"I": LEAD * 1000}, "no ECG in mV"),
        ({"I": LEAD / 1000}, "no ECG in mV"),
        ({"I": np.where(LEAD > 0.99, np.nan, LEAD)}, "NaN"),
        ({"I": "a file name"}, "not an array"),
        ({"I": LEAD, "limb": {"II": LEAD, "iii": LEAD, "AVR": LEAD, "aVL": LEAD}}, "lacks aVF"),
        ({"V7": LEAD}, "no source"),
    ],
)
def test_bad_live_input_is_explained(ecg, sources, expected):
    with pytest.raises(InputError, match=expected):
        Bundle.load(ecg / "bundle").step(sources)


def test_first_stage_is_asked_for_and_may_come_in_any_form(ecg):
    bundle = Bundle.load(ecg / "bundle")
    assert bundle.step({}) == Acquire(("I",), 1)
    for lead in (LEAD, LEAD[None].tolist(), Signal({"i": LEAD}, 100, "mV")):
        assert bundle.step({"I": lead}) == Acquire(("limb",), 2)


def test_stages_at_which_nothing_stops_are_declined_with_the_reason(ecg):
    entries = Bundle.load(ecg / "bundle").certificate.patterns
    assert [entry.pattern for entry in entries] == ["I", "I+limb", "I+limb+chest"]
    assert all("stops at this stage" in entry.reason and entry.cutoff is None for entry in entries[:2])
