import json
from dataclasses import replace

import numpy as np
import pytest

from routecert.cases import NO_TARGET, PolicyRecord
from routecert.certify import Certificate, CertificationOptions, certify
from routecert.certify.bounds import upper_bound
from routecert.errors import InputError
from routecert.splits import Population
from tests.certify.synthetic import TASK, random_cases, routed_cases

EVERY_KIND = {
    "default": {},
    "split": {"test": "split"},
    "pointwise": {"scope": "pointwise"},
    "fixed shares": {"shares_from": "tuning"},
    "cov": {"kind": "cov"},
    "cov a_min": {"kind": "cov", "a_min": 0.5},
    "by class": {"class_alpha": {"healthy": 0.05}, "miss_cap": {"sick": 0.05}},
    "by start": {"cells": "start"},
    "coarsened": {"cells": "n_missing"},
    "mapped": {"cells": "map", "cell_map": {"cheap": ["a", "b+a"]}},
    "pooled": {"cells": "pooled"},
    "global": {"cells": "global_cutoff"},
    "audited": {"audit_cap": 0.2},
    "kfold": {"family": "kfold"},
}
BY_TUNING = {"shares_from": "tuning", "delta_shares": "equal"}
SIZES = {"tuning": 900, "calibration": 1500, "audit": 600, "evaluation": 300}


def reached(certificate):
    return [entry for entry in certificate.patterns if "stops at this stage" not in (entry.reason or "")]


def certified(cases, **options):
    return certify([cases], CertificationOptions(**options))


def only_entry(cases, **options):
    (entry,) = reached(certified(cases, **options))
    return entry


def roles(**sizes):
    return np.repeat(list(sizes), list(sizes.values()))


@pytest.mark.parametrize("n_tuning", [0, 30, 500])
@pytest.mark.parametrize("spread", [0, 0.4])
def test_21_clean_answers_decline_and_22_certify(n_tuning, spread):
    def entry(n):
        confidence = 0.95 - spread * np.random.default_rng(0).random(n + n_tuning)
        return only_entry(routed_cases(confidence, role=roles(tuning=n_tuning, calibration=n)))

    assert (entry(21).status, entry(21).n_missing, entry(21).cutoff) == ("declined", 1, None)
    assert "too few" in entry(21).reason
    passed = entry(22)
    assert (passed.status, passed.n_answered, passed.n_errors, passed.level) == ("certified", 22, 0, 0.1)
    assert passed.risk_bound == pytest.approx(1 - 0.1 ** (1 / 22))


def test_with_no_tuning_cases_any_22_or_more_clean_answers_certify():
    assert {only_entry(routed_cases([0.9] * n)).status for n in range(22, 260)} == {"certified"}


def test_split_test_faces_only_the_cases_that_did_not_choose_its_cutoff():
    assert only_entry(routed_cases([0.9] * 100), test="split").n_answered == 70
    thin = only_entry(routed_cases([0.9] * 25), test="split")
    assert thin.status == "declined"
    assert only_entry(routed_cases([0.9] * (25 + thin.n_missing)), test="split").status == "certified"


def test_declined_pattern_says_whether_more_cases_would_help():
    def entry(n, rate):
        cases = routed_cases([0.9] * n, np.arange(n) < rate * n)
        return only_entry(replace(cases, policy=PolicyRecord("fixed", answer_cutoff=0.5)))

    close = entry(100, 0.08)
    assert "8 of 100" in close.reason
    assert entry(25 * ((100 + close.n_missing) // 25 + 1), 0.08).status == "certified"
    assert "would not help" in entry(100, 0.2).reason
    assert entry(100, 0.2).n_missing is None


def test_each_entrys_counts_are_those_of_its_cutoff_and_target():
    cases = random_cases()
    cases = replace(cases, label=np.where(np.arange(len(cases)) % 50, cases.label, 1 - cases.label))
    calibration = cases.of_role("calibration")
    for target in ("reference", "label"):
        for entry in certified(cases, target=target).patterns:
            here = calibration.take(calibration.terminal == TASK.parse_pattern(entry.pattern))
            wrong = (here.prediction != getattr(here, target))[here.confidence >= entry.cutoff]
            assert (entry.n_routed, entry.n_answered, entry.n_errors) == (len(here), len(wrong), wrong.sum())
            assert entry.risk_bound == upper_bound(entry.n_errors, entry.n_answered, entry.level) <= 0.1


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_stored_certificate_decides_each_case_as_it_answers_them_all(kind):
    cases = random_cases(sizes=SIZES)
    original = certified(cases, **EVERY_KIND[kind])
    certificate = Certificate.from_json(json.loads(json.dumps(original.to_json(), allow_nan=False)))
    assert certificate.to_json() == original.to_json() == certified(cases, **EVERY_KIND[kind]).to_json()
    evaluation = cases.of_role("evaluation")
    assert 0 < certificate.answers(evaluation).mean() == certificate.evaluation["answered_fraction"]

    evaluation.probabilities[:4] = [[np.nan, np.nan], [1, np.nan], [np.inf, 0], [1, -np.inf]]
    evaluation.start[4:8], evaluation.terminal[8:12] = 3, 5
    decisions = list(map(certificate.decide, evaluation.start, evaluation.terminal, evaluation.probabilities))
    assert [decision.answered for decision in decisions] == certificate.answers(evaluation).tolist()
    assert not any(decision.answered for decision in decisions[:8])
    for decision, prediction in zip(decisions, evaluation.prediction, strict=True):
        assert decision.prediction == (prediction if decision.answered else None)
        assert bool(decision.reason) != decision.answered


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_evaluation_cases_have_no_say(kind):
    def verdicts(cases):
        entries = certified(cases, **EVERY_KIND[kind]).patterns
        return [replace(entry, evaluation=None) for entry in entries]

    cases = random_cases(sizes=SIZES)
    odd = np.where(cases.role == "evaluation", 5, cases.terminal)
    assert verdicts(cases.take(cases.role != "evaluation")) == verdicts(replace(cases, terminal=odd))


def test_failed_model_outputs_are_neither_answers_nor_evidence():
    certificate = certified(routed_cases([0.9] * 21 + [np.nan] * 50))
    assert (certificate.patterns[0].status, certificate.patterns[0].n_routed) == ("declined", 71)
    assert "50 calibration cases" in certificate.notes[0]
    assert "no finite confidence" in only_entry(routed_cases([np.nan] * 50)).reason


def test_undefined_figures_are_null():
    evaluation = certified(routed_cases([0.9] * 9, role=roles(calibration=5, evaluation=4))).evaluation
    assert evaluation["answered_fraction"] == 0
    assert evaluation["selective_risk"] is evaluation["worst_pattern_risk"] is None


def test_shares_from_tuning_take_their_patterns_from_it_and_decline_the_rest():
    terminal = np.repeat([1, 3, 1, 3, 7], [100, 100, 29, 28, 200])
    cases = routed_cases([0.9] * 457, terminal=terminal, role=roles(tuning=200, calibration=257))
    entries = certified(cases, **BY_TUNING).patterns
    assert [entry.status for entry in entries] == ["certified", "declined", "declined"]
    assert (entries[0].level, entries[1].n_missing) == (0.05, 1)
    assert "tuning" in entries[2].reason


@pytest.mark.parametrize(
    ("options", "ways"),
    [
        ({}, 3),
        ({"patterns": ["a", "b+a"]}, 2),
        ({"class_alpha": {"sick": 0.2}}, 6),
        ({"miss_cap": {"sick": 0.2}}, 4),
    ],
)
def test_with_no_tuning_cases_delta_is_shared_among_all_possible_claims(options, ways):
    cases = routed_cases(
        [0.9] * 200, prediction=np.arange(200) % 2, policy=PolicyRecord("p", answer_cutoff=0.5)
    )
    assert certified(cases, **BY_TUNING, **options).patterns[0].level == 0.1 / ways


def test_coarse_cell_pools_thin_patterns_and_claims_nothing_for_each():
    cases = routed_cases([0.9] * 24, terminal=np.repeat([3, 5], 12))
    assert {entry.status for entry in certified(cases).patterns} == {"declined"}
    certificate = certified(cases, cells="n_missing")
    assert [(entry.pattern, entry.n_answered) for entry in certificate.patterns] == [("1 missing", 24)]
    assert "No single pattern" in certificate.statement


@pytest.mark.parametrize("cells", ["pooled", "global_cutoff"])
def test_baselines_break_the_cap_within_a_pattern_and_say_so(cells):
    terminal, wrong = np.tile(np.repeat([1, 7], [900, 100]), 2), np.tile(np.arange(1000) >= 960, 2)
    cases = routed_cases([0.9] * 2000, wrong, terminal, roles(calibration=1000, evaluation=1000))
    certificate = certified(cases, cells=cells)
    assert (certificate.evaluation["worst_pattern_risk"], certificate.guarantee["per_pattern"]) == (
        0.4,
        False,
    )
    assert certified(cases).evaluation["worst_pattern_risk"] == 0


def test_cov_has_a_conformal_threshold_and_no_delta_or_bound():
    certificate = certified(routed_cases(1 - np.arange(1, 20) / 100), kind="cov")
    stored = certificate.to_json()
    assert stored["patterns"][0]["threshold"] == pytest.approx(0.18)
    assert not {"delta", "risk_bound", "cutoff"} & {*stored["guarantee"], *stored["patterns"][0]}
    assert certificate.decide(1, 1, [0.82 - 1e-7, 0.18]).prediction_set == (0,)
    assert certificate.decide(1, 1, [0.6, 0.4]).prediction_set == ()


def test_cov_with_six_cases_gives_the_full_set():
    certificate = certified(routed_cases([0.99] * 6), kind="cov")
    decision = certificate.decide(1, 1, [1.0, 0.0])
    assert (decision.answered, decision.prediction_set, decision.entry.n_missing) == (False, (0, 1), 3)


def test_cov_calibrates_at_alpha_times_a_min_and_checks_the_answer_rate():
    cases = routed_cases(1 - np.arange(1, 40) / 100)
    assert only_entry(cases, kind="cov", a_min=0.5).threshold == pytest.approx(0.38)
    noisy = routed_cases([0.9] * 200, np.arange(200) % 10 < 3, role=np.repeat(["tuning", "calibration"], 100))
    assert "less than a_min" in only_entry(noisy, kind="cov", a_min=0.5).reason


def test_cap_by_class_declines_the_answer_that_a_pattern_wide_cap_lets_through():
    prediction = np.repeat([0, 1], [1000, 100])
    cases = routed_cases([0.9] * 1100, np.arange(1100) < 70, prediction=prediction)
    assert only_entry(cases).status == "certified"
    entries = reached(certified(cases, class_alpha={"healthy": 0.05}))
    expected = [("healthy", 0.05, "declined"), ("sick", 0.1, "certified")]
    assert [(entry.emitted_class, entry.alpha, entry.status) for entry in entries] == expected


def test_cap_on_misses_holds_where_the_error_cap_alone_misses_most_of_the_sick():
    rng, role = np.random.default_rng(0), roles(tuning=4000, calibration=4000, evaluation=20_000)
    confidence = 1 - 0.3 * rng.random(len(role)) ** 3
    cases = routed_cases(confidence, rng.random(len(role)) > confidence, role=role)
    assert certified(cases, target="label").evaluation["answered_fraction"] == 1
    certificate = certified(cases, scope="pointwise", miss_cap={"sick": 0.2})
    assert 0.1 < certificate.evaluation["missed"]["sick"] <= 0.2
    assert certificate.evaluation["answered_fraction"] > 0.5
    (miss,) = certificate.misses
    assert (
        upper_bound(miss.n_missed, miss.n_cases, 0.1)
        <= 0.2
        < upper_bound(miss.n_missed + 1, miss.n_cases, 0.1)
    )


def test_cap_on_misses_with_too_few_of_the_class_declines():
    cases = routed_cases([0.9] * 200, np.arange(200) < 2)
    assert "there are 2" in only_entry(cases, miss_cap={"sick": 0.1}).reason


def audited_cases():
    """The reference model errs on 15% of one pattern's audit cases, which is under 2% of them all."""
    terminal = np.repeat([1, 7, 1, 7], [100, 100, 900, 100])
    cases = routed_cases([0.9] * 1200, terminal=terminal, role=roles(calibration=200, audit=1000))
    return replace(cases, label=(np.arange(1200) >= 1185).astype(int))


@pytest.mark.parametrize(("scope", "level"), [("pointwise", 0.05), ("simultaneous", 0.025)])
def test_audit_measures_the_reference_error_among_each_patterns_answers(scope, level):
    good, bad = reached(certified(audited_cases(), audit_cap=0.2, scope=scope))
    assert (good.status, bad.status) == ("certified", "declined")
    assert good.audit.label_risk_bound == 0.1 + upper_bound(0, 900, level)
    assert (bad.audit.n_answered, bad.audit.n_errors) == (100, 15)


def test_audit_adds_to_the_tested_bound_only_after_a_single_test():
    entry = certified(audited_cases(), audit_cap=0.2, test="split").patterns[0]
    assert entry.audit.label_risk_bound == entry.risk_bound + entry.audit.error_bound < 0.1


def test_starts_that_tuning_lacks_neither_count_nor_answer():
    role, start = roles(tuning=50, calibration=100), np.repeat([1, 3], [71, 79])
    certificate = certified(routed_cases([0.9] * 150, terminal=7, role=role, start=start))
    assert (reached(certificate)[0].n_routed, certificate.starts) == (21, {"a": 21})
    assert "79 calibration cases" in certificate.notes[0]


def test_cells_by_start_certify_each_start_on_its_own():
    start = np.repeat([1, 3], [100, 30])
    certificate = certified(routed_cases([0.9] * 130, np.arange(130) > 124, 7, start=start), cells="start")
    assert [certificate.decide(start, 7, [0.9, 0.1]).answered for start in (1, 3)] == [True, False]


def edited(column, row, value, **overrides):
    cases = random_cases(sizes={"tuning": 10, "calibration": 10, "audit": 10}, **overrides)
    values = getattr(cases, column).copy()
    values[row] = value
    return replace(cases, **{column: values})


FEW_UNITS = Population("these_units")


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        (edited("case_id", 11, "case10"), {}, "'case10' occurs twice"),
        (edited("case_id", 0, "case10", population=FEW_UNITS), {}, "occurs twice"),
        (edited("unit", 11, "case10"), {"per_unit": None}, "several cases in the calibration role"),
        (edited("unit", 21, "case20"), {"per_unit": None}, "several cases in the audit role"),
        (edited("unit", 0, "case19"), {}, "both the tuning and the calibration"),
        (edited("unit", 0, "case19", population=FEW_UNITS), {}, "both the tuning and the calibration"),
        (edited("unit", 20, "case10"), {}, "both the calibration and the audit"),
        (edited("reference", 10, NO_TARGET), {"target": "reference"}, "certification.target to label"),
        (edited("label", 10, NO_TARGET), {"target": "label"}, "no label"),
        (edited("label", 10, NO_TARGET), {"miss_cap": {"sick": 0.1}}, "no label"),
        (edited("label", 20, NO_TARGET), {"audit_cap": 0.2}, "audit cases have no label"),
        (edited("role", slice(10, 20), "evaluation"), {}, "calibration role"),
        (routed_cases([0.9] * 30), {"audit_cap": 0.2}, "audit role"),
        (routed_cases([0.9] * 30), {"class_alpha": {"ill": 0.1}}, "no class"),
        (routed_cases([0.9] * 30), {"patterns": ["z"]}, "no source"),
        (routed_cases([0.9] * 3, start=np.array([1, 1, 3])), {}, "starts are so rare"),
    ],
)
def test_cases_that_would_void_the_certificate_are_refused(cases, options, message):
    with pytest.raises(InputError, match=message):
        certified(cases, **options)


def test_repeated_units_are_allowed_for_those_units_only():
    certificate = certified(routed_cases([0.9] * 30, unit=np.full(30, "s1"), population=FEW_UNITS))
    assert certificate.patterns[0].status == "certified"
    assert "Nothing is promised for another unit" in certificate.statement


@pytest.mark.parametrize(
    "options",
    [
        *({name: value} for name in ("alpha", "delta", "split_fraction") for value in (0, 1, float("nan"))),
        {"kind": "riks"},
        {"class_alpha": {"sick": float("nan")}},
        {"n_starts": 0},
        {"confidence_weight": -1},
        {"seed": -1},
        {"family": "kfold", "folds": 1},
        {"family": "select", "max_cost": float("nan")},
        {"max_cost": 2},
        {"kind": "cov", "audit_cap": 0.2},
        {"a_min": 0.5},
        {"audit_cap": 0.1},
        {"audit_cap": 0.2, "target": "label"},
        {"cells": "map"},
        {"family": "sequential", "test": "split"},
    ],
    ids=str,
)
def test_options_that_cannot_work_are_refused_by_name(options):
    with pytest.raises(InputError, match=r"^certification\.") as refusal:
        CertificationOptions(**options)
    assert any(name in str(refusal.value) for name in options)
