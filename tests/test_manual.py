"""The README, the tutorial and the notebook run, and the manual's links, flags and names exist."""

import json
import os
import re
import subprocess
import sys
from importlib import import_module

import nbformat
import pytest
from nbclient import NotebookClient

from routecert.cli import COMMANDS, main
from routecert.cli.config_files import find_config
from tests.answers.test_server import serving
from tests.conftest import CHECKOUT
from tests.test_installation import built_wheel, needs_git

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def code_of(page):
    return re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


NUMBER = r"\d+(?:\.\d+)?"


def test_tutorial_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    """Rounding on another processor may move a figure a little, and no word."""
    monkeypatch.chdir(tmp_path)
    names, page = {}, (CHECKOUT / "docs/tutorial.md").read_text()
    for code, shown in re.findall(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", page, re.DOTALL):
        exec(code, names)
        printed, expected = capsys.readouterr(), shown.removesuffix("...\n").split()
        words = printed.out.split()[: len(expected) if shown.endswith("...\n") else None]
        assert [re.sub(NUMBER, "", word) for word in words] == [re.sub(NUMBER, "", word) for word in expected]
        found, wanted = (list(map(float, re.findall(NUMBER, " ".join(own)))) for own in (words, expected))
        assert (found, printed.err) == (pytest.approx(wanted, rel=0.05, abs=0.03), "")


def test_readme_goes_from_a_frame_to_a_served_answer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (example,), page = code_of("README.md"), (CHECKOUT / "README.md").read_text()
    exec(example, {})
    assert re.search(r"this plan.*10% of the answers.*order texture", capsys.readouterr().out, re.DOTALL)
    with serving(re.search(r"routecert serve (\S+) &", page)[1], "own.sqlite") as server:
        reply = server.post("predict", json=json.loads(re.search(r"/predict .*'(\{.*\})'", page)[1]))
    (verdict,) = reply.json()["verdicts"]
    assert (verdict["status"], verdict["acquire"]) == ("acquire", "texture")


@pytest.mark.slow
@needs_git
def test_notebook_runs_from_a_wheel_outside_the_checkout(tmp_path, monkeypatch):
    site, project = tmp_path / "site", tmp_path / "project"
    install = ["install", "--no-deps", "--no-index", "--target", site, built_wheel(tmp_path)]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    project.mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")

    notebook = nbformat.read(CHECKOUT / "examples/first_steps.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert routecert.__file__.startswith({str(site)!r})"))
    cells = NotebookClient(notebook).execute().cells
    outputs = [cell.outputs for cell in cells if cell.cell_type == "code"]
    preview, run, order, answers = (own[-1].data["text/html"] for own in outputs[:-1])
    assert "Planning" in str(outputs[0][:-1])  # a progress bar
    assert all(part in preview for part in ("<svg", "no certificate"))
    assert all(part in run for part in ("<table", "<svg", "certified", "order texture"))
    assert ("texture" in order, "answer 0" in answers) == (True, True)


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_page_and_a_heading():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "study"])  # it passes flags on
def test_shown_commands_use_flags_and_configs_that_exist(command, capsys):
    text = "\n".join(page.read_text() for page in PAGES)
    shown = " ".join(re.findall(rf"(?:routecert|train\.py) {command}( [^`#\n]*)", text))
    with pytest.raises(SystemExit):
        main([command, "--help"])
    known = set(re.findall(r"--[\w.]+", capsys.readouterr().out))
    # The options of a data set are listed only once a config has named it.
    assert set(re.findall(r"--(?!data\.)[\w.]+", shown)) <= known
    for name in re.findall(r"--config ([a-z][\w/]*)(?: |$)", shown):
        assert find_config(name).is_file()


@pytest.mark.parametrize(
    "package", sorted(path.parent.name for path in CHECKOUT.glob("routecert/*/__init__.py"))
)
def test_reference_lists_every_public_name(package):
    listed = set(re.findall(r"`(\w+)", (CHECKOUT / "docs/reference.md").read_text()))
    assert set(getattr(import_module(f"routecert.{package}"), "__all__", ())) <= listed
