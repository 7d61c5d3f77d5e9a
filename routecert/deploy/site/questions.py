"""The questions that a site's cases raise."""

from collections.abc import Sequence

import numpy as np

from routecert.certify import CertificationOptions
from routecert.certify.rare_classes import about_task
from routecert.data.questions.asking import Question, Spellings
from routecert.data.questions.survey import Column
from routecert.data.questions.table import Inputs
from routecert.deploy.site.local_data import LocalCases

OF_RECERTIFY: Spellings = {
    "unit": ("unit_column", "--unit_column"),
    **{name: (name, f"--{name}") for name in ("independent_rows", "missing", "miss_cap")},
}


def about_site(
    cases: LocalCases, others: Sequence[Column] | None, options: CertificationOptions, *, has_missing: bool
) -> list[Question]:
    """`others` are the columns that nothing reads, or None if the user vouches for the rows' independence."""
    unit = (
        np.arange(len(cases.label)) if cases.unit is None else np.unique(cases.unit, return_inverse=True)[1]
    )
    inputs = Inputs(cases.task, cases.side_by_side, cases.masks[:, 2], cases.label, unit, list(others or ()))
    questions = [] if others is None else inputs.about_clusters(has_unit=cases.unit is not None)
    questions += [] if has_missing else inputs.about_absence()
    return questions + about_task(cases.task, cases.label, options)
