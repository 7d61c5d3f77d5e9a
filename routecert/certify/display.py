"""A certificate as a notebook shows it."""

from html import escape
from typing import TYPE_CHECKING

from routecert.certify.entries import PatternEntry
from routecert.costs import shown

if TYPE_CHECKING:
    from routecert.certify.certificate import Certificate

_MOST_ROWS = 50
CLASS_HEADER = ["true class", "cases", "answered rightly", "answered wrongly", "declined"]


def as_line(certificate: "Certificate") -> str:
    guarantee, entries = certificate.guarantee, certificate.patterns
    levels = ", ".join(f"{name}={guarantee[name]:g}" for name in ("alpha", "delta") if name in guarantee)
    n_certified = sum(entry.status == "certified" for entry in entries)
    return f"<Certificate: {guarantee['kind']}, {levels}, {n_certified} of {len(entries)} entries certified>"


def as_html(certificate: "Certificate") -> str:
    entries, evaluation = certificate.patterns, certificate.evaluation
    rule = "threshold" if certificate.gives_sets else "cutoff"
    largest = sorted(entries, key=lambda entry: (entry.status == "declined", -entry.n_routed))[:_MOST_ROWS]
    header = ["pattern", "status", "cap", rule, "calibration cases", "wrong/answered", "why it declines"]
    rows = [_row("th", header), *(_row("td", _cells(entry, getattr(entry, rule))) for entry in largest)]
    lines = [f"{len(entries) - _MOST_ROWS:,} more are in `patterns`."] * (len(entries) > _MOST_ROWS)
    if evaluation["n_cases"]:
        cost = (
            ""
            if evaluation["mean_cost"] is None
            else f", at a mean cost of {shown(evaluation['mean_cost'], 4)}"
        )
        lines.append(
            f"Of {evaluation['n_cases']:,} evaluation cases, {evaluation['answered_fraction']:.1%} are "
            f"answered{cost}."
        )
    lines += certificate.notes
    below = "".join(f"<p>{escape(line)}</p>" for line in lines)
    classes = "".join(_row("td", cells) for cells in class_rows(certificate))
    classes = classes and f"<table>{_row('th', CLASS_HEADER)}{classes}</table>"
    statement = f"<p><strong>{escape(certificate.statement)}</strong></p>"
    return f"{statement}{classes}<table>{''.join(rows)}</table>{below}"


def class_rows(certificate: "Certificate") -> list[list[str]]:
    """Under `CLASS_HEADER`. Of many classes, those that are most often answered wrongly."""
    classes = list(certificate.true_classes or ())
    if len(classes) > _MOST_ROWS:
        classes = sorted(classes, key=lambda own: -own.wrong)[:_MOST_ROWS]
    return [
        [own.name, f"{own.n_cases:,}", *(f"{share:.1%}" for share in (own.right, own.wrong, own.declined))]
        for own in classes
    ]


def _cells(entry: PatternEntry, rule: float | None) -> list[str]:
    tested = ["", ""] if rule is None else [f"{rule:.4f}", f"{entry.n_errors}/{entry.n_answered}"]
    cap, n_routed = f"{entry.alpha:g}", f"{entry.n_routed:,}"
    return [entry.title, entry.status, cap, tested[0], n_routed, tested[1], entry.reason or ""]


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
