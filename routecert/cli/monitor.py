"""`routecert monitor`: test a bundle's routes and outcomes. The exit status is 1 after any alarm."""

from pathlib import Path

from routecert.cli.parsing import CommandParser
from routecert.deploy import Monitor
from routecert.deploy.feeds import see_outcomes, see_routes
from routecert.deploy.manifest import read_manifest
from routecert.report.terminal import print_line, print_table


def main(args: list[str]) -> int:
    parser = CommandParser("monitor")
    parser.add_argument("bundle", type=Path, help="what `export` wrote")
    parser.add_argument("routes", type=Path, nargs="+", help="what `predict` wrote, oldest first")
    parser.add_argument(
        "--outcomes",
        type=Path,
        help="a table in order of arrival, with case_id and a column named after the certificate's target: "
        "label or reference. Without it, only the mix of patterns is tested",
    )
    parser.add_argument(
        "--delta", type=float, help="the chance of ever a false alarm (default: the certificate's)"
    )
    options = parser.parse_args(args)
    manifest, certificate = read_manifest(options.bundle)
    monitor = Monitor(certificate, options.delta)
    answers = see_routes(monitor, options.routes, manifest["bundle_id"])
    if options.outcomes:
        if declined := see_outcomes(monitor, options.outcomes, certificate.options.target, answers):
            print_line(f"{declined} outcomes are of declined cases, which bear on no cap.")
        _print_risk(monitor, sum(bool(entry) for entry, _ in answers.values()))
    _print_mix(monitor)
    return int(
        any(w.alarm_at for w in monitor.risk.values()) or any(w.alarm_at for w in monitor.mix.values())
    )


def _print_risk(monitor: Monitor, n_answers: int) -> None:
    rows = [
        [name, f"{watch.n_errors}/{watch.n_outcomes}", f"{watch.cap:g}", f"{watch.evidence:.3g}",
         f"ALARM at outcome {watch.alarm_at}" if watch.alarm_at else "no alarm"]
        for name, watch in monitor.risk.items()
    ]  # fmt: skip
    print_table(
        ["entry", "wrong/outcomes", "cap", f"evidence (alarm at {monitor.threshold:.3g})", "risk"], rows
    )
    if waiting := n_answers - sum(watch.n_outcomes for watch in monitor.risk.values()):
        print_line(
            f"{waiting} answers have no outcome yet. "
            "The test needs outcomes to arrive whether right or wrong."
        )


def _print_mix(monitor: Monitor) -> None:
    total = max(sum(watch.n_cases for watch in monitor.mix.values()), 1)
    rows = [
        [name, str(watch.n_cases), f"{watch.n_cases / total:.3f}", f"{watch.calibration_share:.3f}",
         f"DRIFT at case {watch.alarm_at}" if watch.alarm_at else "no alarm"]
        for name, watch in monitor.mix.items()
    ]  # fmt: skip
    print_table(["pattern", "cases", "share", "in calibration", "mix"], rows)
