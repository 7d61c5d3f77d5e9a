"""Certificates for people: in a terminal, or as rows for a logger."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from routecert import costs
from routecert.certify import Certificate, PatternEntry
from routecert.certify.display import CLASS_HEADER, class_rows
from routecert.report.split_view import status_of

Value = str | int | float | None
_COLOURS = {"certified": "green", "declined": "yellow", "untested": "red"}
_PIPED_WIDTH = 160
_DECLINED_SHOWN = 5
_OPEN_SHOWN = 100


def pattern_rows(certificate: Certificate) -> tuple[list[str], list[list[Value]]]:
    """A header and one row per entry. Each column has one type, or None."""
    rule = ["threshold"] if certificate.gives_sets else ["cutoff", "level", "risk_bound"]
    own = ["status", "alpha", *rule, "n_routed", "n_answered", "n_errors", "n_missing", "reason"]
    counts = ["n_routed", "n_answered", "n_errors"]
    rows: list[list[Value]] = [
        [entry.title, *(getattr(entry, n) for n in own), *(getattr(entry.evaluation, n) for n in counts)]
        for entry in certificate.patterns
    ]
    return ["pattern", *own, *(f"evaluation_{name}" for name in counts)], rows


def print_certificate(certificate: Certificate) -> None:
    """Print the guarantee, the verdict on each pattern, and the evaluation."""
    print_statement(certificate)
    if len(certificate.family) > 1 and certificate.policy is not None:
        print_line(f"Deploy the policy {certificate.policy.name}, of {len(certificate.family)} candidates.")
    thin = _smallest([entry for entry in certificate.patterns if entry.status == "declined"], _DECLINED_SHOWN)
    crowded = _smallest([entry for entry in certificate.patterns if entry.status != "declined"], _OPEN_SHOWN)
    shown = [
        entry for entry in certificate.patterns if entry.title not in thin and entry.title not in crowded
    ]
    _print_patterns(certificate, shown)
    for entry in shown:
        if entry.reason and certificate.gives_up(entry.pattern):
            print_line(f"{entry.title} gives up on purpose, which leaves the money to other cases.")
        elif entry.reason:
            lacks = ""
            if entry.n_missing and certificate.per_unit != "all":  # or the reason counts units
                lacks = f" It would take about {entry.n_routed + entry.n_missing} calibration cases here."
            print_line(f"{entry.title} declines: {entry.reason}.{lacks}")
    for entries, verb in ((crowded, "answer"), (thin, "decline")):
        if sizes := list(entries.values()):
            print_line(
                f"{len(sizes):,} more patterns {verb}, with {sum(sizes):,} calibration cases in all and "
                f"at most {max(sizes)} each. The certificate lists them."
            )
    if any(
        entry.n_missing or entry.audit
        for entry in shown
        if entry.reason and not certificate.gives_up(entry.pattern)
    ):
        print_line(more_cases_advice(certificate))
    for miss in certificate.misses:
        if miss.floor is not None:
            print_line(
                f"Cap on missed {miss.true_class}: a floor of {miss.floor:.4f} lets "
                f"{miss.n_missed} of its {miss.n_cases} calibration cases be answered wrongly."
            )
    reported = {"Evaluation": certificate.evaluation, "Unseen units (not covered)": certificate.unseen}
    if not certificate.evaluation["n_cases"]:
        reported["Calibration"] = certificate.calibration
    for title, metrics in reported.items():
        if metrics and metrics["n_cases"]:
            print_line(f"{title}: {_summary(metrics)}.", "bold")
    for note in certificate.notes:
        print_line(note)
    print_look(certificate)


def print_statement(certificate: Certificate) -> None:
    """The guarantee, and beside it what becomes of each true class."""
    print_line(certificate.statement, "bold")
    if rows := class_rows(certificate):
        print_table(CLASS_HEADER, rows)


def more_cases_advice(certificate: Certificate) -> str:
    """How cases may validly be added."""
    if (looks := certificate.options.looks) > certificate.provenance.get("look", 1):
        return f"You may add the cases planned for the next look, and certify up to {looks} times in all."
    return (
        "Use such sizes to plan a fresh sample. Adding cases to these until a pattern passes voids the "
        "guarantee, unless the option `looks` declared that beforehand."
    )


def print_look(certificate: Certificate) -> None:
    if look := certificate.provenance.get("look"):
        print_line(f"This is look {look} of {certificate.options.looks}. Looks in other folders count too.")


def print_line(line: str, style: str = "") -> None:
    _console().print(_literal(line, style), soft_wrap=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table whose first column is a name and whose others are numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(header):
        table.add_column(title, justify="right" if position else "left", overflow="fold")
    for name, *cells in rows:
        table.add_row(_literal(name), *(_literal(cell, _COLOURS.get(cell, "")) for cell in cells))
    _console().print(table)


def _console() -> Console:
    return Console(highlight=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)


def _literal(text: str, style: str = "") -> Text:
    """Names come from users' files: they are no markup, and must not steer the terminal."""
    printable = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return Text(printable.encode(encoding, "backslashreplace").decode(encoding), style)


def _smallest(entries: Sequence[PatternEntry], n_shown: int) -> dict[str, int]:
    """The calibration cases of each entry that is not among the largest, where there are many."""
    by_size = sorted(entries, key=lambda entry: -entry.n_routed)
    return {e.title: e.n_routed for e in by_size[n_shown:]} if len(entries) > 2 * n_shown else {}


def _print_patterns(certificate: Certificate, entries: Sequence[PatternEntry]) -> None:
    options = certificate.options
    is_cov = certificate.gives_sets
    columns: dict[str, tuple[bool, Callable[[PatternEntry], str]]] = {
        "status": (True, lambda e: status_of(e, certificate)),
        "cap": (bool(options.class_alpha), lambda e: f"{e.alpha:g}"),
        "threshold": (is_cov, lambda e: _number(e.threshold, 4)),
        "cutoff": (not is_cov, lambda e: _number(e.cutoff, 4)),
        "routed": (True, lambda e: str(e.n_routed)),
        "wrong/\nanswered": (
            True,
            lambda e: f"{e.n_errors}/{e.n_answered}" if e.status != "declined" else "-",
        ),
        "bound": (not is_cov, lambda e: _number(e.risk_bound, 3)),
        "label\nbound": (
            options.audit_cap is not None,
            lambda e: _number(e.audit.label_risk_bound if e.audit else None, 3),
        ),
        "evaluation\nwrong/answered": (certificate.evaluation["n_cases"] > 0, _evaluated),
    }
    shown = {title: cell for title, (wanted, cell) in columns.items() if wanted}
    rows = [[entry.title, *(cell(entry) for cell in shown.values())] for entry in entries]
    print_table(["pattern", *shown], rows)


def _evaluated(entry: PatternEntry) -> str:
    counts = entry.evaluation
    return f"{counts.n_errors}/{counts.n_answered} of {counts.n_routed}"


def _number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def _summary(metrics: Mapping[str, Any]) -> str:
    shares = {
        "answered": metrics["answered_fraction"],
        "selective risk": metrics.get("selective_risk"),
        "worst pattern": metrics.get("worst_pattern_risk"),
        "coverage": metrics.get("coverage"),
        "true-label risk": metrics.get("label_risk"),
        **{f"missed {name}": share for name, share in metrics.get("missed", {}).items()},
    }
    parts = [f"{metrics['n_cases']} cases"]
    parts += [f"{name} {share:.1%}" for name, share in shares.items() if share is not None]
    if metrics["mean_cost"] is not None:
        full = metrics.get("full_cost")
        parts.append(
            f"mean cost {costs.shown(metrics['mean_cost'], 4)}"
            + (f" of {costs.shown(full, 6)}" if full else "")
        )
    return ", ".join(parts)
