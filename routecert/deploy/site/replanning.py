"""The policy of a new bundle: the old one, or one planned again on the site's tuning cases."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from routecert.acquire.head_predictor import HeadPredictor
from routecert.acquire.options import PLANNERS, STOP_OPTIONS, PolicyOptions
from routecert.acquire.planning.heads import Heads
from routecert.acquire.planning.own_heads import StoredHeads
from routecert.acquire.router import Fitted, Router
from routecert.certify import CertificationOptions
from routecert.deploy.bundle import Bundle
from routecert.errors import InputError
from routecert.networks.embedding import EmbeddedCases


def policy_options(bundle: Bundle, aims: Mapping[str, float]) -> PolicyOptions:
    """What the bundle's policy was fitted from, with any new aims. A family gives way to one policy."""
    options = PolicyOptions.from_json(bundle.certificate.provenance["policy_options"])
    changes: dict[str, Any] = {"family_cutoffs": [], "family_budgets": [], "continue_from": []}
    if set(aims) & set(STOP_OPTIONS):
        changes |= dict.fromkeys(STOP_OPTIONS)
    if "weights" in options.init_args:
        changes["init_args"] = options.init_args | {"weights": bundle.server.policy.weights}
    changes.update(aims)
    return replace(options, **changes)


def kept(bundle: Bundle) -> Fitted:
    """Whoever chose it from a family saw none of the site's cases."""
    assert bundle.certificate.policy is not None
    return replace(bundle.certificate.policy, calibration_aware=False), bundle.server.policy


def replanned(bundle: Bundle, router: Router, certification: CertificationOptions) -> Fitted:
    """With the bundle's models and guard as they are."""
    (old, policy), predictor = kept(bundle), bundle.server.engine.predictor
    if policy.has_own_models and router.options.name not in PLANNERS:
        raise InputError(
            f"The {router.options.name} policy learns from the training data, so it cannot be planned again "
            "here. Keep its costs and aims, and set replan to false."
        )

    def heads(cases: EmbeddedCases) -> Heads:
        assert isinstance(predictor, HeadPredictor)
        target = cases.label if certification.targets_label else cases.reference
        return StoredHeads(router.data.task, predictor, cases, target, router.options.seed)

    with torch.inference_mode(False):
        ((record, policy),) = router.tune(
            certification, [router.options], heads if policy.has_own_models else None
        )
    guard = {name: old.settings[name] for name in ("guard", "bank") if name in old.settings}
    return replace(record, settings={**record.settings, **guard}), policy
