import copy
import json
import shutil
from dataclasses import replace

import pytest

from routecert.cases import RoutedCases
from routecert.certify import Certificate, certify_table, issue_certificate, load_run
from routecert.run_folder import RunFolder
from routecert.store.files import hash_file
from tests.certify.synthetic import certified_run, random_cases
from tests.runs import certificate_of, refusal, routecert

WORDING = {"statement", "reason"}


@pytest.fixture(params=["routed", "table"])
def folder(request, tmp_path):
    cases = random_cases(sizes={"calibration": 190, "evaluation": 50}, terminals=[1])
    if request.param == "routed":
        certified_run(tmp_path, cases)
    else:
        certify_table(["p"] * 240, cases.confidence, cases.prediction == cases.label, out=tmp_path)
    assert certificate_of(tmp_path)["patterns"][0]["status"] == "certified"
    return tmp_path


def edits(value):
    """Every copy of some JSON with one value changed or dropped, apart from its wording."""
    if isinstance(value, dict | list):
        for key in value.keys() - WORDING if isinstance(value, dict) else range(len(value)):
            for edit in edits(value[key]):
                changed = copy.copy(value)
                changed[key] = edit
                yield changed
            shorter = copy.copy(value)
            del shorter[key]
            yield shorter
    else:
        yield (
            value + "x"
            if isinstance(value, str)
            else (value or 0) + (1e-6 if isinstance(value, float) else 1)
        )


def test_edited_wording_is_caught_by_the_kept_copy(folder):
    original = certificate_of(folder)
    original["guarantee"]["statement"] = original["guarantee"]["statement"].replace("10%", "1%")
    (folder / "certificate.json").write_text(json.dumps(original))
    assert routecert("verify", folder) == 1


def test_any_other_edit_of_a_result_is_caught_by_recomputing_alone(folder):
    shutil.rmtree(folder / "certificates")
    original, n_edits = certificate_of(folder), 0
    assert routecert("verify", folder) == 0
    for part in ("guarantee", "patterns", "evaluation", "calibration", "starts"):
        for edit in edits(original[part]):
            (folder / "certificate.json").write_text(json.dumps(original | {part: edit}))
            assert routecert("verify", folder) == 1, edit
            n_edits += 1
    assert n_edits > 60


def test_any_edit_of_the_provenance_is_caught(folder):
    original = certificate_of(folder)
    for edit in edits(original["provenance"]):
        (folder / "certificate.json").write_text(json.dumps(original | {"provenance": edit}))
        assert routecert("verify", folder) == 1, edit


def test_changed_or_missing_cases_are_named(folder, capsys):
    (path,) = (folder / "routed").iterdir()
    path.write_bytes(path.read_bytes() + b"\0")
    assert routecert("verify", folder) == 1
    assert f"{path.name} has changed" in capsys.readouterr().out
    path.unlink()
    assert routecert("verify", folder) == 1
    assert f"{path.name} is missing" in capsys.readouterr().out


def test_edited_case_is_caught_even_with_its_hash_updated(tmp_path, capsys):
    run = certified_run(tmp_path)
    stored, path = certificate_of(tmp_path), run.routed / "synthetic.npz"
    cases = RoutedCases.load(path)
    replace(cases, label=cases.prediction).save(path)
    stored["provenance"]["routed"][0]["sha256"] = hash_file(path)
    run.certificate.write_text(json.dumps(stored))
    assert routecert("verify", tmp_path) == 1
    assert "patterns[0].n_errors" in capsys.readouterr().out


def test_kept_certificates_verify_by_their_own_path(folder):
    (kept,) = (folder / "certificates").iterdir()
    assert routecert("verify", kept) == routecert("verify", folder / "certificate.json") == 0


def test_path_with_no_certificate_is_bad_input(tmp_path, capsys):
    assert "certificate.json" in refusal(capsys, "verify", tmp_path)


def test_trained_run_verifies_until_a_checkpoint_changes(run):
    assert routecert("verify", run) == 0
    RunFolder(run).model("reference").write_bytes(b"other weights")
    assert routecert("verify", run) == 1


def test_cases_certified_in_roles_that_the_split_did_not_give_them_are_caught(run, capsys):
    folder = RunFolder(run)
    _, (cases,) = load_run(folder)
    cases.role[cases.role == "evaluation"] = "calibration"
    cases.save(folder.routed / "more.npz")
    issue_certificate(folder, [folder.routed / "more.npz"], Certificate.load(folder.certificate).options, {})
    assert routecert("verify", run) == 1
    assert "calibration cases are not those" in capsys.readouterr().out
