"""Asking a run's open questions: those of its data before training, and those of its plan before the test."""

from collections.abc import Sequence
from pathlib import Path

from routecert.cases import RoutedCases
from routecert.certify import CertificationOptions
from routecert.certify.rare_classes import about_routes, about_task
from routecert.certify.records import kept_certificates
from routecert.data.questions.asking import refuse_open
from routecert.datamodules import RoleDataModule
from routecert.pipeline.workspace import Workspace
from routecert.run_folder import RunFolder


def ask_about_data(work: Workspace, options: CertificationOptions) -> None:
    if not isinstance(work.data, RoleDataModule):
        return
    cases = work.data.all_cases
    questions = [] if work.is_trained else work.data.questions_about(cases)
    if not _was_certified_under(work.run, options):
        questions += about_task(cases.task, cases.label, options)
    refuse_open(questions)


def ask_about_routes(run: RunFolder, routed: Sequence[Path], options: CertificationOptions) -> None:
    if not _was_certified_under(run, options):
        refuse_open(about_routes(list(map(RoutedCases.load, routed)), options))


def _was_certified_under(run: RunFolder, options: CertificationOptions) -> bool:
    """A run that an earlier release certified, and so never asked, can be certified again as it was."""
    caps = {name: getattr(options, name) for name in ("alpha", "class_alpha", "miss_cap", "target")}
    unasked = (stored for stored in kept_certificates(run) if stored["true_classes"] is None)
    return any(caps.items() <= stored["options"].items() for stored in unasked)
