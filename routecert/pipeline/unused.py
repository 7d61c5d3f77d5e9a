"""Refusing an option that the chosen policy and certifier do not read."""

from collections.abc import Mapping
from typing import Any

from routecert.acquire.options import PolicyOptions
from routecert.acquire.translation import needs_completions, policy_class
from routecert.certify import CertificationOptions
from routecert.certify.translation import certifier_of
from routecert.errors import InputError


def refuse_unused(
    policy: PolicyOptions, certification: CertificationOptions, stored: Mapping[str, Any]
) -> None:
    """A value in the run's `stored` config passes, as it served the parts that the run was fitted with."""
    on_policy = f"on the {policy.name} policy. Drop it, or set policy.name to look_ahead"
    draws, certifier = needs_completions(policy), type(certifier_of(certification))
    has_starts = "n_starts" in certifier.model_fields and certification.test == "tuned_start"
    # By option: whether it is read, and what to say if it is not.
    uses = {
        "policy.tolerance": ("tolerance" in policy_class(policy.name).model_fields, on_policy),
        "policy.completions": (draws, on_policy),
        "policy.hypotheticals": (draws, on_policy),
        "certification.n_starts": (has_starts, _without("test tuned_start")),
        "certification.split_fraction": ("split_fraction" in certifier.model_fields, _without("test split")),
        "certification.selection_fraction": (certification.family == "select", _without("family select")),
        "certification.folds": (certification.family == "kfold", _without("family kfold")),
        "certification.audit_delta": (certification.audit_cap is not None, _without("audit_cap")),
    }
    for option, (is_read, remedy) in uses.items():
        group, name = option.split(".")
        options = policy if group == "policy" else certification
        allowed = getattr(type(options), name), stored.get(group, {}).get(name)
        if not is_read and getattr(options, name) not in allowed:
            raise InputError(f"{option} has no effect {remedy}.")


def _without(setting: str) -> str:
    return f"without certification.{setting}. Drop it, or set that too"
