"""The manual's code for pipelines and parts runs as it is printed."""

import re
import sys
from types import ModuleType

import pytest

from routecert.datamodules import Simulated
from tests.conftest import CHECKOUT
from tests.runs import SIZES, SMALL, certificate_of, succeed

PAGE = (CHECKOUT / "docs/extending.md").read_text()
SECTIONS = [
    "Extending RouteCert",
    "A policy",
    "A certifier",
    "An encoder",
    "A completion model",
    "A data set",
]


def first_block(heading, language):
    section = PAGE.partition(f"# {heading}\n")[2].partition("\n## ")[0]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


@pytest.mark.slow
@pytest.mark.parametrize("heading", SECTIONS)
def test_example_ends_in_a_certified_pattern(heading, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Simulated, "SIZES", SIZES | {"reference": 4000})
    monkeypatch.setitem(sys.modules, "page", module := ModuleType("page"))
    exec(first_block(heading, "python"), vars(module))
    certificate = getattr(module, "certificate", None) or module.run.certificate
    assert any(entry.status == "certified" for entry in certificate.patterns)


def test_yaml_names_every_kind_of_part_by_class_path(tmp_path):
    (tmp_path / "parts.yaml").write_text(first_block("Your own parts", "yaml"))
    run = succeed(
        "fit", tmp_path / "run", *SMALL, f"--config={tmp_path / 'parts.yaml'}", "--trainer.max_epochs=1"
    )
    certificate = certificate_of(run)
    hashed = {name.rpartition(".")[2] for name in certificate["provenance"]["code"]}
    assert hashed == {"LearntValue", "BoundedVAE", "Gated"}
    assert certificate["options"]["kind"].endswith("Bonferroni")
