"""What a fitted estimator is made of: the types that are safe to load, and any training rows."""

import re
import warnings
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.parts import check_may_import

# skops itself trusts scikit-learn's estimators and plain arrays. These only hold numbers or compute with
# them. A package cannot be trusted whole: making a numpy.memmap, say, overwrites a file.
_TRUSTED = {
    "collections": "OrderedDict defaultdict",
    "numpy": "dtype int32 int64 float32 float64",
    "numpy.random._generator": "Generator",
    "lightgbm.basic": "Booster",
    "lightgbm.sklearn": "LGBMClassifier",
    "xgboost.core": "Booster",
    "xgboost.sklearn": "XGBClassifier XGBRFClassifier",
    "sklearn._loss._loss": "CyHalfBinomialLoss CyHalfMultinomialLoss CyHalfSquaredError CyExponentialLoss",
    "sklearn._loss.link": "Interval IdentityLink LogitLink HalfLogitLink MultinomialLogit",
    "sklearn._loss.loss": "HalfBinomialLoss HalfMultinomialLoss HalfSquaredError ExponentialLoss",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
    "sklearn.compose._column_transformer": "make_column_selector _RemainderColsList",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_selection._mutual_info": "mutual_info_classif",
    "sklearn.feature_selection._univariate_selection": "f_classif f_regression chi2",
    "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels": "RBF Matern ConstantKernel WhiteKernel DotProduct Product Sum",
    "sklearn.linear_model._sgd_fast": "ModifiedHuber",
    "sklearn.metrics._dist_metrics": "EuclideanDistance64 ManhattanDistance64 MinkowskiDistance64",
    "sklearn.model_selection._split": "KFold StratifiedKFold ShuffleSplit StratifiedShuffleSplit",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
}
TRUSTED = frozenset(f"{module}.{name}" for module, names in _TRUSTED.items() for name in names.split())
# What a search needs only to be fitted. Loading a SciPy distribution would run text as code.
_OF_SEARCHING = ("param_grid", "param_distributions", "cv", "cv_results_", "scorer_", "scoring")
_KEPT_ROWS = re.compile(r"_fit_X|_X|X_|X_train_|X_fit_|support_vectors_|component_indices_|_fit_data")
_LIBRARIES = ("sklearn", "lightgbm", "xgboost", "torch", "numpy", "scipy", "routecert")
_MANY_ROWS = 20


def loaded(content: NDArray[np.uint8]) -> Any:
    """What skops stored. A type that is not trusted counts as code from outside."""
    from skops import io

    types = io.get_untrusted_types(data=content.tobytes())
    for name in sorted(set(types) - TRUSTED):
        check_may_import(name)
    with warnings.catch_warnings(action="ignore"):  # of versions: callers probe whether they matter
        return io.loads(content.tobytes(), trusted=types)


def texts_within(model: object) -> set[str]:
    return {part for part in _contents(model) if isinstance(part, str)}


def drop_search_settings(model: object) -> None:
    for part in _parts(model):
        if hasattr(type(part), "_run_search"):
            vars(part).update({name: None for name in _OF_SEARCHING if name in vars(part)})


def keeper_of_rows(model: object, n_columns: int) -> str | None:
    """The name of a part that holds training rows, as nearest neighbours and support vectors do."""
    for part in _parts(model):
        is_own = type(part).__module__.partition(".")[0] not in _LIBRARIES
        for name, value in getattr(part, "__dict__", {}).items():
            shape = _shape(value)
            is_table = len(shape) == 2 and shape[0] >= _MANY_ROWS and shape[1] == n_columns
            if (shape and _KEPT_ROWS.fullmatch(name)) or (is_own and is_table):
                return type(part).__name__
    return None


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, list) and value and isinstance(value[0], list | tuple):
        return len(value), len(value[0])
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return len(value), *value[0].shape
    return tuple(shape) if isinstance(shape := getattr(value, "shape", None), tuple) else ()


def _parts(model: object) -> Iterator[Any]:
    return (part for part in _contents(model) if hasattr(part, "__dict__"))


def _contents(model: object) -> Iterator[Any]:
    """Every object and text that it holds, however deeply."""
    waiting, seen = [model], dict[int, object]()
    while waiting:
        if id(part := waiting.pop()) in seen or isinstance(part, type | ModuleType | FunctionType):
            continue
        seen[id(part)] = part
        if isinstance(part, Mapping):
            waiting += [*part, *part.values()]
        elif isinstance(part, list | tuple | set) or (
            isinstance(part, np.ndarray) and part.dtype.kind in "OU"
        ):
            waiting += part.ravel().tolist() if isinstance(part, np.ndarray) else part
        elif isinstance(part, str) or hasattr(part, "__dict__"):
            yield part
            waiting += getattr(part, "__dict__", {}).values()
