"""New units, the bill, planned looks, a stated prevalence, and δ by size."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import validity_claims
from benchmarks.unit_worlds import LARGE_UNITS_ERR, TWO_CLASSES, usual_worlds
from routecert.cases import NO_TARGET, PolicyRecord
from routecert.certify import Certificate, CertificationOptions, certify, certify_table
from routecert.certify.procedures.bill import mean_bound
from routecert.certify.sampling import drawable
from routecert.certify.simulation import simulate_certificate
from routecert.errors import InputError
from routecert.splits import Population
from routecert.study.resplits import resplit
from tests.certify.synthetic import random_cases, routed_cases

STEEP, GENTLE = usual_worlds()
QUICK = {
    "all right or all wrong: all",
    "small units err: all",
    "large units err: auto",
    "small units err: all at once, no tuning units",
    "8 patterns on the edge: no tuning table",
    "small units cost more: bill",
    "on the edge: 4 looks, as declared",
    "24% sick, then 40%: stated prevalence",
}
CHECKS = {f"{check.world}: {check.method}": check for check in validity_claims.CHECKS}


def drawn(world=STEEP, **n_units):
    return world.draw(np.random.default_rng(0), **n_units)


def certified(cases, **options):
    return certify([cases], CertificationOptions(target="label", **options))


@pytest.mark.parametrize("name", sorted(QUICK))
def test_claim_holds_on_a_hard_world(name):
    assert CHECKS[name].run(60)[2]


@pytest.mark.parametrize(
    "name", [name for name, check in CHECKS.items() if check.cheats and "2 declared" not in name]
)
def test_harness_catches_the_cheat(name):
    assert any(not CHECKS[name].run(repeats)[2] for repeats in (10, 40, 200))


def test_all_cases_of_100_units_answer_far_more_than_one_of_each():
    def share(per_unit):
        draws = (GENTLE.draw(np.random.default_rng(seed), tuning=100, calibration=100) for seed in range(40))
        return np.mean([GENTLE.truth(certified(cases, per_unit=per_unit))[1] for cases in draws])

    assert share("one") < 0.55 < 0.72 < share("all")


def test_bet_is_the_product_over_units_of_their_mean_excess():
    """Each unit has one right answer at the pattern among four cases, so it gains a quarter as much."""

    def status(n_units):
        units = np.arange(n_units).repeat(4).astype(str)
        cases = routed_cases([0.9] * len(units), terminal=[1, 3, 3, 3] * n_units, unit=units)
        cases = replace(cases, role=np.where(units.astype(int) < 10, "tuning", "calibration"))
        return certified(cases, per_unit="all", scope="pointwise").patterns[0].status

    needed = int(np.ceil(np.log(10) / np.log(1 + 0.99 / 0.9 * 0.1 / 4)))
    assert (status(10 + needed - 1), status(10 + needed)) == ("declined", "certified")


@pytest.mark.parametrize(("n_units", "chosen"), [(30, "one"), (200, "all")])
def test_auto_chooses_on_the_tuning_cases_alone(n_units, chosen):
    cases = drawn(tuning=100, calibration=n_units)
    all_wrong = replace(cases, label=np.where(cases.role == "tuning", cases.label, 1 - cases.prediction))
    for each in (cases, all_wrong):
        assert certified(each, per_unit="auto").to_json()["per_unit"] == chosen


@pytest.mark.parametrize(
    "options",
    [{"kind": "cov"}, {"test": "split"}, {"family": "select"}, {"prevalence": {"sick": 0.4}}],
    ids=str,
)
def test_what_needs_independent_cases_refuses_all_and_gets_one_from_auto(options):
    with pytest.raises(InputError, match="per_unit all does not go with"):
        CertificationOptions(per_unit="all", **options)
    certificate = certified(drawn(tuning=100, calibration=200), per_unit="auto", **options)
    assert certificate.per_unit == "one"
    assert 100 < certificate.calibration["n_cases"] <= 200


def test_repeated_units_are_refused_if_per_unit_is_null():
    with pytest.raises(InputError, match=r"set certification\.per_unit"):
        certified(drawn(calibration=50), per_unit=None)


def test_misses_audit_monitor_and_resplits_count_each_unit_once():
    cases = drawn(tuning=60, calibration=200, audit=150, evaluation=80)
    options = CertificationOptions(per_unit="all", miss_cap={"sick": 0.3}, audit_cap=0.2)
    certificate = certify([cases], options)
    entry = certificate.patterns[0]
    assert entry.n_answered > 2000
    assert entry.risk_bound <= entry.alpha
    assert 40 < certificate.misses[0].n_cases < 80
    assert 100 < entry.audit.n_answered <= 150
    assert certificate.calibration["patterns"] == {"cheap": 200}
    assert resplit([cases], options, n_resplits=2).patterns[0].n_routed == 2 * 80


def test_reported_rates_weigh_each_unit_equally():
    role = ["calibration"] * 30 + ["evaluation"] * 10
    units = np.array([*map(str, range(30)), *["large"] * 9, "small"])
    cases = routed_cases([0.9] * 40, np.arange(40) == 39, role=role, unit=units)
    assert certified(cases, per_unit="all").evaluation["selective_risk"] == pytest.approx(0.5)


@pytest.mark.parametrize("kind", ["new_units", "these_units"])
def test_ten_units_are_too_few_and_the_certificate_says_so(kind):
    cases = replace(drawn(tuning=3, calibration=10), population=Population(kind, unit="subject"))
    certificate = certified(cases, per_unit="all")
    assert "too few subjects to certify new ones: calibration has 10" in " ".join(certificate.notes)
    if kind == "new_units":
        assert certificate.patterns[0].reason.startswith("too few units: 10 to test")
    else:
        assert "Nothing is promised for another subject" in certificate.statement


def test_simulation_draws_whole_units_and_takes_single_cases_too():
    tuning, options = drawn(tuning=150), CertificationOptions(per_unit="all")
    assert simulate_certificate([tuning], options, 15, draws=3)["answered_fraction"] == 0
    assert simulate_certificate([tuning], options, 150, draws=3)["answered_fraction"] > 0.75
    singles = [random_cases(sizes={"tuning": 500})]
    assert simulate_certificate(singles, options, 500, draws=3) == simulate_certificate(
        singles, CertificationOptions(), 500, draws=3
    )


def test_bill_is_stated_in_the_sentence_and_stored():
    cases = random_cases(sizes={"tuning": 500, "calibration": 1500, "evaluation": 1900})
    certificate = certified(cases, bill_delta=0.05)
    bill, seen = certificate.to_json()["bill"], certificate.evaluation
    n_answered = round(1900 * seen["answered_fraction"])
    assert bill["answered_bound"] == pytest.approx(stats.beta.ppf(0.025, n_answered, 1901 - n_answered))
    assert seen["mean_cost"] + 0.05 < bill["cost_bound"] < seen["mean_cost"] + 0.12
    assert (
        f"At least {int(1000 * bill['answered_bound']) / 10:g}% of cases are answered. The mean cost is at "
        f"most {np.ceil(100 * bill['cost_bound']) / 100:.2f}. Those two bounds hold with probability at "
        "least 95% over the evaluation cases."
    ) in certificate.statement
    assert Certificate.from_json(certificate.to_json()).to_json() == certificate.to_json()
    unbilled = certified(cases, bill_delta=None)
    assert (unbilled.patterns, unbilled.to_json()["bill"]) == (certificate.patterns, None)


def test_bill_needs_no_labels_and_refuses_evaluation_cases_that_calibrated():
    cases = random_cases()
    unlabelled = replace(cases, label=np.where(cases.role == "evaluation", NO_TARGET, cases.label))
    assert certified(unlabelled, bill_delta=0.05).bill == certified(cases, bill_delta=0.05).bill
    with pytest.raises(InputError, match="both the calibration and the evaluation role"):
        certified(replace(cases, unit=np.append(cases.unit[:-1], cases.unit[1500])), bill_delta=0.05)


def test_bill_leaves_out_what_cannot_be_bounded():
    cases = random_cases()
    assert certified(cases.take(cases.role != "evaluation")).bill is None
    dearer_than_all_sources = certified(replace(cases, cost=cases.cost * 2)).bill
    assert dearer_than_all_sources.cost_bound is None
    assert dearer_than_all_sources.answered_bound > certified(cases).bill.answered_bound > 0.5


def test_cost_bound_allows_for_a_rare_dear_case_that_the_sample_missed():
    assert 1 - 0.05 ** (1 / 100) <= mean_bound(np.zeros(100), np.zeros(1000), 1.0, 0.05) < 0.04


def test_looks_divide_every_delta():
    cases = random_cases(sizes={"tuning": 900, "calibration": 900, "audit": 900, "evaluation": 900})
    shared = {"audit_cap": 0.3, "miss_cap": {"sick": 0.2}}
    looking = certify([cases], CertificationOptions(looks=4, bill_delta=0.04, **shared))
    once = certify([cases], CertificationOptions(delta=0.025, audit_delta=0.0125, bill_delta=0.01, **shared))
    assert (looking.patterns, looking.misses) == (once.patterns, once.misses)
    assert looking.bill.cost_bound == once.bill.cost_bound
    assert "at least 85% over" in looking.statement
    assert "allows for 4 looks" in looking.statement


def test_sample_has_the_stated_prevalence_whatever_calibration_had():
    cases = drawn(TWO_CLASSES, tuning=500, calibration=3000, evaluation=3000)
    certificate = certified(cases, prevalence={"sick": 0.6}, miss_cap={"sick": 0.5})
    assert certificate.misses[0].n_cases / certificate.calibration["n_cases"] == pytest.approx(0.6, abs=0.04)
    assert certificate.evaluation["n_cases"] < 1300
    assert "It assumes that cases are 60% sick" in certificate.statement


def test_sample_is_the_largest_that_runs_short_in_one_draw_of_a_hundred():
    size = drawable([240, 760], [0.4, 0.6])
    assert stats.binom.sf(240, size, 0.4) <= 0.01 < stats.binom.sf(240, size + 1, 0.4)


@pytest.mark.parametrize(
    ("prevalence", "message"),
    [
        ({"sick": 0.7, "healthy": 0.7}, "more than 1"),
        ({"sick": 0.2, "healthy": 0.7}, "adds up to 0.9"),
        ({"ill": 0.2}, "no class"),
        ({"sick": 1.5}, "less than 1"),
        ({"sick": 0.2}, "No calibration case is of the class sick"),
    ],
)
def test_impossible_prevalence_is_refused(prevalence, message):
    with pytest.raises(InputError, match=message):
        certified(routed_cases([0.9] * 30), prevalence=prevalence)


def test_delta_is_shared_by_the_tuning_counts_and_adds_up():
    tuning = {"pattern": ["a"] * 300 + ["b"] * 100, "confidence": [0.9] * 400, "correct": [1] * 400}
    columns = ["a"] * 100 + ["b"] * 300, [0.8] * 400, [1] * 400
    certificate = certify_table(*columns, tuning=tuning, shares_from="tuning", delta_shares="by_size")
    assert [entry.level for entry in certificate.patterns] == pytest.approx([0.075, 0.025])


def test_cov_judges_a_min_without_looking_at_calibration():
    def reason(tuning_errors, calibration_errors):
        wrong = np.append(np.arange(100) < tuning_errors, np.arange(100) < calibration_errors)
        cases = routed_cases([0.9] * 200, wrong, role=np.repeat(["tuning", "calibration"], 100))
        certificate = certified(cases, kind="cov", a_min=0.5)
        return certificate.patterns[0].reason or " ".join(certificate.notes)

    assert reason(0, 0) == ""
    assert "0.0% of its tuning cases" in reason(30, 0)
    assert "Its coverage holds, but" in reason(0, 30)


def test_statement_gives_the_starts_the_availability_and_the_guard():
    cases = drawn(LARGE_UNITS_ERR, calibration=50)
    guarded = replace(cases, policy=PolicyRecord("blind", {"guard": {}}))
    plain, with_guard = (certified(each, per_unit="one").statement for each in (cases, guarded))
    assert "It assumes that every case starts with nothing observed." in plain
    assert "It assumes that the calibration units are independent" in plain
    assert max(len(sentence.split()) for sentence in with_guard.split(". ")) <= 20
    assert "Each unit counts equally" in plain
    assert ("guard" in plain, "guard" in with_guard) == (False, True)


def test_absurd_sizes_are_refused_at_once():
    with pytest.raises(InputError, match="folds is 10000000"):
        CertificationOptions(family="kfold", folds=10**7)
    with pytest.raises(InputError, match="up to 100,000"):
        resplit([random_cases()], CertificationOptions(), n_resplits=10**9)


def test_notebook_shows_a_table_with_names_as_text():
    certificate = certify_table(["<script>"] * 22 + [*map(str, range(500))], [0.9] * 522, [1] * 522)
    shown = certificate._repr_html_()
    assert "<td>&lt;script&gt;</td><td>certified</td>" in shown
    assert (shown.count("<tr>"), "451 more" in shown) == (51, True)
    assert repr(certificate) == "<Certificate: risk, alpha=0.1, delta=0.1, 1 of 501 entries certified>"
