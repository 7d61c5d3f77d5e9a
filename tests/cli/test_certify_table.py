import subprocess
import sys

import pytest

from tests.runs import certificate_of, refusal, routecert

HEADER = "pattern,confidence,correct,unit\n"
ROWS = "".join(f"{'NA' if row < 22 else '01'},0.95,1,u{row}\n" for row in range(43))


def saved(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def test_spreadsheet_export_gets_the_clean_files_certificate_and_verifies(tmp_path):
    exported = (HEADER.upper() + ROWS.replace(",1,", ",TRUE,")).replace(",", ";").replace(".", ",")
    for name, text in (("clean", HEADER + ROWS), ("exported", f"\ufeffMy cases;;;\n\n{exported};;;\n")):
        assert (
            routecert("certify-table", saved(tmp_path / f"{name}.csv", text), "--out", tmp_path / name) == 0
        )
        assert routecert("verify", tmp_path / name) == 0
    certificate = certificate_of(tmp_path / "clean")
    assert certificate == certificate_of(tmp_path / "exported")
    assert [(e["pattern"], e["status"]) for e in certificate["patterns"]] == [
        ("01", "declined"),
        ("NA", "certified"),
    ]


def test_options_reach_the_certificate(tmp_path):
    rows = ROWS.replace("\n", ",ok,ok\n")
    cases = saved(tmp_path / "cases.csv", HEADER.replace("\n", ",prediction,label\n") + rows)
    options = "--alpha 0.2 --cell NA=both 01=both --class_alpha ok=0.15 --miss_cap ok=0.3"
    assert routecert("certify-table", cases, "--out", tmp_path, *options.split()) == 0
    (entry,) = certificate_of(tmp_path)["patterns"]
    assert (entry["pattern"], entry["alpha"], entry["n_answered"]) == ("both", 0.15, 43)
    assert certificate_of(tmp_path)["misses"][0]["level"] == 0.1 / 4
    assert routecert("verify", tmp_path) == 0


@pytest.mark.parametrize(
    ("row", "args", "message"),
    [
        ("NA,NaN,1,x", "", "line 45: confidence is NaN"),
        ("NA,1.2,1,x", "", "line 45: confidence is 1.2"),
        ("NA,0.9,2,x", "", "line 45: correct is '2'"),
        ("NA,0.9,1,", "", "line 45: unit is ''"),
        ("NA,0.9,1,t", "--tuning tuning.csv", "Keep each unit in one table"),
        ("", "--tuning cases.csv", "cases.csv again"),
        ("", "--tuning absent.csv", "Cannot read absent.csv"),
        ("", "--alpha nan", "--alpha is nan"),
        ("", "--class_alpha MI", "--class_alpha"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(tmp_path, monkeypatch, capsys, row, args, message):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "cases.csv", HEADER + ROWS + row)
    saved(tmp_path / "tuning.csv", HEADER + "NA,0.9,1,t")
    assert message in refusal(capsys, "certify-table", "cases.csv", "--out", "out", *args.split())
    assert not (tmp_path / "out").exists()


def test_repeated_unit_counts_once(tmp_path):
    assert (
        routecert("certify-table", saved(tmp_path / "cases.csv", HEADER + ROWS * 2), "--out", tmp_path) == 0
    )
    assert certificate_of(tmp_path)["calibration"]["n_cases"] == 43
    assert "Each unit counts equally" in certificate_of(tmp_path)["guarantee"]["statement"]


def test_repeated_units_can_be_certified_for_those_units_only(tmp_path):
    cases = saved(tmp_path / "cases.csv", HEADER + ROWS * 2)
    assert routecert("certify-table", cases, "--out", tmp_path, "--population", "these_units") == 0
    assert "Nothing is promised for another unit" in certificate_of(tmp_path)["guarantee"]["statement"]


def test_plan_certify_table_and_verify_never_import_torch(tmp_path):
    saved(tmp_path / "cases.csv", HEADER + ROWS)
    program = """
import sys
from routecert.cli import main
for command in ("plan", "certify-table cases.csv --out out", "verify out", "plan --run_dir out"):
    assert main(command.split()) == 0
assert not {"torch", "lightning"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0
