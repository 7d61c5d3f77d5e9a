from collections import Counter

import numpy as np
import pytest

from routecert.datamodules import Cube, Simulated
from routecert.datamodules.roles.masking import Masking, as_bits
from routecert.errors import InputError
from routecert.task import Source, Task
from tests.datamodules.reading import cases_of

IDS = np.arange(8000).astype(str)
FREE = Task((Source("a"), Source("b"), Source("c")), ("no", "yes"))
STAGED = Task(
    (Source("a", mandatory=True), Source("b", requires=("a",)), Source("c", requires=("b",))), FREE.classes
)
SMALL = {"reference": 50, "completion": 50, "tuning": 50, "calibration": 50, "evaluation": 50}


def masking(kind, rates=None, patterns=None, seed=0):
    return Masking(kind, rates, patterns, seed, can_buy=True)


def shares(task, masks):
    return {task.pattern_name(p): n / len(IDS) for p, n in Counter(masks.starts(task, IDS).tolist()).items()}


def test_rates_mask_each_source_independently():
    masked = ~as_bits(masking("rates", {"a": 0.2, "b": 0.5}).starts(FREE, IDS), 3)
    assert masked.mean(axis=0) == pytest.approx([0.2, 0.5, 0], abs=0.02)
    assert masked[:, :2].all(axis=1).mean() == pytest.approx(0.1, abs=0.015)


def test_masks_keep_mandatory_sources_and_prerequisites():
    assert shares(STAGED, masking("rates", 0.5)) == pytest.approx(
        {"a": 0.5, "a+b": 0.25, "a+b+c": 0.25}, abs=0.02
    )
    assert set(shares(STAGED, masking("every"))) == {"a", "a+b", "a+b+c"}


def test_patterns_follow_their_weights():
    found = shares(FREE, masking("patterns", patterns={"c+a": 3, "(none)": 1, "b": 0}))
    assert found == pytest.approx({"a+c": 0.75, "(none)": 0.25}, abs=0.02)


def test_every_pattern_gets_an_equal_share():
    assert list(shares(FREE, masking("every")).values()) == pytest.approx([1 / 7] * 7, abs=0.015)


@pytest.mark.parametrize("options", [{"kind": "rates", "rates": 0.5}, {"kind": "every"}])
def test_mask_depends_on_the_id_and_seed_alone(options):
    starts = masking(**options).starts(FREE, IDS)
    np.testing.assert_array_equal(masking(**options).starts(FREE, IDS[::-7]), starts[::-7])
    assert (masking(**options, seed=1).starts(FREE, IDS) != starts).mean() > 0.8


@pytest.mark.parametrize("buy_masked", [True, False])
def test_only_routed_roles_are_masked(buy_masked):
    data = Simulated(sizes=SMALL, masking="every", buy_masked=buy_masked)
    for case in cases_of(data).values():
        routed = case["role"] not in ("reference", "completion")
        assert all(case["present"])
        assert any(case["observed"]) == routed
        assert case["available"] == (case["observed"] if routed and not buy_masked else case["present"])
    assert data.splits.population.starts.endswith("can be bought" if buy_masked else "cannot be bought")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"masking": "rates"}, "Set both or neither"),
        ({"mask_rates": 0.5}, "Set both or neither"),
        ({"masking": "rates", "mask_rates": float("nan")}, "rates from 0 to 1"),
        ({"masking": "rates", "mask_rates": {"f99": 0.5}}, "'f99' is no source"),
        ({"masking": "patterns", "mask_patterns": {"f1": -1, "f2": 2}}, "weights of 0 or more"),
        ({"masking": "every"}, "up to 12 sources"),
        ({"buy_masked": False}, "can see nothing"),
    ],
)
def test_bad_masking_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Cube(**options)


def test_masks_that_contradict_the_task_are_refused():
    with pytest.raises(InputError, match="lacks its prerequisite b"):
        masking("patterns", patterns={"a+c": 1}).describe(STAGED)
    with pytest.raises(InputError, match="masks the mandatory a"):
        masking("rates", {"a": 0.1}).describe(STAGED)
