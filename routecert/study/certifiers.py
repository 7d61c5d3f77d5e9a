"""Names for the certifiers that a resplit compares. Each is a change to the run's own options."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import yaml

from routecert.certify import CertificationOptions
from routecert.errors import InputError

OWN = "run"
NAMED: Mapping[str, Mapping[str, Any]] = {
    "pointwise": {"scope": "pointwise"},
    "simultaneous": {"scope": "simultaneous"},
    "tuned_start": {"test": "tuned_start"},
    "split": {"test": "split"},
    "per_pattern": {"cells": "pattern", "cell_map": {}, "patterns": []},
    "coarsened": {"cells": "n_missing", "cell_map": {}, "patterns": []},
    "pooled": {"cells": "pooled", "cell_map": {}, "patterns": []},
    "global_cutoff": {"cells": "global_cutoff", "cell_map": {}, "patterns": []},
    "cov": {"kind": "cov", "init_args": {}},
}


def named_certifiers(own: CertificationOptions, names: Sequence[str]) -> dict[str, CertificationOptions]:
    """The run's own certifier, then one for each name.

    A name joins, with commas, keys of `NAMED` and settings such as `alpha=0.05`. `all` stands for every
    key of `NAMED` that suits the run and differs from it.
    """
    certifiers = {OWN: own}
    for name in names:
        if name == "all":
            for key, changes in NAMED.items():
                with suppress(InputError):
                    if (options := replace(own, **changes)) != own:
                        certifiers[key] = options
        elif name != OWN:
            certifiers[name] = _changed(own, name)
    return certifiers


def _changed(own: CertificationOptions, name: str) -> CertificationOptions:
    from jsonargparse import ArgumentError, ArgumentParser

    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(CertificationOptions)
    settings = asdict(own)
    try:
        for key, value in yaml.safe_load("{" + re.sub(r"(^|,) *(\w+)=", r"\1\2: ", name) + "}").items():
            if key not in NAMED and key not in settings:
                raise InputError(f"{key!r} is neither one of {', '.join(NAMED)} nor a certification option.")
            settings |= NAMED.get(key, {key: value})
        return CertificationOptions(**parser.parse_object(settings).as_dict())
    except (yaml.YAMLError, ArgumentError, InputError) as error:
        raise InputError(
            f"Cannot use the certifier {name!r}: {' '.join(str(error).split()).rstrip('.')}. "
            "Write it like `pooled` or `simultaneous,alpha=0.05`."
        ) from None
