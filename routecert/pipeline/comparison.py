"""Policies side by side, on the same cases and models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from routecert.acquire.diagnostics import mean_residual_size, needs_a_pair
from routecert.acquire.options import PolicyOptions
from routecert.certify import CertificationOptions, certify
from routecert.certify.records import kept_path, record
from routecert.datamodules.role_data import data_to_route
from routecert.pipeline.finished import FinishedStages
from routecert.readers.tables import write_csv
from routecert.report.study_figures import plot_comparison
from routecert.splits import ROUTED_ROLES
from routecert.store.files import write_json
from routecert.store.routed import store_routed
from routecert.study.comparison import certified_row, forecast_row

COMPLETIONS = (4, 8, 16, 32, 64)


def compare(
    models: FinishedStages,
    base: PolicyOptions,
    variants: Sequence[PolicyOptions],
    certification: CertificationOptions,
    *,
    certify_each: bool,
) -> dict[str, Any]:
    """Write the run's `compare` folder, and return what its compare.json holds."""
    work, run, folder = models.work, models.work.run, models.work.run.root / "compare"
    single = replace(certification, family="none", max_cost=None, min_answered=None)
    with models.router(base, work.device) as router:
        fitted = router.tune(single, variants)
        tested = router.on(data_to_route(work.data, single.may_test_all_cases))
        family = tested.route(fitted, ROUTED_ROLES if certify_each else ["tuning"])
        diagnostics: dict[str, Any] = {"needs_a_pair": None, "mean_residual_size": {}}
        if "completion" in models.models:
            diagnostics["needs_a_pair"] = needs_a_pair(router.tuning_cases(single))
            for k in COMPLETIONS:
                with models.router(replace(base, completions=k), work.device) as other:
                    diagnostics["mean_residual_size"][k] = mean_residual_size(other.tuning_cases(single))
    n_calibration = len(work.data.splits.case_ids["calibration"])
    rows = [forecast_row(*pair, single, n_calibration) for pair in zip(variants, family, strict=True)]
    paths = store_routed(run, family, [own.policy.weights for own in fitted]) if certify_each else []
    for row, variant, cases, path in zip(rows, variants, family, paths, strict=False):
        certificate = record(
            run, certify([cases], single), [path], models.provenance(variant, single), newest=False
        )
        kept = kept_path(run, certificate.to_json()).relative_to(run.root).as_posix()
        row |= {**certified_row(cases, certificate), "certificate": kept}
    result = {"rows": rows, "cases": "evaluation" if certify_each else "tuning", **diagnostics}
    table = list(rows[0]), [list(row.values()) for row in rows]
    write_json(folder / "compare.json", result)
    write_csv(folder / "compare.csv", *table)
    plot_comparison(rows, [folder / "compare.png", folder / "compare.pdf"])
    if work.logger:
        work.logger.log_table("comparison", *table)
    return result
