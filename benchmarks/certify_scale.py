"""How do the time and memory of certification grow with the number of routed cases?

    python benchmarks/certify_scale.py

Every case is a calibration case but a tenth, which are tuning cases. They end at 32 patterns.
"""

import resource
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from routecert.certify import CertificationOptions, certify
from routecert.task import Source, Task
from tests.certify.synthetic import random_cases

TASK = Task(tuple(Source(name) for name in "abcde"), ("w", "x", "y", "z"))


def seconds(n):
    cases = random_cases(
        sizes={"tuning": n // 10, "calibration": n - n // 10}, terminals=range(32), task=TASK
    )
    times = []
    for _ in range(3):
        start = time.process_time()
        certificate = certify([cases], CertificationOptions())
        times.append(time.process_time() - start)
    n_certified = sum(entry.status == "certified" for entry in certificate.patterns)
    print(f"{n:,} cases: {min(times):.2f} s of CPU, and {n_certified} patterns certified.")
    return min(times)


if __name__ == "__main__":
    small, large = seconds(100_000), seconds(1_000_000)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"Ten times the cases take {large / small:.1f} times as long.")
    print(f"Peak memory of the process, the cases included: {peak:.0f} MB.")
