"""`routecert monitor`: test a bundle's routes and outcomes. The exit status is 1 after any alarm."""

from contextlib import nullcontext
from pathlib import Path

from routecert.cli.parsing import DialectFlags
from routecert.deploy import Monitor
from routecert.deploy.feeds import read_outcomes, see_outcomes, see_routes
from routecert.deploy.manifest import read_manifest
from routecert.parts import imports_refused
from routecert.readers.dialect import Dialect
from routecert.report.terminal import print_line, print_table


def monitor(
    bundle: Path,
    routes: list[Path],
    *,
    outcomes: Path | None = None,
    delta: float | None = None,
    allow_code: bool = False,
    dialect: DialectFlags,
) -> int:
    """Watch a bundle's outcomes for excess risk and drift.

    Args:
        bundle: What `export` wrote.
        routes: What `predict` wrote, oldest first.
        outcomes: A table in any order, with case_id, perhaps unit, and a column named after the certificate's
            target: label or reference, or `correct` for grades. Without it, only the mix is tested.
        delta: The chance of ever a false alarm. By default, the certificate's.
        allow_code: Import the bundle's rule for wrong answers.
    """
    manifest, certificate = read_manifest(bundle)
    monitor = Monitor(certificate, delta)
    known = read_outcomes(outcomes, certificate, Dialect(**dialect)) if outcomes else []
    has_units = see_routes(monitor, routes, manifest["bundle_id"], known)
    if not has_units and certificate.population.unit not in ("case", "unit"):
        print_line(
            f"A case with no `unit` is taken for another {certificate.population.unit}. "
            "If one can have several, give `predict` a --unit_column, or alarms may be false.",
            "yellow",
        )
    if monitor.n_outside:
        print_line(f"{monitor.n_outside} cases began outside the certificate's population, and declined.")
    if outcomes:
        with nullcontext() if allow_code else imports_refused(f"If you trust {bundle}, pass --allow_code."):
            idle = see_outcomes(monitor, known)
        if idle:
            print_line(f"{idle} outcomes are of declined cases, which bear on no cap.")
        _print_risk(monitor)
    _print_mix(monitor)
    alarms = [watch.alarm_at for watch in monitor.risk.values()]
    alarms += [watch.alarm_at for watch in monitor.mix.values()]
    return int(any(alarms))


def _print_risk(monitor: Monitor) -> None:
    rows = []
    for name, watch in monitor.risk.items():
        verdict = f"ALARM at unit {watch.alarm_at}" if watch.alarm_at else watch.verdict
        wrong = f"{watch.n_errors}/{watch.n_outcomes}"
        rows.append([name, wrong, f"{watch.cap:g}", f"{watch.evidence:.3g}", verdict])
    evidence = f"evidence (alarm at {monitor.threshold:.3g})"
    print_table(["entry", "wrong/outcomes", "cap", evidence, "risk"], rows)
    if waiting := sum(watch.n_waiting for watch in monitor.risk.values()):
        print_line(f"{waiting} answers have no outcome yet, and count as right until they do.")
    if any(watch.verdict == "cannot tell" for watch in monitor.risk.values()):
        print_line("Where it cannot tell, too few outcomes are known. Collect those of more cases.", "yellow")


def _print_mix(monitor: Monitor) -> None:
    total = max(sum(watch.n_cases for watch in monitor.mix.values()), 1)
    rows = []
    for name, watch in monitor.mix.items():
        verdict = f"DRIFT at unit {watch.alarm_at}" if watch.alarm_at else "no alarm"
        shares = f"{watch.n_cases / total:.3f}", f"{watch.calibration_share:.3f}"
        rows.append([name, str(watch.n_cases), *shares, verdict])
    print_table(["pattern", "cases", "share", "in calibration", "mix"], rows)
