import csv
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from routecert.cases import PolicyRecord
from routecert.certify import CertificationOptions, certify, issue_certificate
from routecert.cli import main
from routecert.readers.tables import read_table
from routecert.report.page import write_report
from routecert.report.split_view import RoleView
from routecert.run_folder import RunFolder
from routecert.store.files import write_json
from routecert.study import resplit_run
from routecert.study.runs import Study
from tests.certify.synthetic import random_cases
from tests.study.runs import HOSTILE, SMALL, cases_of_32_patterns, seed_run

NO_WANDB = ["--wandb.mode", "disabled"]
# Texts of figures whose height on the screen is under 9 pixels, or that reach outside their figure.
ILLEGIBLE = """() => [...document.querySelectorAll("svg text")].filter(text => {
    const box = text.getBoundingClientRect(), frame = text.ownerSVGElement.getBoundingClientRect();
    const scale = frame.width / text.ownerSVGElement.viewBox.baseVal.width;
    const size = parseFloat(getComputedStyle(text).fontSize) * scale;
    return size < 9 || box.left < frame.left - 2 || box.right > frame.right + 2;
}).map(text => text.textContent)"""


@pytest.fixture
def visit(browser):
    """Opens a page offline with every fold open, and fails on any request or console message."""
    events = []

    def open_page(path, width=360):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(str(event)))
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(ILLEGIBLE) == []
        return page

    with closing(browser.new_context(offline=True)) as context:
        yield open_page
    assert events == []


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    run = seed_run(tmp_path_factory.mktemp("report") / 'it\'s "a" <i>run', 0, cases_of_32_patterns())
    resplit_run(run, ["pooled"], n_resplits=2)
    assert main(["report", str(run), "--figures", "pdf", *NO_WANDB]) == 0
    return run


@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 1280])
def test_32_patterns_are_readable_offline_and_names_stay_text(hostile, visit, tmp_path, width):
    page = visit(shutil.copy(hostile / "report.html", tmp_path / "alone.html"), width)
    assert page.locator("#crisk .card svg").count() == 32
    assert page.locator("b, u, s, q, script").count() == 0
    assert set(HOSTILE) <= set(page.locator("#crisk h3").all_inner_texts())
    assert set(HOSTILE) <= set(page.locator("#cflow svg text").all_text_contents())
    assert hostile.name in page.title()
    assert "<q>sex</q>" in page.inner_text("#cclasses")


@pytest.mark.slow
def test_a_table_downloads_from_the_page_as_it_lies_on_disk(hostile, visit):
    page = visit(hostile / "report.html")
    with page.expect_download() as download:
        page.click("a[download='patterns.csv']")
    assert download.value.path().read_bytes() == (hostile / "report/tables/patterns.csv").read_bytes()


def test_csv_names_are_no_formulas_and_read_back_whole(hostile):
    tables = hostile / "report" / "tables"
    for path in tables.glob("*.csv"):
        with path.open(newline="") as file:
            assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(("=", "@"))]
    assert set(HOSTILE) <= set(read_table(tables / "patterns.csv").text("Pattern"))


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX")
def test_latex_tables_compile_and_print_the_names(hostile, tmp_path):
    tables = "\n\n".join(path.read_text() for path in (hostile / "report" / "tables").glob("*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=90in\pdfpageheight=90in"
    (tmp_path / "all.tex").write_text(f"{preamble}\\begin{{document}}\n{tables}\\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.check_output(["pdftotext", "all.pdf", "-"], cwd=tmp_path, text=True)
    assert all(name in text for name in ("<b>x</b>", "=1+1", r"& 50% \input{x}", "[red]"))


def test_latex_escapes_markup_and_figures_come_as_pdf(hostile):
    latex = (hostile / "report" / "tables" / "patterns.tex").read_text()
    assert r"\$a\_1\$ \& 50\% \textbackslash{}input\{x\}" in latex
    figures = {path.name: path.read_bytes()[:5] for path in (hostile / "report" / "figures").iterdir()}
    assert {"flow.pdf", "risk.pdf", "cost.pdf", "classes.pdf", "resplits.pdf"} <= figures.keys()
    assert set(figures.values()) == {b"%PDF-"}


def certified_family(folder, options, cases):
    dearer = replace(cases, policy=PolicyRecord("dearer"), cost=np.minimum(cases.cost + 1, 5))
    family = [cases] if options.family == "none" else [dearer, cases]
    paths = [RunFolder(folder).routed / f"{index}.npz" for index in range(len(family))]
    for member, path in zip(family, paths, strict=True):
        member.save(path)
    return issue_certificate(RunFolder(folder), paths, options, {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"kind": "cov"}, "Coverage"),
        ({"cells": "n_missing", "test": "split"}, "2 missing"),
        ({"cells": "pooled"}, "A panel is a cell of several patterns"),
        ({"cells": "global_cutoff"}, "A baseline with no guarantee"),
        ({"class_alpha": {"healthy": 0.05}, "miss_cap": {"sick": 0.1}, "target": "label"}, "a says healthy"),
        ({"audit_cap": 0.2, "cells": "start"}, "With the audit"),
        ({"family": "simultaneous", "max_cost": 3.5}, "dearer"),
        ({"alpha": 0.001}, "This certificate answers no evaluation case"),
    ],
)
def test_every_kind_of_certificate_opens_with_its_guarantee(tmp_path, visit, options, expected):
    cases = random_cases(sizes={**SMALL, "audit": 600, "unseen": 100})
    certificate = certified_family(tmp_path, CertificationOptions(**options), cases)
    report = write_report([Study([resplit_run(tmp_path, n_resplits=2)])], tmp_path / "report.html", [])
    page = visit(report.page)
    assert page.inner_text("h1 + p") == certificate.statement
    assert page.locator("h2").count() == 7
    text = page.inner_text("body")
    assert expected in text
    assert not {"None", "nan", "nan%"} & set(text.replace(".", " ").split())
    for entry in certificate.patterns:
        assert entry.reason is None or entry.reason[1:] in page.inner_text("#cdeclines")


@pytest.mark.slow
def test_configs_get_a_chapter_each_and_seeds_share_one(tmp_path, visit):
    unlabelled = random_cases(2, SMALL, label=np.full(1800, -1))
    runs = [seed_run(tmp_path / "a0", 0), seed_run(tmp_path / "a1", 1)]
    by_reference = CertificationOptions(target="reference")
    runs.append(seed_run(tmp_path / "b", 0, unlabelled, by_reference, config_hash="other"))
    for run in runs:
        resplit_run(run, n_resplits=2)
    out = tmp_path / "out" / "both.html"
    assert main(["report", *map(str, runs), "--out", str(out), "--figures", *NO_WANDB]) == 0
    page = visit(out)
    assert page.locator(".guarantee").count() == 2
    assert "2 seeds × 2 resplits" in page.inner_text("#c1-top")
    assert "Sensitivity" in page.inner_text("#c1-classes")
    assert "There are no true labels" in page.inner_text("#c2-classes")


def test_a_new_certificate_leaves_nothing_of_the_old_one_in_the_report(tmp_path):
    def tables():
        assert main(["report", str(tmp_path), "--figures", *NO_WANDB]) == 0
        return {path.stem for path in (tmp_path / "report" / "tables").glob("*.csv")}

    resplit_run(seed_run(tmp_path, 0), ["pooled"], n_resplits=2)
    [kept] = (tmp_path / "certificates").iterdir()
    row = {"policy": "greedy", "budget": 2, "answered_fraction": 0.5, "mean_cost": 2, "selective_risk": 0.1}
    write_json(
        tmp_path / "compare/compare.json", {"rows": [row | {"certificate": f"certificates/{kept.name}"}]}
    )
    before = tables()
    (tmp_path / "report" / "tables" / "mine.csv").touch()
    seed_run(tmp_path, 0, options=CertificationOptions(alpha=0.2))
    assert tables() ^ before == {"policies", "patterns-by-certifier", "mine"}
    assert "counts 2 tries" in (tmp_path / "report.html").read_text()


def test_curves_flow_and_traces_agree_with_the_certificate():
    cases = cases_of_32_patterns("abcde")
    certificate = certify([cases], CertificationOptions())
    calibration, evaluation = (RoleView(certificate, cases.of_role(r)) for r in ("calibration", "evaluation"))
    for index, entry in enumerate(certificate.patterns):
        _, errors, answers = calibration.risk_curve(index)
        assert entry.reason or (entry.n_errors, entry.n_answered) in zip(errors, answers, strict=True)
    assert (evaluation.fate < 2).mean() == certificate.evaluation["answered_fraction"]
    net = np.zeros(32, dtype=int)
    net[0] = len(evaluation.cases)
    for (before, after), count in evaluation.moves().items():
        net[[before, after]] += -count, count
    assert (net == np.bincount(evaluation.cases.terminal)).all()
    traces = evaluation.traces()
    assert [trace.decision.answered for trace in traces] == [True, True, True, False, False]
    for trace in traces:
        assert trace.steps[-1][1] == evaluation.cases.cost[trace.row]
