"""Why a policy must not route by a threshold that also builds its answer.

Send to a pattern exactly the cases whose score exceeds the calibration quantile, and keep that quantile
for the prediction sets. Coverage over all cases still looks right. At that pattern it is zero.

    python examples/counterexample.py
"""

import numpy as np

from routecert.certify.bounds import conformal_threshold

ALPHA = 0.1
rng = np.random.default_rng(0)
# A case's score is 1 − p(target). Here the inputs determine it, so a policy can route by it.
tuning, calibration, new = rng.random(2_000), rng.random(20_000), rng.random(200_000)

threshold = conformal_threshold(calibration, ALPHA)
covered, sent = new <= threshold, new > threshold
print("One calibration quantile both routes and answers:")
print(f"  coverage over all cases   {covered.mean():.3f}")
print(f"  coverage at the pattern   {covered[sent].mean():.3f}")

boundary = conformal_threshold(tuning, ALPHA)
own_threshold = conformal_threshold(calibration[calibration > boundary], ALPHA)
print("Routing frozen on tuning cases, and the pattern calibrated on the cases that reach it:")
print(f"  coverage at the pattern   {(new[new > boundary] <= own_threshold).mean():.3f}")
