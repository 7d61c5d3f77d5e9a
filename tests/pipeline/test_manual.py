"""The manual's code for pipelines and parts runs as it is printed."""

import re
import sys
from types import ModuleType

import pytest

from routecert.datamodules import Simulated
from tests.conftest import CHECKOUT
from tests.runs import SIZES, SMALL, certificate_of, succeed

PAGES = [
    "docs/extending.md",
    *(f"docs/parts/{p.name}" for p in sorted(CHECKOUT.glob("docs/parts/*"))),
]


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("page", PAGES)
def test_first_example_ends_in_a_certified_pattern(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Simulated, "SIZES", SIZES | {"reference": 4000})
    monkeypatch.setitem(sys.modules, "page", module := ModuleType("page"))
    exec(first_block(page, "python"), vars(module))
    certificate = getattr(module, "certificate", None) or module.run.certificate
    assert any(entry.status == "certified" for entry in certificate.patterns)


def test_yaml_names_every_kind_of_part_by_class_path(tmp_path):
    (tmp_path / "parts.yaml").write_text(first_block("docs/extending.md", "yaml"))
    run = succeed(
        "fit", tmp_path / "run", f"--config={tmp_path / 'parts.yaml'}", *SMALL, "--trainer.max_epochs=1"
    )
    certificate = certificate_of(run)
    assert [name.rpartition(".")[2] for name in certificate["provenance"]["code"]] == [
        "LearntValue",
        "BoundedVAE",
        "Gated",
    ]
    assert certificate["options"]["kind"].endswith("Bonferroni")
