"""`recertify`, for files or a frame."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from routecert.certify import Certificate
from routecert.data.files import blocks_of_files, blocks_of_frame, survey_of_files, survey_of_frame
from routecert.data.live import Reading
from routecert.data.thinning import Missing
from routecert.deploy.bundle import Bundle
from routecert.deploy.site.recertification import SiteOptions, recertify_cases
from routecert.readers.dialect import Dialect
from routecert.truth import Rule, hold_rule

Place = str | os.PathLike[str]


def recertify(
    bundle: Bundle | Place,
    cases: Place | Sequence[Place] | Any,
    out: Place,
    *,
    label_column: str | None = None,
    id_column: str | None = None,
    unit_column: str | None = None,
    labels: Place | None = None,
    dx: Mapping[str, str] | None = None,
    dialect: Dialect | None = None,
    costs: Mapping[str, float] | None = None,
    max_mean_cost: float | None = None,
    min_answered: float | None = None,
    budget: float | None = None,
    replan: bool | None = None,
    tuning_share: float | None = None,
    identical_rows: Literal["one_unit", "separate"] | None = None,
    own_ids: bool = False,
    independent_rows: bool = False,
    missing: Missing | None = None,
    wrong: Rule | None = None,
    **certification: Any,
) -> Certificate:
    """Write a new bundle that is certified on a site's own cases, and return its certificate.

    Args:
        bundle: The old bundle, which stays as it is.
        cases: New labelled cases with every source: a frame, arrays by name, or files as `predict` takes.
        out: The new bundle's folder. The cases stay beside it, in a private folder that ends in `.run`.
        label_column, unit_column: By default, those of the training file, or else `label` and none.
        id_column: The column of case ids. The default is the row's number.
        labels: For WFDB records, a table with their names under `case_id`, and the label and unit columns.
        dx: Or the class of each `#Dx:` code, with that of all other records under `other`.
        dialect: How a table was saved.
        costs: New prices by source name.
        max_mean_cost, min_answered, budget: New aims, as in `PolicyOptions`.
        replan: Plan again on the tuning cases. By default, whenever a cost, an aim or a cap is given.
        tuning_share: Of the units, which are then not tested. The default is 0.2, or 0.3 to plan on.
        identical_rows: With no units, whether identical rows are `separate` cases or `one_unit`.
        own_ids: The site numbers its units itself, so one that shares a name with an old unit is another.
        independent_rows: You know that the rows are independent, whatever a column suggests.
        missing: Why values are absent here, as for `fit`: `not_ordered` or `unavailable`.
        wrong: The rule that `fit` was given, if it cannot be imported.
        **certification: Fields of `CertificationOptions` that differ from the bundle's, such as `alpha`.
    """
    old = bundle if isinstance(bundle, Bundle) else Bundle.load(Path(bundle))
    aims = {"max_mean_cost": max_mean_cost, "min_answered": min_answered, "budget": budget}
    aimed = {name: aim for name, aim in aims.items() if aim is not None}
    site = SiteOptions(
        certification,
        costs or {},
        aimed,
        replan,
        tuning_share,
        identical_rows,
        own_ids,
        independent_rows,
        missing,
    )
    has_label = old.task.truth is None or old.task.truth.kind == "label"
    if wrong:
        hold_rule(old.task.truth, wrong)
    trained_on = old.manifest.get("columns", {})
    reading = Reading(
        id_column,
        unit_column or trained_on.get("unit"),
        dialect=dialect or Dialect(),
        label_column=(label_column or trained_on.get("label", "label")) if has_label else None,
        labels=Path(labels) if labels else None,
        dx=dx or {},
        learnt=old.learnt,
        judged=True,
    )
    notes, paths = Counter[str](), [cases] if isinstance(cases, str | os.PathLike) else cases
    if isinstance(paths, Sequence) and not any(isinstance(row, Mapping) for row in paths):
        files = list(map(Path, paths))
        blocks, survey = blocks_of_files(files, old.task, reading, notes), partial(survey_of_files, files)
    else:
        blocks, survey = blocks_of_frame(cases, old.task, reading), partial(survey_of_frame, cases)
    with old.trusted_code_only():
        return recertify_cases(old, blocks, partial(survey, old.task, reading), Path(out), site, notes)
