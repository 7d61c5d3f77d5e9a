"""Resplits, studies over seeds, and their report. Nothing here needs torch, or changes a certificate."""

from routecert.study.resplits import Resplits, resplit
from routecert.study.runs import resplit_run
from routecert.study.true_classes import ClassOutcome, class_outcomes

__all__ = ["ClassOutcome", "Resplits", "class_outcomes", "resplit", "resplit_run"]
