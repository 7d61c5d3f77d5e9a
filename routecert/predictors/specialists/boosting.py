"""Gradient boosting. LightGBM grows the trees, which are then kept as arrays."""

import re

import lightgbm
import numpy as np

from routecert.arrays import Arrays
from routecert.predictors.specialists.folds import HELD_OUT, Folds
from routecert.predictors.specialists.trees import TREE_DEPTH

MAX_TREES = 1000  # per fold, which bounds the time to fit and to route
_FEWEST_ROUNDS = 20
_JUDGES = 4000


def fit_boosting(folds: Folds, seed: int) -> Arrays | None:
    """Rounds stop when the out-of-fold loss does. None where there are too many classes, or no judges.

    With `n_classes` of 1 the target is a number, whose errors are of size 1 or so.
    """
    per_round, width = folds.n_classes if folds.n_classes > 2 else 1, folds.columns.shape[1]
    judged = folds.judges(_JUDGES)
    checks = [judged[np.isin(folds.fold[judged], (k, HELD_OUT))] for k in range(folds.n_folds)]
    if per_round * _FEWEST_ROUNDS > MAX_TREES or not all(map(len, checks)):
        return None
    settings = {
        **({"objective": "multiclass", "num_class": per_round} if per_round > 1 else {"objective": "binary"}),
        **({"objective": "huber", "alpha": 1.5, "boost_from_average": False} if folds.n_classes == 1 else {}),
        "learning_rate": 0.1 if folds.n_classes == 2 else 0.25,
        "num_leaves": 16,
        "max_depth": TREE_DEPTH,
        "min_data_in_leaf": 10,
        "lambda_l2": 1.0,
        "max_delta_step": 4.0,  # a rare class's first steps would otherwise overshoot
        "feature_fraction": min(0.8, 2.5 / width**0.5),
        "max_bin": 255 if width <= 16 else 63 if width <= 64 else 15,
        "num_threads": 1,
        "seed": seed % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        "feature_pre_filter": False,
        "verbosity": -1,
    }
    fitted = lightgbm.cv(
        settings,
        lightgbm.Dataset(folds.columns, folds.target, params=settings),
        min(300, MAX_TREES // per_round),
        folds=[(folds.learners(k), rows) for k, rows in enumerate(checks)],
        callbacks=[lightgbm.early_stopping(6, verbose=False, min_delta=2e-4)],
        return_cvbooster=True,
    )["cvbooster"]
    assert isinstance(fitted, lightgbm.CVBooster)
    return tree_arrays(
        [booster.model_to_string(fitted.best_iteration) for booster in fitted.boosters], per_round
    )


def tree_arrays(forests: list[str], per_round: int) -> Arrays:
    """One table of nodes from each fold's model text. A leaf leads to itself, and node 0 adds nothing."""
    column, threshold, children, value = [0], [0.0], [(0, 0)], [0.0]
    roots: list[list[int]] = [[] for _ in forests]
    fields = re.compile(r"^(split_feature|threshold|left_child|right_child|leaf_value)=(.*)$", re.MULTILINE)
    for own, forest in zip(roots, forests, strict=True):
        for text in forest.split("end of trees")[0].split("\nTree=")[1:]:
            tree = {name: values.split() for name, values in fields.findall(text)}
            own.append(root := len(value))
            n_splits = len(tree["leaf_value"]) - 1
            leaves = range(root + n_splits, root + 2 * n_splits + 1)
            left, right = (
                [root + child if child >= 0 else leaves[~child] for child in map(int, tree[side])]
                for side in ("left_child", "right_child")
            )
            children += zip([*left, *leaves], [*right, *leaves], strict=True)
            column += [*map(int, tree["split_feature"]), *[0] * len(leaves)]
            threshold += [*map(float, tree["threshold"]), *[0.0] * len(leaves)]
            value += [*[0.0] * n_splits, *map(float, tree["leaf_value"])]
    padded = [own + [0] * (max(map(len, roots)) - len(own)) for own in roots]
    exact = np.array(threshold)
    rounded = exact.astype(np.float32)
    return {
        "roots": np.array(padded, dtype=np.int32).reshape(len(forests), -1, per_round),
        "column": np.array(column, dtype=np.int32),
        # Rounded down, so that a float32 takes the same side as under the exact threshold.
        "threshold": np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded),
        "children": np.array(children, dtype=np.int32).ravel(),
        "value": np.array(value, dtype=np.float32),
    }
