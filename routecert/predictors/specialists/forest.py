"""A small forest, quick enough to fit anew for each pattern that is screened. It is never stored."""

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from routecert.arrays import Floats
from routecert.predictors.specialists.folds import HELD_OUT, Folds, spaced

_TREES, _LEARNERS = 8, 5000


def forest_probabilities(training: Folds, cases: Folds) -> Floats:
    """(n, C) for the cases. The even folds predict the odd ones, and the odd folds all others."""
    found = np.full((len(cases.fold), cases.n_classes), 1 / cases.n_classes, dtype=np.float32)
    is_odd = (cases.fold % 2 == 1) & (cases.fold != HELD_OUT)
    for parity, rows in enumerate((np.flatnonzero(is_odd), np.flatnonzero(~is_odd))):
        learners = np.flatnonzero((training.fold % 2 == parity) & (training.fold != HELD_OUT))
        if len(rows) and len(learners):
            own = training.take(spaced(learners, _LEARNERS))
            forest = ExtraTreesClassifier(_TREES, min_samples_leaf=2, random_state=0)
            forest.fit(own.columns, own.target)
            found[rows] = 0
            found[np.ix_(rows, forest.classes_)] = forest.predict_proba(cases.columns[rows])
    return found
