"""False alarms and delays of the risk monitor, in simulation at α = δ = 0.1.

python benchmarks/monitor.py
"""

import numpy as np
from numpy.typing import NDArray

from routecert.deploy.evidence import evidence_against, first_alarm

ALPHA = DELTA = 0.1
REPEATS = 2000


def first_alarms(risks: list[float], n_patterns: int, watched: int) -> NDArray[np.float64]:
    """The look at which any of `watched` streams first alarms, in each repeat."""
    random, alarms = np.random.default_rng(0), []
    for _ in range(REPEATS):
        streams = (evidence_against(ALPHA, random.random(len(risks)) < risks) for _ in range(watched))
        alarms.append(min(first_alarm(own, n_patterns / DELTA) or np.inf for own in streams))
    return np.array(alarms)


def main() -> None:
    print(
        "| Certified patterns | False alarms in 10,000 looks | 2α from the start | 2α after 1,000 | "
        "2α after 10,000 |"
    )
    print("|---|---|---|---|---|")
    for n_patterns in (1, 3, 8):
        cells = [f"{np.isfinite(first_alarms([ALPHA] * 10_000, n_patterns, n_patterns)).mean():.3f}"]
        for change in (0, 1000, 10_000):
            delays = first_alarms([ALPHA] * change + [2 * ALPHA] * 1000, n_patterns, 1) - change
            cells.append(f"{np.median(delays[delays > 0]):.0f}")
        print(f"| {n_patterns} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
