from dataclasses import replace

import numpy as np
import pytest

from routecert.cases import PolicyRecord
from routecert.certify import CertificationOptions, certify
from routecert.errors import InputError
from tests.certify.synthetic import routed_cases


def member(name, terminal, wrong=False, confidence=0.9, role="calibration"):
    """A policy over cases whose target is class 0."""
    n = len(terminal)
    policy = PolicyRecord(name, calibration_aware=True, answer_cutoff=0.8)
    wrong = np.broadcast_to(wrong, n).astype(int)
    return routed_cases(
        np.broadcast_to(confidence, n), wrong, terminal, role, prediction=wrong, policy=policy
    )


def certified(members, **options):
    return certify(members, CertificationOptions(**options))


@pytest.mark.parametrize("size", [1, 2])
def test_blind_certifier_refuses_calibration_aware_policies(size):
    with pytest.raises(InputError, match=r"certification\.family"):
        certified([member(str(index), [1] * 30) for index in range(size)])


def test_policies_must_have_routed_the_same_cases():
    first = member("first", [1] * 30)
    with pytest.raises(InputError, match="different cases"):
        certified([first, first.take(np.arange(30)[::-1])], family="simultaneous")


@pytest.mark.parametrize(("family", "needed"), [("simultaneous", 71), ("sequential", 42)])
def test_20_policies_over_8_patterns_need_71_answers_at_once_and_42_in_sequence(family, needed):
    patterns = ["(none)", "a", "b", "c", "a+b", "a+c", "b+c", "a+b+c"]
    for n, status in ((needed - 1, "declined"), (needed, "certified")):
        members = [member(str(index), [1] * n) for index in range(20)]
        entries = certified(members, family=family, patterns=patterns, shares_from="tuning").patterns
        assert next(entry.status for entry in entries if entry.pattern == "a") == status


def test_sequence_never_passes_a_failure_and_deploys_one_policy_for_all_patterns():
    terminal, rows = np.repeat([1, 3], 100), np.arange(200)
    family = [
        member("careful", terminal, confidence=np.where(rows % 2, 0.9, 0.6)),
        member("fails at a", terminal, wrong=rows < 30, confidence=np.where(rows < 190, 0.9, 0.6)),
        member("perfect", terminal),
    ]
    certificate = certified(family, family="sequential")
    assert [candidate["answered_fraction"] for candidate in certificate.family] == [0.5, 0.45, 0.5]
    assert certified(family, family="simultaneous").policy_index == 2
    assert certificate.guarantee["scope"] == "simultaneous"


def test_sequence_skips_a_policy_only_on_the_word_of_tuning_cases():
    role = np.repeat(["tuning", "calibration"], 100)
    absent_throughout, absent_in_calibration = np.full(200, 3), np.repeat([1, 3], 100)
    for first, share in ((absent_throughout, 1), (absent_in_calibration, 0)):
        family = [member("first", first, role=role), member("second", [1] * 200, role=role)]
        assert certified(family, family="sequential").family[1]["answered_fraction"] == share


def priced_family():
    """Costs 1, 3 and 5, answering 50%, 80% and all."""
    rows, role = np.arange(1500), np.repeat(["tuning", "calibration"], [500, 1000])
    return [
        member(f"to {end}", [end] * 1500, confidence=np.where(rows % 10 < tenths, 0.9, 0.6), role=role)
        for end, tenths in ((1, 5), (3, 8), (7, 10))
    ]


@pytest.mark.parametrize("family", ["simultaneous", "sequential", "select", "kfold"])
@pytest.mark.parametrize(
    ("aim", "index", "met"),
    [
        ({}, 2, True),
        ({"max_cost": 4}, 1, True),
        ({"min_answered": 0.4}, 0, True),
        ({"min_answered": 0.7}, 1, True),
        ({"max_cost": 0.5}, 0, False),
    ],
)
def test_the_aim_picks_the_policy(family, aim, index, met):
    members = priced_family()
    certificate = certified(members, family=family, **aim)
    assert (certificate.policy_index, certificate.policy, not certificate.notes) == (
        index,
        members[index].policy,
        met,
    )
    with pytest.raises(InputError, match="policy_index"):
        certificate.answers(members[index - 1])


@pytest.mark.parametrize(
    ("options", "n_tested", "level"),
    [
        ({"family": "select"}, 800, 0.1),
        ({"family": "select", "selection_fraction": 0}, 1000, 0.1),
        ({"family": "kfold", "folds": 4}, 250, 0.025),
    ],
)
def test_selected_policy_is_tested_only_on_cases_that_did_not_select_it(options, n_tested, level):
    entry = certified(priced_family(), **options).patterns[-1]
    assert (entry.n_answered, entry.level) == (n_tested, level)


def test_selection_cannot_see_the_tested_cases():
    family = priced_family()
    tested = (family[2].role == "calibration")[:, None]
    family[2] = replace(family[2], probabilities=np.where(tested, [0.1, 0.9], family[2].probabilities))
    certificate = certified(family, family="select", selection_fraction=0)
    assert (certificate.policy_index, certificate.calibration["answered_fraction"]) == (2, 0)
