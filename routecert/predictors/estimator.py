"""A user's scikit-learn estimator as the specialist of one pattern. It is stored by skops, with no pickle."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Arrays, Floats
from routecert.errors import InputError
from routecert.estimators.contents import drop_search_settings, loaded
from routecert.estimators.spec import build, seeded
from routecert.predictors.specialists.folds import HELD_OUT, Folds

_VERSIONS = "Install the versions that the certificate lists under `libraries`, or certify again."
_PROBES, _AVERAGED = 16, 10
_DRIFT = 1e-4  # in a probability, between two machines or versions


class Estimator:
    """A fitted clone, which reads named columns and knows some of the classes."""

    def __init__(self, model: Any, names: Sequence[str], classes: Sequence[int], n_classes: int) -> None:
        self.model, self.names, self.classes, self.n_classes = model, list(names), list(classes), n_classes

    @classmethod
    def fitted(cls, spec: Mapping[str, Any], names: Sequence[str], cases: Folds, seed: int) -> Self:
        model, (classes, target) = build(spec), np.unique(cases.target, return_inverse=True)
        own = cls(seeded(model, seed), names, classes.tolist(), cases.n_classes)
        own._call(lambda frame: model.fit(frame, target), cases.columns)
        return own

    @classmethod
    def from_arrays(cls, stored: Mapping[str, NDArray[Any]]) -> Self:
        try:
            own = cls(**loaded(stored["estimator"]))
            is_same = np.allclose(own.probabilities(stored["probe"]), stored["probed"], atol=_DRIFT)
        except InputError:
            raise
        except Exception as error:  # another version may fail in any way
            raise InputError(
                f"The stored estimator does not work here ({error!r:.200}). {_VERSIONS}"
            ) from error
        if not is_same:
            raise InputError(
                f"The stored {type(own.model).__name__} predicts differently here than when it was "
                f"certified. {_VERSIONS}"
            )
        return own

    def to_arrays(self, columns: Floats, seed: int) -> Arrays:
        """With its outputs for some made-up cases, whose values are means over several of `columns`."""
        from skops import io

        drop_search_settings(self.model)
        size = _PROBES, columns.shape[1]
        ranks, ordered = (
            np.random.default_rng(seed).integers(len(columns) - _AVERAGED, size=size),
            np.sort(columns, 0),
        )
        probe = np.mean([np.take_along_axis(ordered, ranks + step, 0) for step in range(_AVERAGED)], axis=0)
        probed = self.probabilities(probe)
        if not np.allclose(self.probabilities(probe[-1:]), probed[-1:], atol=_DRIFT):
            raise InputError(
                f"The model {type(self.model).__name__} treats a case differently alone than in a batch, so "
                "a certificate would not cover live cases. Let it use no chance and no statistic of the "
                "batch."
            )
        return {"estimator": np.frombuffer(io.dumps(vars(self)), np.uint8), "probe": probe, "probed": probed}

    def probabilities(self, columns: Floats) -> Floats:
        found = np.full((len(columns), self.n_classes), np.nan, dtype=np.float32)
        if len(finite := np.flatnonzero(np.isfinite(columns).all(axis=1))):
            found[finite] = 0
            found[finite[:, None], self.classes] = self._call(self.model.predict_proba, columns[finite])
        return found

    def _call(self, method: Callable[[Any], Any], columns: Floats) -> Any:
        import pandas

        try:
            return method(pandas.DataFrame(columns.astype(np.float64), columns=self.names))
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"The model {type(self.model).__name__} failed on the columns {', '.join(self.names[:12])} "
                f"({' '.join(str(error).split())[:300]}). It must take any pattern's columns, as numbers."
            ) from error


def fit_estimator(
    spec: Mapping[str, Any], names: Sequence[str], cases: Folds, judged: Folds, seed: int
) -> tuple[Arrays, Floats]:
    """The clone that learnt from all training cases, and what clones that never saw them say of `judged`."""
    predicted = np.zeros((len(judged.fold), cases.n_classes), dtype=np.float32)
    with warnings.catch_warnings(action="once"):  # or each clone would repeat them
        for fold in (*range(cases.n_folds), HELD_OUT):
            learners = cases.take(cases.learners(fold))
            clone, rows = Estimator.fitted(spec, names, learners, seed), judged.fold == fold
            predicted[rows] = clone.probabilities(judged.columns[rows])
    return clone.to_arrays(learners.columns, seed), predicted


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
