"""The planner and its relatives, fitted on small generated data."""

import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import validity_auto
from routecert.acquire import PolicyOptions, planning
from routecert.acquire.encoded import EncodedCases
from routecert.acquire.loop import Loop
from routecert.acquire.router import Router
from routecert.acquire.translation import policy_from_json
from routecert.acquire.tuning import unguarded
from routecert.arrays import to_masks
from routecert.certify import CertificationOptions, certify
from routecert.datamodules import CaseSet, Synergy, UnitDataModule
from routecert.deploy import Acquire, Answer, Bundle
from routecert.errors import InputError
from routecert.study.resplits import resplit
from routecert.task import Source
from tests.runs import routecert

SIZES = {"reference": 600, "completion": 400, "tuning": 200, "calibration": 1000, "evaluation": 500}
LABEL = CertificationOptions()
POLICIES = [
    PolicyOptions("planner", budget=3, max_mean_cost=2.35),
    PolicyOptions("best_subset", max_mean_cost=2.35),
    PolicyOptions("learned_greedy", budget=3),
]


def router_for(data):
    """A table's plan needs no reference model."""
    return Router(data, None, PolicyOptions())


@pytest.fixture(scope="module")
def synergy():
    router = router_for(Synergy(sizes=SIZES))
    fitted = router.tune(LABEL, POLICIES)
    return router, fitted, router.route(fitted, ["tuning", "calibration", "evaluation"])


def routes_of(router, policy, batch, available=None):
    task = router.data.task
    predictor, cases = policy.predictor(task, None), EncodedCases.of(task, None, [batch])
    cases = cases if available is None else replace(cases, available=available)
    return Loop(predictor, policy).run(unguarded(cases, predictor))


def test_planner_branches_and_answers_all_where_no_fixed_subset_can(synergy):
    router, fitted, family = synergy
    planned, fixed = (certify([cases], LABEL).evaluation for cases in family[:2])
    assert set(map(router.data.task.pattern_name, fitted[0][1].menu)) == {
        "context+direct",
        "context+left+right",
    }
    assert planned["answered_fraction"] > 0.98
    assert planned["mean_cost"] <= 2.35 * 1.03
    assert (fixed["mean_cost"], len(set(family[1].terminal))) == (2, 1)
    assert fixed["answered_fraction"] < 0.9
    for cases, metrics in zip(family[:2], (planned, fixed), strict=True):
        assert cases.policy.forecast[1] == pytest.approx(metrics["answered_fraction"], abs=0.1)
    assert max(cases.cost.max() for cases in family) <= 3


@pytest.mark.parametrize("position", range(3), ids=[policy.name for policy in POLICIES])
def test_routes_ignore_the_batch_and_whatever_is_not_bought(synergy, position):
    router, policy = synergy[0], synergy[1][position][1]
    batch = next(iter(router.data.loader("evaluation")))
    clean = routes_of(router, policy, batch)
    unbought = ~to_masks(clean.observed, 5)
    assert unbought.any(axis=1).all()
    sources = {
        k: v.masked_fill(v.new_tensor(unbought[:, [i]]).bool(), np.nan)
        for i, (k, v) in enumerate(batch["sources"].items())
    }
    # A live case may never find out that a source it does not ask for is missing.
    spoilt = routes_of(router, policy, batch | {"sources": sources}, available=clean.observed)
    assert np.array_equal(spoilt.groups, clean.groups)
    assert np.array_equal(spoilt.probabilities, clean.probabilities)
    for row in range(20):
        alone = routes_of(router, policy, router.data.loader("evaluation").dataset[row])
        assert np.array_equal(alone.groups[0], clean.groups[row])
        np.testing.assert_allclose(alone.probabilities[0], clean.probabilities[row], atol=1e-5, rtol=0)
    assert (
        policy_from_json(json.loads(json.dumps(policy.to_json())), policy.weights).to_json()
        == policy.to_json()
    )


def test_infinity_in_a_bought_source_gives_no_prediction(synergy):
    router, batch = synergy[0], synergy[0].data.loader("evaluation").dataset[0]
    batch["sources"]["context"] = batch["sources"]["context"] + np.inf
    assert np.isnan(routes_of(router, synergy[1][0].policy, batch).probabilities).all()


def test_planning_routes_are_of_training_cases_and_agree_with_real_ones(synergy):
    splits, cases = synergy[0].data.splits, synergy[2][0]
    simulated, real = cases.of_role("planning"), cases.of_role("calibration")
    assert sorted(simulated.case_id) == sorted(
        [*splits.case_ids["reference"], *splits.case_ids["completion"]]
    )
    assert simulated.cost.mean() == pytest.approx(real.cost.mean(), abs=0.06)
    errors = [np.mean(own.prediction != own.label) for own in (simulated, real)]
    assert errors[0] == pytest.approx(errors[1], abs=0.03)


def test_held_out_cases_change_no_model_and_no_plan(synergy):
    class Changed(Synergy):
        def read(self):
            cases, first = super().read(), SIZES["reference"] + SIZES["completion"] + SIZES["tuning"]
            cases.values[first:] = 1e3
            cases.label[first:] = 0
            return cases

    ((record, _, _),) = router_for(Changed(sizes=SIZES)).tune(LABEL, POLICIES[:1])
    assert "weights" in record.settings["rule"]
    assert record == synergy[0].tune(LABEL, POLICIES[:1])[0][0]


class Gauges(UnitDataModule):
    """The first gauge settles most cases, the second the rest, and the third is noise."""

    n_cases = 2500

    def read(self):
        x = np.random.default_rng(0).normal(size=(self.n_cases, 3))
        sources = [Source("first"), Source("second", 4), Source("noise", 2)]
        values = {source.name: x[:, index] for index, source in enumerate(sources)}
        return CaseSet.from_arrays(sources, values, (x[:, 0] + 0.8 * x[:, 1] > 0).astype(int))


class ManyGauges(Gauges):
    n_cases = 8000


def measured(router, aims):
    fitted = router.tune(LABEL, [PolicyOptions("planner", **aim) for aim in aims])
    family = router.route(fitted, ["tuning", "calibration", "evaluation"])
    return [own.policy for own in fitted], [resplit([cases], LABEL, n_resplits=10).mean for cases in family]


@pytest.mark.slow
@pytest.mark.parametrize("split_seed", [0, 1, 2])
def test_aims_trade_answers_for_cost(split_seed):
    aims = [{}, {"min_answered": 0.8}, {"max_mean_cost": 1}, {"max_mean_cost": 0}]
    plans, (free, share, cheap, nothing) = measured(router_for(ManyGauges(split_seed=split_seed)), aims)
    assert free["answered_fraction"] > 0.95
    assert plans[1].forecast[1] == pytest.approx(0.8, abs=0.03)
    assert 0.75 < share["answered_fraction"] < min(0.9, free["answered_fraction"])
    assert 0 == nothing["mean_cost"] < 1 == cheap["mean_cost"] < share["mean_cost"] < free["mean_cost"]
    assert max(free["mean_cost"], plans[0].forecast[0]) < 4  # both gauges cost 5
    costs, shares = zip(*plans[1].frontier, strict=True)
    assert len(costs) >= 3
    assert (costs, shares) == (tuple(sorted(costs)), tuple(sorted(shares)))


def test_plan_with_no_aim_saves_on_few_cases_too():
    _, (free,) = measured(router_for(Gauges()), [{}])
    assert free["answered_fraction"] > 0.95
    assert free["mean_cost"] < 4


@pytest.mark.parametrize(
    ("masks", "test"),
    [
        ({"masking": "rates", "mask_rates": 0.5}, {"cells": "start"}),
        ({"masking": "rates", "mask_rates": 0.3, "buy_masked": False}, {"class_alpha": {"1": 0.2}}),
        ({}, {"patterns": ["first+second"], "kind": "cov"}),
    ],
)
def test_plan_suits_masked_starts_and_listed_patterns(masks, test):
    router, options = router_for(Gauges(**masks)), replace(LABEL, **test)
    fitted = router.tune(options, [PolicyOptions("planner", max_mean_cost=5)])
    (cases,) = router.route(fitted, ["tuning", "calibration", "evaluation"])
    assert not (cases.terminal & ~cases.available | cases.start & ~cases.terminal).any()
    assert certify([cases], options).evaluation["answered_fraction"] > 0.4
    assert "patterns" not in test or set(cases.terminal) == {0b011}


class HarderFold(ManyGauges):
    """In the test fold, the first gauge says less."""

    n_cases = 12_000

    def read(self):
        x = np.random.default_rng(0).normal(size=(self.n_cases, 2))
        fold = np.where(np.arange(self.n_cases) % 2, "test", "train")
        sources = [Source("first", mandatory=True), Source("second", 4)]
        label = np.where(fold == "test", 0.85, 1) * x[:, 0] + 0.8 * x[:, 1] > 0
        cases = CaseSet.from_arrays(sources, {"first": x[:, 0], "second": x[:, 1]}, label.astype(int))
        return replace(cases, fold=fold)


@pytest.mark.slow
def test_plan_survives_planning_cases_that_are_easier_than_its_test(monkeypatch):
    def answered():
        return measured(router_for(HarderFold()), [{}])[1][0]["answered_fraction"]

    cautious = answered()
    monkeypatch.setattr(planning, "CAUTION", 1)
    assert (HarderFold().may_shift, Gauges().may_shift) == (True, False)
    assert cautious > 0.9 > answered()


@pytest.mark.slow
def test_plan_leaves_room_for_more_misses_in_a_harder_test(monkeypatch):
    def missed_in_tuning():
        router, options = router_for(HarderFold()), replace(LABEL, miss_cap={"1": 0.05})
        (cases,) = router.route(router.tune(options, [PolicyOptions(max_mean_cost=2.5)]), ["tuning"])
        return (cases.probabilities[cases.label == 1, 0] >= 0.75).mean()

    cautious = missed_in_tuning()
    monkeypatch.setattr(planning, "CAUTION", 1)
    assert 0 < cautious < 0.9 * missed_in_tuning()


def test_too_few_targets_are_refused():
    class Unlabelled(Synergy):
        def read(self):
            cases = super().read()
            cases.label[SIZES["reference"] :] = -1
            return cases

    with pytest.raises(InputError, match="0 tuning cases have a target"):
        router_for(Unlabelled(sizes=SIZES)).tune(LABEL, POLICIES[:1])


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """The whole of `auto`, with a missing source, a prerequisite and a cap on misses."""
    run_dir = tmp_path_factory.mktemp("clinic")
    flags = [*validity_auto.CLAIMS["Simultaneous, with a cap on misses"]]
    return run_dir, *validity_auto.fit(0, flags, run_dir)


def test_certificates_of_auto_hold_and_the_harness_catches_lax_ones(clinic):
    _, own, cases = clinic
    honest = [own, *validity_auto.redrawn(cases, own.options, 60, 0)]
    assert validity_auto.holds(validity_auto.false_claims(honest, own.options), 0.1)
    assert np.mean([certificate.evaluation["answered_fraction"] for certificate in honest]) > 0.5
    lax = validity_auto.redrawn(cases, replace(own.options, alpha=0.16, miss_cap={"1": 0.16}), 30, 0)
    assert not validity_auto.holds(validity_auto.false_claims(lax, own.options), 0.1)


def test_bundle_serves_the_certified_plan_and_finds_absences_only_by_asking(clinic, tmp_path):
    run_dir, certificate, cases = clinic
    assert routecert("verify", run_dir) == 0
    assert routecert("export", "--run_dir", run_dir, "--out", tmp_path / "bundle") == 0
    bundle, cases = Bundle.load(tmp_path / "bundle"), cases.of_role("evaluation")
    answered, batch = certificate.answers(cases), next(iter(validity_auto.Clinic().loader("evaluation")))
    assert len(set(cases.terminal[:150])) > 1
    for row in range(150):
        at_hand, absent = {}, set()
        while isinstance(step := bundle.step(at_hand, unavailable=absent), Acquire):
            for name in step.sources:
                if batch["present"][row, bundle.task.names.index(name)]:
                    at_hand[name] = batch["sources"][name][row].numpy()
                else:
                    absent.add(name)
        assert step.pattern == bundle.task.pattern_name(int(cases.terminal[row]))
        assert isinstance(step, Answer) == answered[row]
        assert not answered[row] or step.prediction == cases.prediction[row]
