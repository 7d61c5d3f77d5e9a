"""Gradient boosting. LightGBM grows the trees, which are then kept and run as tensors."""

import re
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from routecert.networks.specialists.folds import HELD_OUT, Folds
from routecert.networks.specialists.tensors import Weights

_DEPTH = 7
_MAX_TREES = 1400  # per fold, which bounds the time to fit and to route
_JUDGES = 6000
_BLOCK_NODES = 1 << 18  # walked at once, to stay in the cache


def fit_boosting(folds: Folds, seed: int) -> Weights | None:
    """Rounds stop when the out-of-fold loss does. None where there are too many classes, or no judges."""
    import lightgbm  # only planning needs it

    per_round, width = folds.n_classes if folds.n_classes > 2 else 1, folds.columns.shape[1]
    judged = folds.judges(_JUDGES)
    checks = [
        judged[(folds.fold[judged] == k) | (folds.fold[judged] == HELD_OUT)] for k in range(folds.n_folds)
    ]
    if per_round > _MAX_TREES / 20 or not all(map(len, checks)):
        return None
    settings = {
        **({"objective": "multiclass", "num_class": per_round} if per_round > 1 else {"objective": "binary"}),
        "learning_rate": 0.22 if per_round > 1 else 0.06,
        "num_leaves": 20,
        "max_depth": _DEPTH,
        "min_data_in_leaf": 10,
        "lambda_l2": 1.0,
        "max_delta_step": 4.0,  # a rare class's first steps would otherwise overshoot
        "feature_fraction": min(0.8, 2.5 / width**0.5),
        "max_bin": 255 if width <= 64 else 31,
        "num_threads": torch.get_num_threads(),
        "seed": seed % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        "feature_pre_filter": False,
        "verbosity": -1,
    }
    fitted = lightgbm.cv(
        settings,
        lightgbm.Dataset(folds.columns.cpu().numpy(), folds.target.cpu().numpy(), params=settings),
        min(400, _MAX_TREES // per_round),
        folds=[(folds.learners(k).cpu().numpy(), rows.cpu().numpy()) for k, rows in enumerate(checks)],
        callbacks=[lightgbm.early_stopping(10, verbose=False, min_delta=1e-4)],
        return_cvbooster=True,
    )["cvbooster"]
    assert isinstance(fitted, lightgbm.CVBooster)
    forests = [booster.model_to_string(fitted.best_iteration) for booster in fitted.boosters]
    return {
        name: tensor.to(folds.columns.device) for name, tensor in tree_tensors(forests, per_round).items()
    }


def tree_tensors(forests: list[str], per_round: int) -> Weights:
    """One table of nodes from each fold's model text. A leaf leads to itself, and node 0 adds nothing."""
    column, threshold, children, value = [0], [0.0], [(0, 0)], [0.0]
    roots: list[list[int]] = [[] for _ in forests]
    for own, forest in zip(roots, forests, strict=True):
        for text in forest.split("end of trees")[0].split("\nTree=")[1:]:
            tree = {name: values.split() for name, values in re.findall(r"^(\w+)=(.*)$", text, re.MULTILINE)}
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
        "roots": torch.tensor(padded, dtype=torch.int32).view(len(forests), -1, per_round),
        "column": torch.tensor(column, dtype=torch.int32),
        # Rounded down, so that a float32 takes the same side as under the exact threshold.
        "threshold": torch.from_numpy(np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded)),
        "children": torch.tensor(children, dtype=torch.int32).flatten(),
        "value": torch.tensor(value),
    }


def boosting_logits(trees: Mapping[str, Tensor], columns: Tensor, models: slice) -> Tensor:
    roots, sums = trees["roots"][models], []
    for block in columns.split(max(1, _BLOCK_NODES // roots.numel())):
        node, cells = roots.flatten().repeat(len(block)), block.flatten()
        first_cell = torch.arange(0, len(cells), block.shape[1], dtype=torch.int32, device=cells.device)
        first_cell = first_cell.repeat_interleave(roots.numel())
        for _ in range(_DEPTH):
            read = cells.index_select(0, trees["column"].index_select(0, node).add_(first_cell))
            goes_right = read > trees["threshold"].index_select(0, node)
            node = trees["children"].index_select(0, node.mul_(2).add_(goes_right))
        sums.append(trees["value"].index_select(0, node).view(len(block), *roots.shape).sum(dim=2))
    logits = torch.cat(sums).transpose(0, 1)
    return functional.pad(logits, (1, 0)) if logits.shape[2] == 1 else logits
