import json
import shutil

import lightning
import numpy as np
import pytest
import torch
import yaml

from examples.own_certifier import Bonferroni
from examples.own_data_set import Pumps
from routecert import Pipeline, Run
from routecert.acquire import Policy, PolicyOptions
from routecert.certify import CertificationOptions, Cov, load_run
from routecert.datamodules import CaseSet, UnitDataModule
from routecert.deploy import Bundle
from routecert.errors import InputError
from routecert.models import load_reference
from routecert.networks import ConditionalVAE
from routecert.pipeline import training
from routecert.store.files import FORMAT_VERSION
from routecert.task import Source
from tests.pipeline.conftest import TRAINER, small_data
from tests.runs import SMALL, certificate_of, reuse, routecert, succeed

STOP_RULE = ["--policy.name=stop_on_confidence", "--policy.confidence=direct"]


def test_objects_give_the_command_lines_run(trained, tmp_path):
    run = Pipeline(small_data(), run_dir=tmp_path, policy="look_ahead", trainer=TRAINER).fit()
    ours, theirs = run.certificate.to_json(), certificate_of(trained)
    for key in ("models", "routed", "config_hash", "try_id"):
        assert ours["provenance"][key] == theirs["provenance"][key]
    configs = [yaml.safe_load((folder / "config.yaml").read_text()) for folder in (tmp_path, trained)]
    assert configs[0] == configs[1]
    assert Run(tmp_path).certificate == run.certificate
    assert not (tmp_path / "wandb").exists()


@pytest.mark.parametrize(("few_weights", "expected"), [(training._FEW_WEIGHTS, 1), (10, 2)])
def test_only_a_small_network_trains_on_one_thread(tmp_path, monkeypatch, few_weights, expected):
    seen, before = set(), torch.get_num_threads()
    monkeypatch.setattr(training, "_FEW_WEIGHTS", few_weights)
    watch = lightning.pytorch.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: seen.add(torch.get_num_threads())
    )
    trainer = TRAINER | {"max_epochs": 1, "callbacks": [watch]}
    torch.set_num_threads(2)
    try:
        Pipeline(small_data(), run_dir=tmp_path, trainer=trainer, policy="buy_everything").fit()
        assert (seen, torch.get_num_threads()) == ({expected}, 2)
    finally:
        torch.set_num_threads(before)


def test_pipeline_trains_again_once_its_folder_is_gone(tmp_path):
    pipeline = Pipeline(
        small_data(),
        run_dir=tmp_path / "run",
        trainer=TRAINER | {"max_epochs": 1},
        completion=None,
        policy="buy_everything",
    )
    first = pipeline.fit().certificate
    shutil.rmtree(tmp_path / "run")
    assert pipeline.fit().certificate == first


def test_pipeline_takes_up_the_command_lines_run_and_refuses_another_config(run):
    parts = {"run_dir": run, "policy": "look_ahead", "trainer": TRAINER}
    cov = Pipeline(small_data(), certification=Cov(a_min=0.5), **parts).certify()
    assert "95% of the time" in cov.certificate.statement
    assert cov.verify() == []
    with pytest.raises(InputError, match="seed_everything was 0 and is now 1"):
        Pipeline(small_data(), seed=1, **parts).fit()


@pytest.fixture(scope="module")
def without_completions(tmp_path_factory):
    return succeed("fit", tmp_path_factory.mktemp("direct") / "run", *SMALL, *STOP_RULE)


def test_policy_that_needs_no_completions_trains_and_ships_none(without_completions, trained, tmp_path):
    assert not (without_completions / "checkpoints/completion").exists()
    certificate = certificate_of(without_completions)
    assert list(certificate["provenance"]["models"]) == ["reference"]
    assert certificate["evaluation"]["answered_fraction"] > 0.7
    Run(without_completions).export(tmp_path / "bundle")
    assert {path.name for path in (tmp_path / "bundle").iterdir()} == {
        "certificate.json",
        "manifest.json",
        "reference.safetensors",
        "seen.npz",
    }
    assert json.loads((tmp_path / "bundle/manifest.json").read_text())["format_version"] == FORMAT_VERSION
    cases = load_run(Run(without_completions).folder)[1][0].of_role("evaluation")
    batch = next(iter(small_data().loader("evaluation")))
    bundle = Bundle.load(tmp_path / "bundle")
    costs = [
        bundle.step({name: values[row].numpy() for name, values in batch["sources"].items()}).cost
        for row in range(30)
    ]
    assert costs == cases.cost[:30].tolist()


def test_completion_model_is_trained_on_first_need_and_not_run_without_need(
    without_completions, trained, tmp_path, monkeypatch
):
    run = shutil.copytree(without_completions, tmp_path / "run")
    succeed("test", run)
    succeed("compare", run, "--policies=[buy_everything]")
    assert not (run / "checkpoints/completion").exists()
    succeed("certify", run, "--policy.name=look_ahead", "--policy.confidence=completions")
    assert certificate_of(run)["provenance"]["routed"] == certificate_of(trained)["provenance"]["routed"]
    shutil.rmtree(run / "routed")
    monkeypatch.setattr(ConditionalVAE, "__init__", lambda *args, **kwargs: pytest.fail("built"))
    succeed("certify", run)
    assert (
        certificate_of(run)["provenance"]["try_id"]
        == certificate_of(without_completions)["provenance"]["try_id"]
    )


def test_report_of_such_a_run_shows_the_policies_that_were_compared(without_completions, tmp_path):
    run = shutil.copytree(without_completions, tmp_path / "run")
    succeed("compare", run, "--policies=[greedy]", "--budgets=[4]")
    assert routecert("report", run, "--figures", "--wandb.mode=disabled") == 0
    assert "greedy" in (run / "report/tables/policies.csv").read_text()


def test_script_that_reuses_both_checkpoints_of_such_a_run_still_works(
    without_completions, trained, tmp_path
):
    succeed("fit", tmp_path, *SMALL, *reuse(without_completions))
    assert certificate_of(tmp_path)["provenance"]["models"] == certificate_of(trained)["provenance"]["models"]


def test_completion_may_be_none_only_where_none_is_needed(tmp_path):
    # Two sources, as the planner's search over more would take most of the time.
    parts = {"data": Pumps(n_pumps=500), "trainer": TRAINER, "completion": None, "run_dir": tmp_path / "run"}
    for policy, cause in [
        ("greedy", "greedy needs completions"),
        (PolicyOptions("buy_nothing"), "confidence is completions"),
    ]:
        with pytest.raises(InputError, match=cause):
            Pipeline(policy=policy, **parts).fit()
    assert not (tmp_path / "run").exists()
    pipeline = Pipeline(policy="buy_everything", **parts)
    assert pipeline.fit().certificate.evaluation["mean_cost"] == 6
    assert routecert("certify", "--run_dir", tmp_path / "run") == 0
    compared = {row["policy"] for row in pipeline.compare(budgets=[6])["rows"]}
    assert compared == {
        "buy_nothing",
        "buy_everything",
        "stop_on_confidence",
        *(
            f"{name} (mean cost)"
            for name in ("stop_on_confidence", "planner", "best_subset", "learned_greedy")
        ),
        "learned_greedy",
    }


class Preferring(Policy):
    def choose(self, cases, market, predictor):
        return market.singles.best(self.weights["liking"], market.singles.affordable(cases, self.budget))


class Descending(Preferring):
    def fit(self, tuning):
        liking = torch.randn(5, requires_grad=True)
        (liking * tuning.state(tuning.available).embeddings.mean(dim=(0, 2))).sum().backward()
        return self.changed(weights={"liking": liking - liking.grad})


def test_policy_may_learn_by_gradients_and_chance_and_is_the_same_each_time(reusing, tmp_path):
    runs = [Pipeline(policy=Descending(), run_dir=tmp_path / name, **reusing).fit() for name in "ab"]
    assert runs[0].certificate == runs[1].certificate
    assert "weights" in runs[0].certificate.policy.settings["rule"]


class InMemory(UnitDataModule):
    def __init__(self, x: np.ndarray, y, scale: np.ndarray | None = None, **kwargs):
        super().__init__(**kwargs)
        self.x, self.y = x, y

    def read(self):
        return CaseSet.from_arrays(
            [Source("a"), Source("b")], {"a": self.x[:, :2], "b": self.x[:, 2:]}, self.y
        )


def test_data_set_may_hold_arrays_and_a_run_refuses_other_ones(tmp_path):
    x = np.random.default_rng(0).normal(size=(1500, 4))
    x[::7, 2:] = np.nan
    options = {
        "certification": CertificationOptions(target="label", alpha=0.25),
        "completion": None,
        "policy": "buy_everything",
    }
    options |= {"run_dir": tmp_path, "trainer": TRAINER}
    run = Pipeline(InMemory(x, x[:, 0] > 0, batch_size=32, complete_only=False), **options).fit()
    assert {entry.pattern for entry in run.certificate.patterns if entry.status == "certified"} == {
        "a (without b)",
        "a+b",
    }
    with pytest.raises(InputError, match="other data"):
        Pipeline(InMemory(x + 1, x[:, 0] > 0, batch_size=32, complete_only=False), **options).fit()


def test_ready_reference_model_gets_a_completion_model_trained_for_it(trained, tmp_path):
    reference = load_reference(trained / "checkpoints/reference/model.ckpt", small_data())
    run = Pipeline(
        small_data(), reference=reference, policy="greedy", run_dir=tmp_path / "run", trainer=TRAINER
    ).fit()
    assert run.certificate.evaluation["answered_fraction"] > 0.3
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == ["completion"]
    run.export(tmp_path / "bundle")
    with pytest.raises(InputError, match="allow_code"):
        Bundle.load(tmp_path / "bundle")
    first = run.certificate
    assert run.certify(alpha=0.2).certificate.provenance["routed"] == first.provenance["routed"]


def test_weights_that_a_policy_is_given_are_stored_with_the_run(reusing, tmp_path):
    def first_purchases(run):
        return set(load_run(run.folder)[1][0].route[:, 0])

    for liked in (1, 4):
        policy = Preferring(weights={"liking": torch.eye(5)[liked]})
        run = Pipeline(policy=policy, run_dir=tmp_path, **reusing).fit()
        assert first_purchases(run) == {1 << liked}
    shutil.rmtree(tmp_path / "routed")
    assert routecert("certify", "--run_dir", tmp_path) == 0
    assert first_purchases(run) == {16}
    for path in (tmp_path / "policies").iterdir():
        path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(InputError, match="missing or have changed"):
        run.export(tmp_path / "bundle")


def test_own_certifier_shares_delta_and_keeps_caps_on_misses(reusing, tmp_path):
    options = {"scope": "simultaneous", "target": "label", "alpha": 0.3, "miss_cap": {"worn": 0.08}}
    certifier = Bonferroni(cutoffs=tuple(np.linspace(0, 0.95, 5)))
    certification = CertificationOptions.of(certifier, **options)
    pipeline = Pipeline(policy="look_ahead", certification=certification, run_dir=tmp_path, **reusing)
    certificate = pipeline.fit().certificate
    certified = [entry for entry in certificate.patterns if entry.status == "certified"]
    (miss,) = certificate.misses
    assert certified
    assert 5 * sum(entry.level for entry in certified) + miss.level <= 0.1 + 1e-12
    assert all(entry.cutoff >= miss.floor > 0 for entry in certified)


def test_sampler_with_other_steps_does_not_inherit_the_routes_of_its_twin(trained, tmp_path):
    diffusion = [
        *SMALL,
        "--config=diffusion",
        reuse(trained)[0],
        "--trainer.max_epochs=1",
        "--policy.name=buy_nothing",
    ]
    one, two = (succeed("fit", tmp_path / str(n), *diffusion, f"--completion.steps={n}") for n in (1, 2))
    own, twin = (certificate_of(run)["provenance"] for run in (one, two))
    assert own["models"] == twin["models"]
    assert own["routed"] != twin["routed"]
    succeed("certify", one, reuse(two)[1])
    assert certificate_of(one)["provenance"]["routed"] == twin["routed"]
