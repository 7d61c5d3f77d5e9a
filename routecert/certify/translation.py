"""The one place where the mode strings of `CertificationOptions` become parts."""

from dataclasses import replace

from routecert.certify import cells, families
from routecert.certify.certifiers.base import Certifier
from routecert.certify.certifiers.baselines import GlobalCutoff
from routecert.certify.certifiers.cov import Cov
from routecert.certify.certifiers.risk import Risk, SplitRisk
from routecert.certify.certifiers.units import UnitRisk
from routecert.certify.options import CertificationOptions
from routecert.parts import find_class, is_class_path, make_module
from routecert.task import Task

_OWN_OPTIONS = ("n_starts", "confidence_weight", "split_fraction", "a_min")
CERTIFIERS: dict[str, type[Certifier]] = {"risk": Risk, "cov": Cov}
_CELL_RULES = {
    "pattern": cells.CellRule,
    "start": cells.ByStart,
    "n_missing": cells.ByNumberMissing,
    "map": cells.Mapped,
    "pooled": cells.Pooled,
    "global_cutoff": cells.Pooled,
}
FAMILY_RULES: dict[str, families.FamilyRule] = {
    "none": families.all_at_once,
    "simultaneous": families.all_at_once,
    "sequential": families.in_sequence,
    "select": families.select_then_certify,
    "kfold": families.by_fold,
}


def certification_of(given: str | Certifier | CertificationOptions) -> CertificationOptions:
    """A name or an object takes the default options."""
    if isinstance(given, str):
        given = CertificationOptions(kind=given)
    elif not isinstance(given, CertificationOptions):
        given = CertificationOptions.of(make_module("certification", given, Certifier, CERTIFIERS))
    certifier_of(given)
    return given


def cell_rule_of(options: CertificationOptions, task: Task | None) -> cells.CellRule:
    return _CELL_RULES[options.cells](options, task)


def unit_certifier_of(options: CertificationOptions) -> Certifier:
    return UnitRisk.of("certification.init_args", {"n_starts": options.n_starts} | options.init_args)


def certifier_of(options: CertificationOptions) -> Certifier:
    """A class path is imported. Options that are set reach the certifier's fields of the same name."""
    kind = find_class("certification.kind", options.kind, Certifier, CERTIFIERS)
    if is_class_path(options.kind):
        replace(options, kind=kind.kind)  # refuses what its guarantee cannot be combined with
    elif options.cells == "global_cutoff":
        kind = GlobalCutoff
    elif kind is Risk and options.test == "split":
        kind = SplitRisk
    return kind.of("certification.init_args", kind.taken_from(options, _OWN_OPTIONS) | options.init_args)
