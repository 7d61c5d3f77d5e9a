"""Routed cases made up from arrays, for tests that need no model."""

import numpy as np

from routecert.cases import PolicyRecord, RoutedCases
from routecert.certify import CertificationOptions, issue_certificate
from routecert.run_folder import RunFolder
from routecert.splits import Population
from routecert.task import Source, Task

# Three stages, so the terminal patterns are 1 (a), 3 (a+b) and 7 (a+b+c).
TASK = Task(
    (Source("a", 1.0, mandatory=True), Source("b", 2.0, ("a",)), Source("c", 2.0, ("b",))),
    ("healthy", "sick"),
)


def routed_cases(
    confidence, wrong=False, terminal=1, role="calibration", prediction=0, task=TASK, **overrides
):
    """One case per confidence (at least 1/2), each its own unit. The other arguments broadcast.

    `wrong` cases disagree with both targets. `overrides` replace fields of the result.
    """
    confidence = np.asarray(confidence, dtype=float)
    n, n_classes = len(confidence), len(task.classes)
    wrong, terminal, role, prediction = (
        np.broadcast_to(v, n).copy() for v in (wrong, terminal, role, prediction)
    )
    probabilities = np.repeat((1 - confidence)[:, None] / (n_classes - 1), n_classes, axis=1)
    probabilities[np.arange(n), prediction] = confidence
    target = (prediction + wrong.astype(int)) % n_classes
    start = np.full(n, task.mandatory_pattern)
    ids = np.char.add("case", np.arange(n).astype(f"U{len(str(n))}"))
    fields = {
        "task": task,
        "policy": PolicyRecord("synthetic"),
        "population": Population(simulated=True),
        "case_id": ids,
        "unit": ids,
        "role": role,
        "start": start,
        "available": np.full(n, task.full_pattern),
        "route": (terminal & ~start)[:, None],
        "terminal": terminal,
        "cost": sum(source.cost * (terminal >> i & 1) for i, source in enumerate(task.sources)),
        "probabilities": probabilities,
        "residual_size": np.ones(n, dtype=np.int64),
        "reference": target,
        "label": target.copy(),
    }
    return RoutedCases(**fields | overrides)


def random_cases(seed=0, sizes=None, terminals=(1, 3, 7), task=TASK, **overrides):
    """Cases whose chance of an error is 1 − confidence, 0.125 on average. `sizes` counts each role."""
    sizes = sizes or {"tuning": 1200, "calibration": 1200, "evaluation": 1200}
    rng, role = np.random.default_rng(seed), np.repeat(list(sizes), list(sizes.values()))
    confidence = 1 - 0.5 * rng.random(len(role)) ** 3
    wrong = rng.random(len(role)) > confidence
    terminal, prediction = rng.choice(terminals, len(role)), rng.integers(len(task.classes), size=len(role))
    return routed_cases(confidence, wrong, terminal, role, prediction, task, **overrides)


def certified_run(folder, cases=None, options=None, provenance=None):
    """A run folder with routed cases and their certificate, and no models."""
    run = RunFolder(folder)
    path = run.routed / "synthetic.npz"
    (random_cases() if cases is None else cases).save(path)
    issue_certificate(run, [path], options or CertificationOptions(), provenance or {})
    return run
