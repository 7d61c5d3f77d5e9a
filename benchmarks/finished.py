"""Routing with a run's finished models, without writing to the run."""

import torch

from routecert import Pipeline
from routecert.acquire import PolicyOptions
from routecert.acquire.router import Router
from routecert.acquire.translation import needs_completions
from routecert.models import load_reference
from routecert.store.checkpoints import FinishedModel


def router_of(pipeline: Pipeline, policy: PolicyOptions) -> Router:
    run, completion = pipeline.run.folder, None
    if needs_completions(policy):
        completion = FinishedModel.load(run.model("completion"), "completion").completion()
    reference = load_reference(run.model("reference"), pipeline.data)
    return Router(
        pipeline.data,
        reference,
        completion,
        policy,
        torch.device("cpu"),
        progress=False,
        guarded=policy.guard,
    )
