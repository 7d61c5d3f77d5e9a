import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from routecert.cases import PolicyRecord
from routecert.certify import CertificationOptions, certify
from routecert.cli import main
from routecert.errors import InputError
from routecert.splits import Population
from routecert.study import Resplits, class_outcomes, resplit, resplit_run
from routecert.study.certifiers import named_certifiers
from routecert.study.resplits import redrawn_roles
from tests.certify.synthetic import random_cases, routed_cases
from tests.study.runs import SMALL, seed_run

OPTIONS = CertificationOptions()


def test_only_the_population_roles_move_and_each_keeps_its_size():
    cases = random_cases(sizes={"tuning": 30, "calibration": 50, "audit": 10, "evaluation": 20, "unseen": 9})
    roles = list(redrawn_roles(cases, 20, seed=0))
    fixed = np.isin(cases.role, ["tuning", "unseen"])
    assert all((role[fixed] == cases.role[fixed]).all() for role in roles)
    assert all(Counter(role) == Counter(cases.role) for role in roles)
    assert len({role.tobytes() for role in roles}) == 20


@pytest.mark.parametrize(("kind", "stays_whole"), [("new_units", True), ("these_units", False)])
def test_a_unit_stays_in_one_role_unless_the_population_is_these_units(kind, stays_whole):
    cases = random_cases(sizes={"calibration": 40, "evaluation": 40}, population=Population(kind))
    cases = replace(cases, unit=(np.arange(80) // 10).astype(str))
    for role in redrawn_roles(cases, 5, seed=0):
        assert (len(set(zip(cases.unit, role, strict=True))) == 8) == stays_whole


def test_draws_follow_the_cases_whatever_their_order():
    cases = random_cases(sizes=SMALL)
    order = np.random.default_rng(1).permutation(len(cases))
    assert (next(redrawn_roles(cases, 1, 7))[order] == next(redrawn_roles(cases.take(order), 1, 7))).all()


def test_tallies_agree_with_certifying_each_draw_by_hand():
    cases = random_cases(3, SMALL)
    options = CertificationOptions(delta=0.6, scope="pointwise")  # loose, so that some draws exceed the cap
    result = resplit([cases], options, n_resplits=25)
    certificates = [certify([replace(cases, role=role)], options) for role in redrawn_roles(cases, 25, 0)]
    shares = [certificate.evaluation["answered_fraction"] for certificate in certificates]
    assert result.mean["answered_fraction"] == pytest.approx(np.mean(shares))
    assert result.std["answered_fraction"] == pytest.approx(np.std(shares, ddof=1))
    for tally in result.patterns:
        entries = [e for c in certificates for e in c.patterns if e.pattern == tally.name]
        counts = [
            (e.evaluation.n_errors, e.evaluation.n_answered) for e in entries if e.evaluation.n_answered
        ]
        assert tally.n_certified == sum(entry.status == "certified" for entry in entries)
        assert tally.mean_risk == pytest.approx(np.mean([k / n for k, n in counts]))
        assert tally.n_excess == sum(k / n > 0.1 for k, n in counts)
        p_values = [stats.binomtest(k, n, 0.1, alternative="greater").pvalue for k, n in counts]
        assert tally.n_significant == sum(p <= 0.05 for p in p_values)
    assert 0 < sum(t.n_significant for t in result.patterns) < sum(t.n_excess for t in result.patterns)


def test_pooling_hides_a_bad_pattern_that_per_pattern_certificates_decline():
    rng, role = np.random.default_rng(0), np.repeat(list(SMALL), 2000)
    terminal = np.where(rng.random(len(role)) < 0.1, 3, 1)
    wrong = rng.random(len(role)) < np.where(terminal == 3, 0.4, 0.02)
    cases = routed_cases(np.full(len(role), 0.9), wrong, terminal, role)
    own, pooled = (resplit([cases], o, n_resplits=10) for o in named_certifiers(OPTIONS, ["pooled"]).values())
    assert (own.worst_pattern.name, own.patterns[1].n_certified) == ("a", 0)
    assert (pooled.worst_pattern.name, pooled.worst_pattern.n_significant) == ("a+b", 10)
    assert pooled.worst_pattern.n_certified is None
    assert [(cell.n_certified, cell.n_excess) for cell in pooled.cells] == [(10, 0)]


def test_each_draw_is_evaluated_under_the_policy_that_it_chose():
    good = random_cases(sizes=SMALL)
    bad = replace(
        good, policy=PolicyRecord("bad"), probabilities=good.probabilities[:, ::-1], cost=good.cost * 0
    )
    result = resplit([bad, good], CertificationOptions(family="simultaneous"), n_resplits=3)
    assert result.mean["mean_cost"] > 2
    assert sum(t.n_answered for t in result.patterns) == pytest.approx(
        1800 * result.mean["answered_fraction"]
    )


def test_a_risk_that_no_draw_defines_stays_null():
    result = resplit([random_cases(sizes=dict.fromkeys(SMALL, 20))], OPTIONS, n_resplits=3)
    stored = json.loads(json.dumps(result.to_json(), allow_nan=False))
    assert (stored["mean"]["answered_fraction"], stored["mean"]["selective_risk"]) == (0, None)
    assert stored["worst_pattern"] is None
    assert Resplits.from_json(stored) == result


def test_class_outcomes_count_each_group_and_skip_unlabelled_cases():
    cases = routed_cases([0.9] * 6, terminal=[1, 1, 3, 3, 3, 3], prediction=[1, 0, 1, 1, 0, 0])
    cases = replace(cases, label=np.array([1, 1, 1, 0, 0, -1]), attributes={"sex": np.array(list("ffmmmm"))})
    found = {(o.group, o.true_class): o for o in class_outcomes(cases, [1, 1, 0, 1, 1, 1])}
    sick = found["(all)", "sick"]
    assert (sick.n_right, sick.n_wrong, sick.n_declined, sick.recall) == (1, 1, 1, 0.5)
    assert (sick.wrong_fraction, sick.declined_fraction) == (1 / 3, 1 / 3)
    assert (found["a+b", "sick"].recall, found["a+b", "healthy"].recall) == (None, 0.5)
    assert {group for group, _ in found} == {"(all)", "a", "a+b", "(rare values)"}
    many = replace(cases.take(np.arange(30) % 6), unit=np.arange(30).astype(str))
    found = {(o.group, o.true_class): o for o in class_outcomes(many, [1] * 30)}
    assert (found["f", "healthy"].n_cases, found["m", "healthy"].n_cases) == (0, 10)
    assert class_outcomes(replace(cases, label=np.full(6, -1)), [1] * 6) == []


def test_certifiers_combine_names_and_settings():
    name = "simultaneous,alpha=5e-2,class_alpha={=1+1: 0.2}"
    wanted = CertificationOptions(alpha=0.05, scope="simultaneous", class_alpha={"=1+1": 0.2})
    assert named_certifiers(OPTIONS, [name]) == {"run": OPTIONS, name: wanted}


def test_all_leaves_out_what_the_run_is_or_cannot_be():
    names = named_certifiers(CertificationOptions(miss_cap={"sick": 0.1}), ["all"])
    assert list(names) == ["run", "pointwise", "split", "coarsened", "pooled"]


@pytest.mark.parametrize("name", ["poled", "alpha=2", "alpha=x", "seed=1.5", "alpha={", "cov,looks=2"])
def test_a_bad_certifier_is_refused_by_name(name):
    with pytest.raises(InputError, match="Cannot use the certifier"):
        named_certifiers(OPTIONS, [name])


def test_command_repeats_exactly_without_torch_and_leaves_the_certificate(tmp_path):
    run = seed_run(tmp_path, 0)
    certificate, result = (run / "certificate.json").read_bytes(), run / "resplits.json"
    args = ["resplits", "--run_dir", str(run), "--resplits", "5", "--certifiers", "pooled"]
    assert main(args) == 0
    first = result.read_bytes()
    result.unlink()
    script = f"import sys, routecert.cli; routecert.cli.main({args}); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert result.read_bytes() == first
    assert main(args) == 0  # now from the stored result
    assert result.read_bytes() == first
    assert (run / "certificate.json").read_bytes() == certificate
    assert len(list((run / "certificates").iterdir())) == 1
    stored, fields = json.loads(first), json.loads(certificate)["evaluation"].keys()
    assert stored["mean"].keys() == stored["std"].keys() == fields


def test_stored_resplits_are_not_reused_for_other_cases_or_draws(tmp_path):
    def answered(**options):
        return resplit_run(tmp_path, **{"n_resplits": 3, **options}).resplits["run"].mean["answered_fraction"]

    seed_run(tmp_path, 0)
    figures = [answered(), answered(n_resplits=4), answered(seed=1), answered()]
    seed_run(tmp_path, 1)
    assert figures[0] == figures[-1]
    assert len({*figures, answered()}) == 4


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--resplits", "0"], "1 or more"),
        (["--resplit_seed", "-1"], "0 or more"),
        (["--run_dir", "no"], "no has"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, capsys, args, message):
    assert main(["resplits", "--run_dir", str(seed_run(tmp_path, 0)), *args]) == 2
    assert message in capsys.readouterr().err
