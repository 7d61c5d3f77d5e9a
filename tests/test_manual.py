"""The README, the tutorial and the notebook run, and the manual's links, flags and names exist."""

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
from tests.conftest import CHECKOUT
from tests.test_installation import built_wheel, needs_git

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def code_of(page):
    return re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def test_readme_and_tutorial_print_what_they_say(tmp_path, monkeypatch, capsys):
    """Both make the same run, so only the first plans."""
    monkeypatch.chdir(tmp_path)
    (example,) = code_of("README.md")
    exec(example, {})
    assert re.search(
        r"10% of the answers.*every pattern at once.*order texture", capsys.readouterr().out, re.DOTALL
    )
    exec("\n".join(code_of("docs/tutorial.md")), {})
    printed = capsys.readouterr()
    assert re.search(r"certified.*acquire +texture.*answered.*unlike the training", printed.out, re.DOTALL)
    assert printed.err == ""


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
    (run,), (order,), (answers,), () = (cell.outputs for cell in cells if cell.cell_type == "code")
    assert all(part in run.data["text/html"] for part in ("<table", "<svg", "certified"))
    assert "texture" in order.data["text/html"]
    assert "answered" in answers.data["text/html"]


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
