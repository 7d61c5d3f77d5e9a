"""A part that could not work, or could give a false certificate, is refused with the cause."""

from dataclasses import replace

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from examples.own_certifier import Bonferroni
from examples.own_encoder import Gated
from examples.own_vae import BoundedVAE
from routecert import Pipeline
from routecert.acquire import Policy, PolicyOptions
from routecert.certify import CertificationOptions, Certifier, Cov
from routecert.datamodules import CaseSet, RoleDataModule, UnitDataModule
from routecert.errors import InputError
from routecert.models import CompletionModule, ReferenceModule, VAEModule
from routecert.networks import CompletionNetwork, CompletionShape, Encoder
from routecert.task import Source
from tests.pipeline.conftest import TRAINER, small_data


class NoChoice(Policy):
    pass


class NoVerdict(Certifier):
    pass


class OwnSets(Cov):
    pass


class NoForward(Encoder):
    def build(self, form, shape):
        pass


class TooWide(Gated):
    def forward(self, values):
        return super().forward(values).repeat(1, 2)


class CentredOnTheBatch(Gated):
    def forward(self, values):
        return super().forward(values - values.mean(dim=0))


class Wrapping(Gated):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone


class NoObjective(CompletionModule):
    def make_network(self, n_sources, embedding_size):
        return BoundedVAE(CompletionShape(n_sources, embedding_size, 4, 2), 3.0)


class NoSample(CompletionNetwork):
    pass


class MakesNoSample(VAEModule):
    def make_network(self, n_sources, embedding_size):
        return NoSample(CompletionShape(n_sources, embedding_size, 4, 2))


class Noisy(BoundedVAE):
    def sample(self, condition, missing, noise):
        return super().sample(condition, missing, torch.randn_like(noise))


class MakesNoisy(VAEModule):
    def make_network(self, n_sources, embedding_size):
        return Noisy(CompletionShape(n_sources, embedding_size, 4, 2), limit=3.0)


class Images(UnitDataModule):
    def read(self):
        return CaseSet.from_arrays([Source("a")], {"a": torch.rand(99, 1, 2, 2, 2)}, label=[0, 1, 0] * 33)


class NoSplit(RoleDataModule):
    def read(self):
        return small_data().read()


class Ragged(UnitDataModule):
    def read(self):
        return CaseSet.from_arrays([Source("a")], {"a": [[1.0], [2.0]]}, label=[0, 1, 0])


class OnlyPredicts:
    def predict(self, sources):
        pytest.fail("asked")


def encoding(encoder, source="xray"):
    return {"reference": ReferenceModule(encoders={source: encoder})}


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (lambda: {"policy": f"{__name__}.NoChoice"}, "NoChoice lacks `choose`"),
        (lambda: {"policy": f"{__name__}.NoVerdict"}, "is no Policy. Subclass routecert.acquire.Policy"),
        (lambda: {"policy": object()}, "is no Policy"),
        (lambda: {"policy": "nowhere.Mine"}, "Cannot import nowhere.Mine.*PYTHONPATH"),
        (lambda: {"policy": PolicyOptions("greedy", init_args={"depth": 2})}, "Greedy has no option depth"),
        (
            lambda: {"policy": PolicyOptions(f"{__name__}.Cheating", min_answered=0.5)},
            "no effect on Cheating",
        ),
        (lambda: {"certification": f"{__name__}.NoVerdict"}, "NoVerdict lacks `certify_cell`"),
        (lambda: {"certification": object()}, "is no Certifier"),
        (
            lambda: {"certification": CertificationOptions.of(Bonferroni(), family="sequential")},
            "replace your",
        ),
        (lambda: {"certification": CertificationOptions.of(Bonferroni(), a_min=0.5)}, "only with kind cov"),
        (
            lambda: {"certification": CertificationOptions.of(OwnSets(), looks=2)},
            "only with kind risk",
        ),
        (
            lambda: {
                "certification": CertificationOptions(kind="routecert.certify.Cov", miss_cap={"worn": 0.1})
            },
            "only with kind risk",
        ),
        (lambda: {"certification": "routecert.certify.certifiers.baselines.GlobalCutoff"}, "is internal"),
        (lambda: encoding(NoForward()), "NoForward lacks `forward`"),
        (lambda: encoding(nn.Linear(8, 8)), "is no Encoder"),
        (lambda: encoding(TooWide()), r"TooWide.forward gave \(8, 16\)"),
        (lambda: encoding(CentredOnTheBatch()), "differently alone than in a batch"),
        (lambda: encoding(Wrapping(nn.Linear(2, 2))), "argument backbone of Wrapping is no plain value"),
        (lambda: encoding({"class_path": "vector", "init_args": {"depth": 2}}), "depth"),
        (lambda: encoding("vectr"), "one of vector, series, beats, ecg"),
        (lambda: encoding(Gated(), "x-ray"), "'x-ray' is no source"),
        (lambda: {"reference": nn.Linear(2, 2)}, "Linear lacks `encode`"),
        (lambda: {"completion": NoObjective()}, "NoObjective lacks `objective`"),
        (lambda: {"completion": MakesNoSample()}, "NoSample lacks `sample`"),
        (lambda: {"completion": nn.Identity()}, "Identity lacks `noise_size`"),
        (lambda: {"data": UnitDataModule()}, "lacks `read`"),
        (lambda: {"data": NoSplit()}, "NoSplit lacks `split`"),
        (lambda: {"data": [1, 2]}, "list lacks `task`"),
        (lambda: {"completion": MakesNoisy()}, "Noisy.complete treats a case differently"),
        (lambda: {"data": Images()}, "no encoder for source 'a'"),
        (lambda: {"data": Ragged()}, r"'a' has the shape \(2, 1\)"),
        (lambda: {"trainer": {"max_epoch": 2}}, "max_epoch"),
        (lambda: {"policy": PolicyOptions(tolerance=0.5)}, "policy.tolerance has no effect on the planner"),
        (lambda: {"policy": PolicyOptions(completions=4)}, "policy.completions has no effect"),
        (lambda: {"model": LogisticRegression()}, "Only a planner can use your model"),
        (lambda: {"model": OnlyPredicts()}, "needs more of a model than its predictions"),
        (lambda: {"model": OnlyPredicts(), **encoding(Gated())}, "no use for encoders"),
        (
            lambda: {"policy": "planner", "reference": OnlyPredicts(), "model": LogisticRegression()},
            "`model` is not fitted",
        ),
    ],
)
def test_part_is_refused_before_anything_is_written(tmp_path, parts, message):
    usual = {"data": small_data(), "policy": "look_ahead", "trainer": TRAINER}
    with pytest.raises(InputError, match=message):
        Pipeline(**usual | parts(), run_dir=tmp_path / "run").fit()
    assert not (tmp_path / "run").exists()


class Cheating(Policy):
    how: str = ""

    def choose(self, cases, market, predictor):
        singles, confidence = market.singles, cases.probabilities.amax(dim=1, keepdim=True)
        allowed = singles.affordable(cases, self.budget)
        return {
            "overspends": lambda: ~cases.observed,
            "buys again": lambda: singles.members[0].expand_as(allowed),
            "gives indices": lambda: allowed.long().argmax(dim=1),
            "reads the batch": lambda: singles.best(
                -singles.costs, allowed & (confidence <= confidence.median())
            ),
            "tosses coins": lambda: singles.best(torch.rand(allowed.shape), allowed),
        }[self.how]()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("overspends", "more than the budget"),
        ("buys again", "observed or unavailable"),
        ("gives indices", "boolean tensor"),
        ("reads the batch", "differently alone"),
        ("tosses coins", "differently alone"),
    ],
)
def test_policy_whose_routes_could_not_be_served_gets_no_certificate(reusing, tmp_path, how, message):
    with pytest.raises(InputError, match=message):
        Pipeline(policy=Cheating(how=how, budget=6), run_dir=tmp_path, **reusing).fit()
    assert not (tmp_path / "certificate.json").exists()


class IgnoresTheFloor(Certifier):
    def certify_cell(self, cell):
        return replace(cell.entry, status="certified", cutoff=0.0)


def test_certifier_cannot_answer_below_the_floor_of_a_cap_on_misses(reusing, tmp_path):
    options = CertificationOptions.of(IgnoresTheFloor(), miss_cap={"worn": 0.05})
    with pytest.raises(InputError, match="keeps its caps"):
        Pipeline(policy="buy_everything", certification=options, run_dir=tmp_path, **reusing).fit()


def test_class_that_no_other_process_could_import_certifies_but_is_not_exported(reusing, tmp_path):
    class Local(Policy):
        def choose(self, cases, market, predictor):
            return ~cases.observed

    run = Pipeline(policy=Local(), run_dir=tmp_path, **reusing).fit()
    assert run.verify() == []
    with pytest.raises(InputError, match="could not import"):
        run.export(tmp_path / "bundle")
