"""Routing with a run's finished models, without writing to the run."""

import torch

from routecert import Pipeline
from routecert.acquire import PolicyOptions
from routecert.acquire.router import Router
from routecert.acquire.translation import needs_completions
from routecert.models import load_reference
from routecert.networks.noise import NoiseBank
from routecert.predictors.loading import predictor_of
from routecert.store.checkpoints import FinishedModel


def router_of(pipeline: Pipeline, policy: PolicyOptions) -> Router:
    run, data, completing = pipeline.run.folder, pipeline.data, None
    if needs_completions(policy):
        completion = FinishedModel.load(run.model("completion"), "completion").completion()
        bank = NoiseBank.draw(completion.noise_size, policy.completions, policy.hypotheticals, policy.seed)
        completing = completion, bank, policy.is_direct
    reference = load_reference(run.model("reference"), data)
    models = predictor_of(
        data.task, reference, reference.shape.embedding_size, torch.device("cpu"), completing
    )
    return Router(
        data, models, policy, guarded=policy.guard, seed=pipeline.settings.stored["seed_everything"]
    )
