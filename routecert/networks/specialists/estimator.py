"""A user's scikit-learn estimator as the specialist of one pattern. It is stored by skops, with no pickle."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor

from routecert.errors import InputError
from routecert.networks.specialists.estimator_spec import build
from routecert.networks.specialists.folds import HELD_OUT, Folds
from routecert.networks.specialists.tensors import Weights
from routecert.parts import check_may_import

_TRUSTED = ("sklearn", "xgboost", "lightgbm", "numpy", "scipy", "collections")
_PROBES = 16
_DRIFT = 1e-4  # in a probability, between two machines or versions


class Estimator:
    """A fitted clone, which reads named columns and knows some of the classes."""

    def __init__(self, model: Any, names: Sequence[str], classes: Sequence[int], n_classes: int) -> None:
        self.model, self.names, self.classes, self.n_classes = model, list(names), list(classes), n_classes

    @classmethod
    def fitted(cls, spec: Mapping[str, Any], names: Sequence[str], cases: Folds, seed: int) -> "Estimator":
        model, (classes, target) = build(spec), cases.target.unique(return_inverse=True)
        unseeded = [k for k, v in model.get_params().items() if k.endswith("random_state") and v is None]
        own = cls(model.set_params(**dict.fromkeys(unseeded, seed)), names, classes.tolist(), cases.n_classes)
        own._call(lambda frame: model.fit(frame, target.cpu().numpy()), cases.columns)
        return own

    @classmethod
    def loaded(cls, stored: Mapping[str, Tensor]) -> "Estimator":
        from skops import io

        content = stored["estimator"].cpu().numpy().tobytes()
        types = io.get_untrusted_types(data=content)
        for name in types:
            if name.partition(".")[0] not in _TRUSTED or not isinstance(resolve_name(name), type):
                check_may_import(name)
        own = cls(**io.loads(content, trusted=types))
        if not torch.allclose(own.probabilities(stored["probe"]), stored["probed"], atol=_DRIFT):
            raise InputError(
                f"The stored {type(own.model).__name__} predicts differently here than when it was "
                "certified. "
                "Install the versions that the certificate lists under `libraries`, or certify again."
            )
        return own

    def stored(self, columns: Tensor, random: torch.Generator) -> Weights:
        """With its outputs for some made-up cases, which mix the values of the cases `columns`."""
        from skops import io

        drawn = torch.randint(
            len(columns), (_PROBES, columns.shape[1]), generator=random, device=random.device
        )
        probe = columns.gather(0, drawn)
        probed = self.probabilities(probe)
        if not torch.allclose(self.probabilities(probe[-1:]), probed[-1:], atol=_DRIFT):
            raise InputError(
                f"The model {type(self.model).__name__} treats a case differently alone than in a batch, so "
                "a "
                "certificate would not cover live cases. Let it use no chance and no statistic of the batch."
            )
        content = torch.frombuffer(bytearray(io.dumps(vars(self))), dtype=torch.uint8)
        return {"estimator": content.to(columns.device), "probe": probe, "probed": probed}

    def probabilities(self, columns: Tensor) -> Tensor:
        found = columns.new_full((len(columns), self.n_classes), torch.nan)
        if (finite := columns.isfinite().all(dim=1)).any():
            own = np.zeros((int(finite.sum()), self.n_classes), dtype=np.float32)
            own[:, self.classes] = self._call(self.model.predict_proba, columns[finite])
            found[finite] = torch.from_numpy(own).to(columns.device)
        return found

    def _call(self, method: Callable[[Any], Any], columns: Tensor) -> Any:
        import pandas

        try:
            return method(pandas.DataFrame(columns.double().cpu().numpy(), columns=self.names))
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"The model {type(self.model).__name__} failed on the columns {', '.join(self.names[:12])} "
                f"({' '.join(str(error).split())[:300]}). It must take any pattern's columns, as numbers."
            ) from error


def fit_estimator(
    spec: Mapping[str, Any], names: Sequence[str], cases: Folds, judged: Folds, random: torch.Generator
) -> tuple[Weights, Tensor]:
    """The clone that learnt from all training cases, and what clones that never saw them say of `judged`."""
    seed, predicted = (
        random.initial_seed() % 2**31,
        judged.columns.new_zeros(len(judged.fold), cases.n_classes),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("once")  # or each clone would repeat them
        for fold in (*range(cases.n_folds), HELD_OUT):
            learners = cases.take(cases.learners(fold))
            clone, rows = Estimator.fitted(spec, names, learners, seed), judged.fold == fold
            predicted[rows] = clone.probabilities(judged.columns[rows])
    return clone.stored(learners.columns, random), predicted


def libraries_of(spec: Any) -> dict[str, str]:
    """The installed version of each distribution that the estimator needs."""
    owners = metadata.packages_distributions()
    needed = {name for module in {"sklearn", "skops", *_modules(spec)} for name in owners.get(module, ())}
    return {name: metadata.version(name) for name in sorted(needed)}


def check_libraries(libraries: Mapping[str, str]) -> None:
    for name, version in libraries.items():
        try:
            metadata.version(name)
        except metadata.PackageNotFoundError:
            raise InputError(
                f"This policy's models need {name}, which is not installed. Run `pip install "
                f"{name}=={version}`."
            ) from None


def _modules(spec: Any) -> set[str]:
    if isinstance(spec, Mapping):
        own = {spec[key].partition(".")[0] for key in ("class_path", "import") if key in spec}
        return own | _modules(list(spec.values()))
    return {name for item in spec for name in _modules(item)} if isinstance(spec, list) else set()
