"""The direction of imports, and where mode strings may be read."""

import ast
import re
import subprocess
import sys

import pytest

from tests.conftest import CHECKOUT

# From the bottom up. A module may import its own part of a layer, and any lower layer.
LAYERS = [
    "errors lazy configs",
    "ranges store.files",
    "store.formats store.code readers",
    "parts",
    "task splits run_folder",
    "cases protocols",
    "certify networks datamodules",
    "store.checkpoints store.routed store.verification",
    "acquire models",
    "study deploy",
    "report",
    "tracking",
    "pipeline",
    "callbacks",
    "cli",
]
HEIGHTS = {f"routecert.{name}": height for height, layer in enumerate(LAYERS) for name in layer.split()}
PACKAGE = CHECKOUT / "routecert"
SOURCES = {
    ".".join(("routecert", *path.relative_to(PACKAGE).with_suffix("").parts)): path.read_text()
    for top in PACKAGE.iterdir()
    for path in (top.rglob("*.py") if top.is_dir() else [top] * (top.suffix == ".py"))
}


def part_of(module):
    return next((part for part in HEIGHTS if f"{module}.".startswith(f"{part}.")), None)


def upward_imports(module, source):
    own = part_of(module)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names):
                if name.startswith("routecert.") and name != "routecert.__version__":
                    other = part_of(name)
                    if other != own and HEIGHTS.get(other, len(LAYERS)) >= HEIGHTS[own]:
                        yield f"{module} imports {name}"


def test_imports_point_down():
    assert {module for module in SOURCES if not part_of(module)} == {
        "routecert.__init__",
        "routecert.store.__init__",
    }
    assert [
        found for module in filter(part_of, SOURCES) for found in upward_imports(module, SOURCES[module])
    ] == []


@pytest.mark.parametrize(
    "line",
    ["from routecert.acquire.market import Market", "import routecert.cli", "from routecert import Pipeline"],
)
def test_an_import_that_points_up_or_across_is_caught(line):
    assert list(upward_imports("routecert.models.vae", f"def f():\n    {line}"))


def test_only_the_options_and_their_translation_read_mode_strings():
    modes = "kind|cells|test|family|scope|target|name|confidence"
    branch = re.compile(rf'(options|certification|policy)\.({modes}) (==|!=|in|not in) ["(]')
    readers = {module for module, source in SOURCES.items() if branch.search(source)}
    assert readers == {"routecert.certify.translation", "routecert.acquire.translation"}


def test_package_certificates_and_options_need_no_torch():
    modules = ", ".join(
        f"routecert.{name}" for name in ("certify", "acquire", "study", "deploy", "cli.verify")
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.modules['torch'] = None; import {modules}"], check=True
    )
