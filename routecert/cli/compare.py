"""`routecert compare`: every policy across budgets, on the same cases and models."""

from jsonargparse import ArgumentParser

from routecert.cli.configuration import Configuration
from routecert.report.terminal import print_line, print_table

_COLUMNS = {
    "budget": "budget", "answered_fraction": "answered", "mean_cost": "cost", "selective_risk": "risk",
    "accuracy": "accuracy", "mean_sources": "sources", "resplit_answered_mean": "answered\nin resplits",
    "resplit_answered_std": "±", "tuning_answered_fraction": "forecast\nanswered",
}  # fmt: skip


def _add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--policies", type=list[str] | None, help="Names or class paths. By default, ours and the run's own.")
    add("--budgets", type=list[float], default=[], help="As [2,4]. By default, up to four.")


def main(args: list[str]) -> int:
    configuration = Configuration("compare", args, _add_options)
    pipeline = configuration.pipeline()
    result = pipeline.compare(configuration.config.policies, configuration.config.budgets)
    cells = [
        [row["policy"], *("-" if row[name] is None else f"{row[name]:.3f}" for name in _COLUMNS)]
        for row in result["rows"]
    ]
    print_table(["policy", *_COLUMNS.values()], cells)
    print_line(
        "Choose by the last column, or let certification.family choose. A choice made on the other "
        "columns has seen calibration, and voids that row's certificate."
    )
    if sizes := result["mean_residual_size"]:
        print_line(f"Needs a pair: {result['needs_a_pair']:.1%} of the tuning cases.")
        print_line(
            f"Mean |L| at the start: {', '.join(f'{size:.2f} at K = {k}' for k, size in sizes.items())}."
        )
    print_line(f"Table and plot: {pipeline.run.folder.root / 'compare'}")
    return 0
