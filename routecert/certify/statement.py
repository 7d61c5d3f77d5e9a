"""The guarantee in one sentence."""

from routecert.certify.options import CertificationOptions
from routecert.splits import Population

_CELL_WORDS = {"pattern": "pattern", "start": "pair of a start and a terminal pattern"}


def is_per_pattern(options: CertificationOptions) -> bool:
    return options.cells in _CELL_WORDS


def statement(options: CertificationOptions, population: Population) -> str:
    target = (
        "the true label" if options.target == "label" else "the reference model's decision on all sources"
    )
    cell = _CELL_WORDS.get(options.cells, "cell of patterns")
    claim = (_coverage if options.kind == "cov" else _risk)(options, cell, target)
    if options.cells == "global_cutoff":
        claim = (
            f"this baseline guarantees nothing: its one cutoff only kept the observed disagreement with "
            f"{target} within {_percent(options.alpha)}"
        )
    caveats = []
    if not is_per_pattern(options):
        caveats.append("no single pattern has a guarantee")
    if population.kind == "these_units":
        caveats.append(f"nothing is promised for another {population.unit}")
    if population.simulated:
        caveats.append("the data is simulated")
    return "; ".join([f"For {population.description}, {claim}", *caveats]) + "."


def _risk(options: CertificationOptions, cell: str, target: str) -> str:
    audited = options.audit_cap is not None
    chance = _percent(1 - options.delta - audited * options.audit_delta)
    subject = f"every {cell} at once" if options.is_simultaneous else f"any one {cell}"
    subject = "the pool of all patterns" if options.cells == "pooled" else subject
    claim = (
        f"with probability at least {chance} over the calibration {'and audit ' * audited}cases, {subject} "
        f"either declines or disagrees with {target} in at most {_percent(options.alpha)} of its answers"
    )
    if options.class_alpha:
        caps = ", ".join(f"{_percent(cap)} for {name}" for name, cap in options.class_alpha.items())
        claim += f" of {'each' if options.is_simultaneous else 'any one'} class ({caps})"
    if options.audit_cap is not None:
        claim += f" and with the true label in at most {_percent(options.audit_cap)}"
    for name, cap in options.miss_cap.items():
        link = ", and" if options.is_simultaneous else ", and, as a separate claim with that probability,"
        claim += f"{link} at most {_percent(cap)} of the true {name} cases get a wrong answer"
    return claim


def _coverage(options: CertificationOptions, cell: str, target: str) -> str:
    subject = "the pool of all patterns" if options.cells == "pooled" else f"each {cell}"
    claim = (
        f"on average over calibration samples, the prediction set in {subject} holds {target} at least "
        f"{_percent(1 - options.alpha * (options.a_min or 1))} of the time"
    )
    if options.a_min is not None:
        claim += (
            f", so if it answers at least {_percent(options.a_min)} of its cases, at most "
            f"{_percent(options.alpha)} of the answers disagree"
        )
    return claim


def _percent(share: float) -> str:
    return f"{100 * share:.10g}%"
