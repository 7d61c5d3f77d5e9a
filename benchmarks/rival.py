"""An afternoon's work, done well: scikit-learn on the best fixed subset, then `certify_table`."""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from routecert.acquire.encoded import EncodedCases
from routecert.certify import CertificationOptions, certify_table
from routecert.protocols import RoleData

ROLES = ("reference", "completion", "tuning", "calibration", "evaluation")
FINALISTS = 3
SCREENED_CASES = 5000
SMALL = 2000  # below this many training cases, the tuning role is too small to choose by
# Logistic regression stops at 300 iterations, which on pixels is short of its tolerance.
warnings.filterwarnings("ignore", category=ConvergenceWarning)


@dataclass(frozen=True)
class Rows:
    """Every case, with one block of columns per source: NaN in blank cells, and categories one-hot."""

    blocks: list[np.ndarray]
    present: np.ndarray
    label: np.ndarray
    role: np.ndarray
    case_id: np.ndarray

    @classmethod
    def of(cls, data: RoleData) -> "Rows":
        roles = [EncodedCases.of(data.task, None, list(data.loader(role))) for role in ROLES]
        cases, blocks = EncodedCases.join(roles), []
        for index, source in enumerate(data.task.sources):
            columns = list(cases.values[source.name].T[:, :, None])
            for name, known in source.format.categories.items():
                place = source.format.channels.index(name)
                columns[place] = np.where(
                    np.isnan(columns[place]), np.nan, columns[place] == np.arange(len(known))
                )
            blocks.append(
                np.where(cases.present[:, None] >> index & 1, np.hstack(columns), np.nan).astype(np.float32)
            )
        role = np.repeat(ROLES, [len(own) for own in roles])
        return cls(blocks, cases.present, cases.label, role, cases.case_id)


def boosting(n_cases: int):
    """As LightGBM does, it learns which way a blank goes at each split."""
    return HistGradientBoostingClassifier(
        max_iter=100 if n_cases < SMALL else 300,
        max_leaf_nodes=20,
        min_samples_leaf=10,
        l2_regularization=1.0,
        max_features=0.5,
        early_stopping=n_cases >= SMALL,
        random_state=0,
    )


def logistic(n_cases: int):
    return make_pipeline(
        SimpleImputer(add_indicator=True), StandardScaler(), LogisticRegression(max_iter=300)
    )


def forest(n_cases: int):
    """Quick enough to rank many subsets."""
    return make_pipeline(SimpleImputer(), ExtraTreesClassifier(30, min_samples_leaf=3, random_state=0))


class Rival:
    """Learns from the reference and completion roles, and chooses with the tuning role."""

    def __init__(self, data: RoleData, max_mean_cost: float) -> None:
        self.task, self.rows, self.max_mean_cost = data.task, Rows.of(data), max_mean_cost
        self.learns = np.flatnonzero(np.isin(self.rows.role, ROLES[:2]))
        self.tunes = np.flatnonzero(self.rows.role == "tuning")
        self.fitted = cache(self._fitted)
        subsets = self._screen(forest)[:FINALISTS] + self._screen(logistic)[:1] * (
            len(self.task.sources) <= 8
        )
        self.subset, self.kind = min(
            ((subset, kind) for subset in dict.fromkeys(subsets) for kind in (boosting, logistic)),
            key=lambda pair: self.fitted(*pair)[1],
        )
        model = self.fitted(self.subset, self.kind)[0]
        del self.fitted  # so that it pickles
        self.probabilities = self._of_all_classes(model, model.predict_proba(self._columns(self.subset)))

    def cost(self, subset: int, rows: np.ndarray) -> float:
        patterns, counts = np.unique(self.rows.present[rows] & subset, return_counts=True)
        return float(np.average([self.task.cost_of(int(pattern)) for pattern in patterns], weights=counts))

    def answered(self, role_of: dict[str, str], options: CertificationOptions) -> float:
        """The answered share of the evaluation cases, under one division of the held-out cases."""
        role = np.array([role_of.get(case, "") for case in self.rows.case_id])
        prediction, names = self.probabilities.argmax(axis=1), np.array(self.task.classes)
        table = {
            "pattern": (self.rows.present & self.subset).astype(str),
            "confidence": self.probabilities.max(axis=1),
            "correct": prediction == self.rows.label,
            "prediction": names[prediction],
        }
        tuning, calibration, evaluation = ({k: v[role == r] for k, v in table.items()} for r in ROLES[2:])
        same = ("alpha", "delta", "class_alpha", "scope", "confidence_weight")
        certificate = certify_table(**calibration, tuning=tuning, **{n: getattr(options, n) for n in same})
        cutoffs = list(map(cache(certificate.cutoff), evaluation["pattern"], evaluation["prediction"]))
        return float(np.mean(evaluation["confidence"] >= cutoffs))

    def _columns(self, subset: int) -> np.ndarray:
        return np.concatenate([self.rows.blocks[index] for index in self.task.members(subset)], axis=1)

    def _fitted(self, subset: int, kind, most: int = 10**9):
        """A model, and its Brier loss on cases that it did not learn from."""
        columns, label, rows = self._columns(subset), self.rows.label, self.learns
        rows = rows[:: -(-len(rows) // most)]
        model, judged = kind(len(rows)).fit(columns[rows], label[rows]), self.tunes
        predicted = model.predict_proba(columns[judged])
        if len(self.learns) < SMALL:
            folds = StratifiedKFold(4, shuffle=True, random_state=0)
            crossed = cross_val_predict(
                kind(len(rows)), columns[rows], label[rows], cv=folds, method="predict_proba"
            )
            predicted, judged = np.concatenate([predicted, crossed]), np.concatenate([judged, rows])
        misses = self._of_all_classes(model, predicted) - np.eye(len(self.task.classes))[label[judged]]
        return model, float(np.square(misses).sum(axis=1).mean())

    def _of_all_classes(self, model, probabilities: np.ndarray) -> np.ndarray:
        """A model has no column for a rare class that its cases lacked."""
        return probabilities @ np.eye(len(self.task.classes))[model.classes_]

    def _screen(self, kind) -> list[int]:
        """The fullest subsets within the cost: all if few, and otherwise by forward steps and swaps."""
        task = self.task

        @cache
        def loss(subset: int) -> float:
            return self._fitted(subset, kind, SCREENED_CASES)[1]

        def larger(subset: int) -> set[int]:
            found = {task.with_prerequisites(subset | 1 << i) for i in range(len(task.sources))} - {subset}
            return {other for other in found if self.cost(other, self.learns) <= self.max_mean_cost + 1e-9}

        best, tried = task.mandatory_pattern, set()
        if len(task.sources) <= 8:
            new = {best}
            while new:
                tried |= {subset for subset in new if not larger(subset)}
                new = {other for subset in new for other in larger(subset)}
            return sorted(sorted(tried), key=loss)
        while options := larger(best):
            tried, best = options, min(sorted(options), key=loss)
        for index in task.members(best & ~task.mandatory_pattern):
            tried |= larger(best & ~(1 << index))
            best = min(sorted(tried), key=loss)
        return sorted(sorted(tried), key=loss)
