"""A site with a bundle and cases of its own."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import routecert as library
from routecert.cases import RoutedCases
from routecert.datamodules import Simulated
from routecert.deploy import Bundle, recertify
from routecert.errors import InputError
from routecert.store.files import hash_file
from tests.deploy.tables import SOURCES, clinic
from tests.runs import refusal, routecert

HOME = clinic(1200)
# Its quick test reads high, so the old model calls many of the well sick.
SITE, LATER = (clinic(n, seed, shift=1.6, first=seed * 10_000) for n, seed in ((1500, 1), (4000, 2)))


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("home"), LogisticRegression(max_iter=500)
    library.fit(
        HOME, "y", SOURCES, unit="patient", max_mean_cost=2, model=model, run_dir=folder / "run"
    ).export(folder / "bundle")
    return folder / "bundle"


@pytest.fixture
def bundle(old, tmp_path):
    """A link, so that each test has its own count of tries."""
    (tmp_path / "old").symlink_to(old)
    return tmp_path / "old"


def served(bundle):
    routes = Bundle.load(bundle).predict(LATER)
    answers = routes[routes.status == "answered"]
    wrong = (answers.prediction != LATER.y[answers.index]).groupby(answers.pattern).mean()
    return len(answers) / len(routes), np.max(wrong.to_numpy(), initial=0), routes.cost.mean()


def test_new_bundle_keeps_the_cap_that_the_old_one_breaks_with_no_lightning_or_wandb(bundle, tmp_path):
    before = {path: hash_file(path) for path in bundle.iterdir()}
    SITE.to_csv(tmp_path / "site.csv", index=False)
    script = (
        "import sys; sys.modules.update(lightning=None, wandb=None); from routecert.cli import run; run()"
    )
    flags = [
        bundle,
        tmp_path / "site.csv",
        "--out",
        tmp_path / "new",
        "--costs",
        "lab=2",
        "--max_mean_cost=2.8",
    ]
    done = subprocess.run(
        [sys.executable, "-c", script, "recertify", *flags], check=True, capture_output=True
    )
    assert b"new patient drawn like the site's" in done.stdout
    (_, risk_before, _), (answered, risk, cost) = served(bundle), served(tmp_path / "new")
    assert risk <= 0.1 < risk_before
    assert answered > 0.85
    assert cost < 2.8 * 1.05
    assert {path: hash_file(path) for path in bundle.iterdir()} == before
    assert routecert("verify", tmp_path / "new") == 0


def test_plan_is_blind_to_the_cases_that_test_it_and_to_their_order(bundle, tmp_path):
    first = recertify(bundle, SITE, tmp_path / "first", id_column="patient", alpha=0.15)
    tested = RoutedCases.load(next((tmp_path / "first.run/routed").iterdir())).of_role("calibration").unit
    changed = SITE.assign(y=SITE.y.mask(SITE.patient.isin(tested), 3 - SITE.y))[::-1]
    second = recertify(bundle, changed, tmp_path / "second", id_column="patient", alpha=0.15)
    assert second.policy == first.policy != Bundle.load(bundle).certificate.policy
    # The changed labels did reach the test, which then certifies nothing.
    assert first.calibration["answered_fraction"] > second.calibration["answered_fraction"] == 0


def test_site_does_not_inherit_trust_in_the_confidences(bundle, tmp_path):
    assert Bundle.load(bundle).certificate.options.confidence_weight > 0
    assert recertify(bundle, SITE, tmp_path / "new").options.confidence_weight == 0


def test_tries_and_looks_are_counted_across_new_bundles(bundle, tmp_path):
    def tried(name, cases, **options):
        return recertify(bundle, cases, tmp_path / name, **options).provenance

    assert [
        tried(name, SITE, delta=delta)["n_tries"] for name, delta in (("a", 0.1), ("b", 0.1), ("c", 0.2))
    ] == [1, 1, 2]
    assert [tried(f"look{n}", LATER[:n], looks=2)["look"] for n in (300, 600)] == [1, 2]
    with pytest.raises(InputError, match="look 3"):
        tried("look900", LATER[:900], looks=2)
    assert not (tmp_path / "look900").exists()


@pytest.mark.parametrize(
    ("cases", "flags", "message"),
    [
        (pd.concat([SITE, HOME[:400].assign(patient=range(400))]), [], "of the cases were used"),
        (HOME.assign(patient=SITE.patient).round(1), [], "of the cases were used"),
        (HOME[:40].assign(patient=SITE.patient), [], "of the cases were used"),
        (SITE.assign(patient=[f"P{number}" for number in range(len(SITE))]), [], "of the units were used"),
        (SITE.assign(y=SITE.y.mask(SITE.index == 4, 9)), [], "case 5 has the label '9'"),
        (SITE.assign(y=SITE.y.mask(SITE.index == 4)), [], "case 5 has no label"),
        (SITE[:20], [], "needs 22 even if none is answered wrongly. Supply at least 28"),
        (
            SITE[:200],
            ["--miss_cap", "2=0.01", "--no-replan"],
            "cases of the class 2, and a cap of 0.01 needs 230",
        ),
        (SITE.drop(columns=["lab_sugar", "lab_salt"]), [], "lack the source lab"),
        (SITE.drop(columns="patient"), [], "no column 'patient'"),
        (SITE, ["--costs", "scan=1"], "'scan' is no source"),
    ],
)
def test_bad_cases_are_refused_by_name(bundle, tmp_path, capsys, cases, flags, message):
    cases.to_csv(tmp_path / "site.csv", index=False)
    assert message in refusal(
        capsys, "recertify", bundle, tmp_path / "site.csv", "--out", tmp_path / "new", *flags
    )
    assert not (tmp_path / "new").exists()


def test_new_bundle_knows_its_own_cases_and_a_site_may_reuse_names(bundle, tmp_path):
    recertify(bundle, SITE.assign(patient=clinic(len(SITE)).patient), tmp_path / "new", own_ids=True)
    with pytest.raises(InputError, match="About 100% of the cases"):
        recertify(tmp_path / "new", SITE, tmp_path / "newer")
    with pytest.raises(InputError, match="stays as it is"):
        recertify(bundle, SITE, bundle / "inside")


def test_one_case_of_each_unit_is_tested_or_all_by_betting(bundle, tmp_path):
    visits = SITE.assign(patient=[f"q{row // 5}" for row in range(len(SITE))])
    one, every = (
        recertify(bundle, visits, tmp_path / way, per_unit=way).calibration["n_cases"]
        for way in ("one", "all")
    )
    assert every == 5 * one


def test_policy_with_completions_is_kept_for_arrays(bundle_dir, tmp_path):
    mixture = Simulated().mixture
    values, components = mixture.draw(900, np.random.default_rng(77))
    arrays = dict(zip(mixture.task.names, values.swapaxes(0, 1), strict=True))
    np.savez(
        tmp_path / "site.npz", **arrays, label=np.array(mixture.task.classes)[mixture.labels[components]]
    )
    certificate = recertify(bundle_dir, tmp_path / "site.npz", tmp_path / "new")
    assert certificate.options.targets_label
    before, after = (Bundle.load(own).predict(arrays) for own in (bundle_dir, tmp_path / "new"))
    assert after.route.equals(before.route)
    assert (after.status == "answered").any()
