import pytest

from routecert.cli.configuration import Configuration
from tests.runs import pipeline_of, refusal

CONFIG = """
data:
  class_path: OwnData
  init_args:
    label: on
    classes: {0: no, 010: yes, 1.10: "a: b"}
    sources: [{name: NO, columns: [NO, 010], mandatory: yes, cost: 1.50}, {name: 7, requires: NO}]
    costs: {NO: 2.50}
certification: {class_alpha: {no: 1e-2}}
trainer: {max_epochs: 010, enable_progress_bar: no}
model: {class_path: a.B, init_args: {steps: [[s, {class_path: a.C, init_args: {fast: no, k: null}}]]}}
"""


def test_names_stay_as_typed_and_other_values_keep_their_types(tmp_path):
    (tmp_path / "my.yaml").write_text(CONFIG)
    config = Configuration("fit", [f"--config={tmp_path / 'my.yaml'}"]).config
    data = config.data.init_args
    assert (data.label, data.classes, data.costs) == (
        "on",
        {0: "no", "010": "yes", "1.10": "a: b"},
        {"NO": 2.5},
    )
    assert data.sources == [
        {"name": "NO", "columns": ["NO", "010"], "mandatory": True, "cost": 1.5},
        {"name": "7", "requires": "NO"},
    ]
    assert config.certification.class_alpha == {"no": 0.01}
    assert (config.trainer.max_epochs, config.trainer.enable_progress_bar) == (10, False)
    assert config.model["init_args"]["steps"] == [
        ["s", {"class_path": "a.C", "init_args": {"fast": False, "k": None}}]
    ]


def test_classes_that_mix_numbers_and_text_name_a_run():
    flags = ["--data=OwnData", "--data.sources=[{name: a}]"]
    runs = (pipeline_of(*flags, f"--data.classes={{{key}: ill, other: well}}").run for key in (1, 2))
    assert len({run.folder.root for run in runs}) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            b"certification:\n  alpha: 0.01\ncertification:\n  delta: 0.05\n",
            "key certification is on line 1 and on line 3",
        ),
        ("# Größe\nseed_everything: 0\n".encode("cp1252"), "is not UTF-8"),
        (b"policy: [\n", "is not valid YAML"),
    ],
)
def test_bad_config_file_gets_one_message(tmp_path, capsys, content, message):
    (tmp_path / "my.yaml").write_bytes(content)
    assert message in refusal(capsys, "fit", "--config", tmp_path / "my.yaml")
