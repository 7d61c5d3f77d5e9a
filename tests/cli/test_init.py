import numpy as np
import pandas as pd
import pytest
import yaml

from tests.runs import pipeline_of, refusal, routecert

N = 200
HOSTILE = [
    "NO",
    "010",
    "null",
    "a: b",
    "[x]",
    "x+NO",
    "x",
    "#1",
    "*",
    "(none)",
    "größe 😀",
    "two\nlines",
    '"q"',
]


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame({"age": random.normal(size=N), "y": random.choice(["no", "yes"], N)})


@pytest.fixture
def init(tmp_path, capsys, monkeypatch):
    """Write the config in one folder, and use it from another."""

    def init(frame):
        monkeypatch.chdir(tmp_path)
        frame.to_csv("cases.csv", index=False)
        assert routecert("init", "cases.csv", "--label", "Y") == 0
        (tmp_path / "my.yaml").write_text(text := capsys.readouterr().out)
        monkeypatch.chdir(tmp_path.parent)
        return text, pipeline_of("--config", tmp_path / "my.yaml")

    return init


def test_config_marks_categories_and_units_and_leaves_out_what_is_no_input(frame, init):
    rows = frame.index
    text, pipeline = init(
        frame.assign(
            y=[None, *frame.y[1:]],
            id=rows * 3,
            visit_id=rows // 2,
            PatientID=[f"P{row // 4}" for row in rows],
            ward=["north", "east"] * (N // 2),
            smoker=rows % 3 == 0,
            day=[f"2024-01-{row % 9 + 1:02}" for row in rows],
            crp=[*frame.age[1:], "<5"],
        )
    )
    task = pipeline.data.task
    assert (task.names, task.classes) == (("age", "ward", "smoker"), ("no", "yes"))
    assert task.sources[1].format.categories == {"ward": ("east", "north")}
    assert pipeline.data.splits.population.unit == "PatientID"
    assert pipeline.data.splits.population.description.endswith("among those with a label")
    assert (pipeline.policy.name, pipeline.certification.target) == ("planner", "label")
    for remark in ("# unit: visit_id", "id (likely an id)", "day (dates", "line 201 crp is '<5'"):
        assert remark in text


def test_hostile_and_many_column_names_stay_text(frame, init):
    names = [*HOSTILE, *(f"c{index}" for index in range(70))]
    for own in (HOSTILE, names):
        _, pipeline = init(frame[["y"]].assign(**dict.fromkeys(own, frame.age)))
        assert [column for source in pipeline.data.task.sources for column in source.format.channels] == own


def test_frequent_repeats_are_pointed_out_and_left_to_the_user(frame, init):
    text, _ = init(pd.concat([frame, frame[:50]]))
    assert "50 of 250 rows repeat another. You must choose" in text
    assert "identical_rows" not in yaml.safe_load(text)["data"]["init_args"]


@pytest.mark.parametrize(("label", "message"), [("age", "200 different values"), ("z", "no column 'z'")])
def test_label_must_be_a_column_of_classes(frame, tmp_path, capsys, label, message):
    frame.to_csv(tmp_path / "cases.csv")
    assert message in refusal(capsys, "init", tmp_path / "cases.csv", "--label", label)
