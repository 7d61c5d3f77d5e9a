"""`routecert compare`: every policy across budgets, on the same cases and models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from lightning.pytorch.cli import LightningArgumentParser

from routecert.acquire.diagnostics import mean_residual_size, needs_a_pair
from routecert.acquire.options import PolicyName, PolicyOptions
from routecert.certify import certify
from routecert.certify.records import kept_path, record
from routecert.cli.job import Job
from routecert.display import print_line, print_table
from routecert.errors import InputError
from routecert.routed_store import store_routed
from routecert.splits import ROUTED_ROLES
from routecert.storage import write_json
from routecert.study.comparison import comparison_row, plot_comparison
from routecert.tables import write_csv
from routecert.task import Task

COMPLETIONS = (4, 8, 16, 32, 64)
_COLUMNS = {
    "budget": "budget", "answered_fraction": "answered", "mean_cost": "cost", "selective_risk": "risk",
    "accuracy": "accuracy", "mean_sources": "sources", "tuning_answered_fraction": "answered\non tuning",
}  # fmt: skip


def _add_options(parser: LightningArgumentParser) -> None:
    parser.add_argument(
        "--policies", type=list[PolicyName], default=list(get_args(PolicyName)), help="Those to compare."
    )
    parser.add_argument(
        "--budgets", type=list[float], default=[], help="As [2,4]. By default, thirds of the full cost."
    )


def _variants(
    base: PolicyOptions, names: Sequence[PolicyName], budgets: Sequence[float], task: Task
) -> list[PolicyOptions]:
    base = PolicyOptions(
        **{
            name: getattr(base, name)
            for name in ("completions", "hypotheticals", "tolerance", "seed", "confidence")
        }
    )
    entry = task.cost_of(task.mandatory_pattern)
    thirds = [round(entry + (task.full_cost - entry) * third / 3, 6) for third in (1, 2)] + [task.full_cost]
    budgets = sorted(set(budgets or [max(budget, entry) for budget in thirds]))
    variants = []
    for name in dict.fromkeys(names):
        limits: Sequence[float | None] = [None] if name in ("buy_nothing", "buy_everything") else budgets
        variants += [replace(base, name=name, budget=budget) for budget in limits]
        if name == "stop_on_confidence":
            variants += [replace(base, name=name, max_mean_cost=budget) for budget in budgets]
    return variants


def main(args: list[str]) -> int:
    job = Job("compare", args, _add_options)
    if not job.config.policies:
        raise InputError("--policies is empty. Name at least one.")
    job.prepare()
    variants = _variants(job.policy, job.config.policies, job.config.budgets, job.data.task)
    for variant in variants:
        variant.check(job.data.task)
        job.check_size(variant)
    single = replace(job.certification, family="none", max_cost=None, min_answered=None)
    folder = job.run.root / "compare"
    with job.working():
        router = job.router(job.policy)
        family = router.route(router.tune(single, variants), ROUTED_ROLES)
        rows = []
        for variant, cases, path in zip(variants, family, store_routed(job.run, family), strict=True):
            # Each is a try against the calibration cases, so the run keeps and counts it.
            certificate = record(
                job.run, certify([cases], single), [path], job.provenance(variant, single), newest=False
            )
            kept = kept_path(job.run, certificate.to_json()).relative_to(job.run.root).as_posix()
            rows.append({**comparison_row(variant, cases, certificate), "certificate": kept})
        tuning = router.tuning_cases()
        pair_share = needs_a_pair(router.engine, tuning)
        sizes = {
            k: mean_residual_size(job.router(replace(job.policy, completions=k)).engine, tuning)
            for k in COMPLETIONS
        }
        write_json(
            folder / "compare.json", {"rows": rows, "needs_a_pair": pair_share, "mean_residual_size": sizes}
        )
        write_csv(folder / "compare.csv", list(rows[0]), [list(row.values()) for row in rows])
        plot_comparison(rows, [folder / "compare.png", folder / "compare.pdf"])
        if job.logger:
            job.logger.log_table("comparison", list(rows[0]), [list(row.values()) for row in rows])
        _print(rows, pair_share, sizes)
        print_line(f"Table and plot: {folder}")
    return 0


def _print(rows: Sequence[Mapping[str, Any]], pair_share: float, sizes: Mapping[int, float]) -> None:
    cells = [
        [row["policy"], *("-" if row[name] is None else f"{row[name]:.3f}" for name in _COLUMNS)]
        for row in rows
    ]
    print_table(["policy", *_COLUMNS.values()], cells)
    print_line(
        "Choose by the last column, or let certification.family choose. A choice made on the other "
        "columns has seen calibration, and voids that row's certificate."
    )
    print_line(f"Needs a pair: {pair_share:.1%} of the tuning cases.")
    print_line(f"Mean |L| at the start: {', '.join(f'{size:.2f} at K = {k}' for k, size in sizes.items())}.")
