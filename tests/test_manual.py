"""The README, the tutorial and the notebook run from an installed wheel, and the manual's links hold."""

import os
import re
import subprocess
import sys
from importlib import import_module

import nbformat
import pytest
from nbclient import NotebookClient

from tests.conftest import CHECKOUT
from tests.test_installation import built_wheel, needs_git

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]


def code_of(page):
    return re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


@needs_git
def test_readme_tutorial_and_notebook_run_from_a_wheel_outside_the_checkout(tmp_path, monkeypatch):
    """All three make the same run, so only the first trains."""
    site, project = tmp_path / "site", tmp_path / "project"
    install = ["install", "--no-deps", "--no-index", "--target", site, built_wheel(tmp_path)]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    project.mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")
    is_installed = f"assert routecert.__file__.startswith({str(site)!r})"

    (example,) = code_of("README.md")
    assert len(example.splitlines()) < 12
    script = "\n".join([example, "print('-' * 9)", *code_of("docs/tutorial.md"), is_installed])
    done = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True)
    readme, tutorial = done.stdout.split("-" * 9)
    assert done.stderr == ""
    assert re.search(r"at most 10% of its answers.*order texture", readme, re.DOTALL)
    assert re.search(r"certified.*acquire +texture.*answered.*unlike the training", tutorial, re.DOTALL)

    notebook = nbformat.read(CHECKOUT / "examples/first_steps.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(is_installed))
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


@pytest.mark.parametrize(
    "package", sorted(path.parent.name for path in CHECKOUT.glob("routecert/*/__init__.py"))
)
def test_reference_lists_every_public_name(package):
    listed = set(re.findall(r"`(\w+)", (CHECKOUT / "docs/reference.md").read_text()))
    assert set(getattr(import_module(f"routecert.{package}"), "__all__", ())) <= listed
