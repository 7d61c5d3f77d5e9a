"""Policies side by side, on the same cases and models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from routecert.acquire.diagnostics import mean_residual_size, needs_a_pair
from routecert.acquire.options import PolicyOptions
from routecert.acquire.router import Router
from routecert.certify import CertificationOptions, certify
from routecert.certify.records import kept_path, record
from routecert.pipeline.workspace import Workspace
from routecert.readers.tables import write_csv
from routecert.report.study_figures import plot_comparison
from routecert.splits import ROUTED_ROLES
from routecert.store.files import write_json
from routecert.store.routed import store_routed
from routecert.study.comparison import comparison_row

COMPLETIONS = (4, 8, 16, 32, 64)


def compare(
    work: Workspace,
    router: Router,
    variants: Sequence[PolicyOptions],
    certification: CertificationOptions,
    provenance: Callable[[PolicyOptions, CertificationOptions], Mapping[str, Any]],
) -> dict[str, Any]:
    """Write the run's `compare` folder, and return what its compare.json holds."""
    run, folder, rows = work.run, work.run.root / "compare", []
    single = replace(certification, family="none", max_cost=None, min_answered=None)
    fitted = router.tune(single, variants)
    family = router.route(fitted, ROUTED_ROLES)
    paths = store_routed(run, family, [policy.weights for _, policy in fitted])
    for variant, cases, path in zip(variants, family, paths, strict=True):
        # Each is a try against the calibration cases, so the run keeps and counts it.
        certificate = record(run, certify([cases], single), [path], provenance(variant, single), newest=False)
        kept = kept_path(run, certificate.to_json()).relative_to(run.root).as_posix()
        rows.append({**comparison_row(variant, cases, certificate), "certificate": kept})
    result: dict[str, Any] = {"rows": rows, "needs_a_pair": None, "mean_residual_size": {}}
    if router.completion is not None:
        tuning = router.tuning_cases()
        result["needs_a_pair"] = needs_a_pair(router.engine, tuning)
        for k in COMPLETIONS:
            options = replace(router.options, completions=k)
            engine = Router(work.data, router.reference, router.completion, options, work.device).engine
            result["mean_residual_size"][k] = mean_residual_size(engine, tuning)
    table = list(rows[0]), [list(row.values()) for row in rows]
    write_json(folder / "compare.json", result)
    write_csv(folder / "compare.csv", *table)
    plot_comparison(rows, [folder / "compare.png", folder / "compare.pdf"])
    if work.logger:
        work.logger.log_table("comparison", *table)
    return result
