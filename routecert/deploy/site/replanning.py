"""The policy of a new bundle: the old one, or one planned again on the site's tuning cases."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from routecert.acquire.options import PLANNERS, STOP_OPTIONS, PolicyOptions
from routecert.acquire.router import Fitted, Router
from routecert.certify import CertificationOptions
from routecert.deploy.bundle import Bundle
from routecert.errors import InputError
from routecert.predictors.base import Predictor
from routecert.task import Task


def policy_options(bundle: Bundle, aims: Mapping[str, float]) -> PolicyOptions:
    """What the bundle's policy was fitted from, with any new aims. A family gives way to one policy."""
    options = PolicyOptions.from_json(bundle.certificate.provenance["policy_options"])
    changes: dict[str, Any] = {"family_cutoffs": [], "family_budgets": [], "continue_from": []}
    if set(aims) & set(STOP_OPTIONS):
        changes |= dict.fromkeys(STOP_OPTIONS)
    if "weights" in options.init_args:
        changes["init_args"] = options.init_args | {"weights": bundle.policy.weights}
    changes.update(aims)
    return replace(options, **changes)


def priced_models(bundle: Bundle, task: Task) -> Predictor | None:
    """The bundle's models, for the same task at a site's own prices."""
    if (models := copy.copy(bundle.models)) is not None:
        models.task = task
    return models


def kept(bundle: Bundle) -> Fitted:
    """Whoever chose it from a family saw none of the site's cases."""
    assert bundle.certificate.policy is not None
    return Fitted(replace(bundle.certificate.policy, calibration_aware=False), bundle.policy)


def replanned(bundle: Bundle, router: Router, certification: CertificationOptions) -> Fitted:
    """With the bundle's models and guard as they are."""
    if bundle.policy.has_own_models and router.options.name not in PLANNERS:
        raise InputError(
            f"The {router.options.name} policy learns from the training data, so it cannot be planned again "
            "here. Keep its costs and aims, and set replan to false."
        )
    predictor = bundle.policy.predictor(router.data.task, router.models)
    (fitted,), old = router.tune(certification, [router.options], predictor), kept(bundle).record
    same = {name: old.settings[name] for name in ("guard", "bank") if name in old.settings}
    return fitted._replace(record=replace(fitted.record, settings={**fitted.record.settings, **same}))
