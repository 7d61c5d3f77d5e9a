"""What a bundle that was certified with no guard can still tell of unusual inputs."""

import numpy as np

from routecert.acquire.guard.limits import NO_LIMIT, Guard
from routecert.acquire.guard.measures import measures_of
from routecert.networks.encoders.vector import VectorEncoder
from routecert.networks.reference import ReferenceNetwork

NO_GUARD = "This bundle was certified with no guard on its inputs. Fit a new run to get one."
_FAR = 20  # standard deviations
_ECG_STEP = (0.4, 23.0)  # in mV per second


def makeshift_guard(reference: ReferenceNetwork) -> Guard:
    """From the known categories, the encoders' normalisation, and the size of any ECG."""
    low, high = {}, {}
    for source in reference.task.sources:
        kinds = np.array([measure.kind for measure in measures_of(source)])
        limits = np.array([np.where(kinds == "category", 0, -NO_LIMIT), np.full(len(kinds), NO_LIMIT)])
        encoder = reference.encoder(source.name)
        if isinstance(encoder, VectorEncoder) and len(kinds) == source.format.shape[0]:
            mean, scale = encoder.standardize.mean.numpy(), encoder.standardize.scale.numpy()
            limits[:, kinds == "value"] = mean + _FAR * np.array([-scale, scale])
        elif (source.format.kind, source.format.unit) == ("ecg", "mV"):
            limits[:] = np.array(_ECG_STEP)[:, None] / (source.format.sampling_rate or 100)
        low[source.name], high[source.name] = limits.tolist()
    return Guard(low, high)
