"""Plans on a frame and their resplits, with no run folder, and the same for a rival's table of answers."""

import sys
from functools import cache
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from routecert.acquire import PolicyOptions
from routecert.acquire.router import Router
from routecert.cases import RoutedCases
from routecert.certify import CertificationOptions, certify_table
from routecert.datamodules import OwnData
from routecert.datamodules.role_data import data_to_route
from routecert.readers.frames import Frame
from routecert.splits import ROUTED_ROLES
from routecert.study.resplits import redrawn_roles, resplit

N_RESPLITS = 20
SPLITS = [11, 12, 13]


class Planned:
    """One split of a frame. Its plans share their models, and are those that `fit` makes."""

    def __init__(self, frame, options: CertificationOptions, **data) -> None:
        self.data, self.options = OwnData(**data), options
        self.data.use_frame(Frame(frame))
        self.router = Router(self.data, None, PolicyOptions(), guarded=True)
        tuning = self.router.tuning_cases(options)
        self.router.tuning_cases = lambda *_: tuning

    def rows(self, *roles: str) -> np.ndarray:
        return np.array([int(case) - 1 for role in roles for case in self.data.splits.case_ids[role]])

    def routed(self, **aim) -> RoutedCases:
        fitted = self.router.tune(self.options, [PolicyOptions(**aim)])
        return self.router.on(data_to_route(self.data, self.options.may_test_all_cases)).route(
            fitted, ROUTED_ROLES
        )[0]

    def mean(self, cases: RoutedCases) -> dict:
        return resplit([cases], self.options, n_resplits=N_RESPLITS).mean


def rival_answered(cases: RoutedCases, options: CertificationOptions, pattern, confidence, correct) -> float:
    """By the same test on the same redraws. The three arrays have an entry for each row of the frame."""
    rows, shares = cases.case_id.astype(int) - 1, []
    columns = {
        "pattern": np.asarray(pattern).astype(str)[rows],
        "confidence": confidence[rows],
        "correct": correct[rows],
    }
    columns |= {"unit": cases.unit} if cases.population.unit != "case" else {}
    for role in redrawn_roles(cases, N_RESPLITS, 0):
        tuning, calibration, evaluation = (
            {k: v[role == own] for k, v in columns.items()} for own in ("tuning", "calibration", "evaluation")
        )
        certificate = certify_table(**calibration, tuning=tuning, alpha=options.alpha)
        shares.append(
            np.mean(evaluation["confidence"] >= list(map(cache(certificate.cutoff), evaluation["pattern"])))
        )
    return float(np.mean(shares))
