"""What is known of a case at one pattern: its chance of error, and features that predict what buying brings.

No feature says what is available, since a live case learns that of a source only by asking for it.
"""

from dataclasses import dataclass

import numpy as np

from routecert.arrays import Bools, Floats, Ints, log_softmax

FEW_CLASSES = 3  # up to here, each emitted class has its own curve in the confidence


def error_logit(probabilities: Floats) -> Floats:
    """The log-odds that the model gives to an error."""
    error = (1 - probabilities.max(axis=1)).clip(1e-4, 1 - 1e-4)
    return np.asarray(np.log(error / (1 - error)))


def chance_of_error(line: Floats, probabilities: Floats) -> Floats:
    """Recalibrate the model's own chance of error by a slope and an intercept on the logit."""
    return np.asarray(1 / (1 + np.exp(-(line[0] * error_logit(probabilities) + line[1]))))


def confidence_ramps(knots: Floats, probabilities: Floats) -> Floats:
    """A basis of piecewise linear functions of the error logit."""
    ramps = ((error_logit(probabilities)[:, None] - knots[:-1]) / np.diff(knots).clip(0.2)).clip(0, 1)
    if (n_classes := probabilities.shape[1]) > FEW_CLASSES:
        return np.asarray(ramps)
    emitted = probabilities.argmax(axis=1)[:, None]
    return np.hstack([ramps, *(ramps * (emitted == index) for index in range(1, n_classes))])


@dataclass(frozen=True)
class StateFeatures:
    """The map from a case's state to the features of a linear model.

    Attributes:
        knots: Of the confidence ramps.
        class_axes, column_axes: Principal axes of the probabilities' roots, and of the case's own columns.
        centres, sharpness: Clusters along `column_axes`, and how fast a membership falls with distance.
        varying: The sources that only some cases have here.
        mean, scale: What standardises the features.
    """

    knots: Floats
    class_axes: Floats
    column_axes: Floats
    centres: Floats
    sharpness: Floats
    varying: Ints
    mean: Floats
    scale: Floats

    def __call__(self, probabilities: Floats, columns: Floats, observed: Bools) -> Floats:
        """(n, F), of which the first is 1."""
        standard = (self.unscaled(probabilities, columns, observed) - self.mean) * self.scale
        return np.hstack([np.ones((len(standard), 1), np.float32), standard])

    def unscaled(self, probabilities: Floats, columns: Floats, observed: Bools) -> Floats:
        classes, position = np.sqrt(probabilities) @ self.class_axes, columns @ self.column_axes
        closeness = 2 * position @ self.centres.T - np.square(self.centres).sum(axis=1)
        parts = [
            position,
            confidence_ramps(self.knots, probabilities),
            classes,
            classes * (1 - probabilities.max(axis=1, keepdims=True)),
            np.exp(log_softmax(closeness * self.sharpness)),
            observed[:, self.varying],
        ]
        return np.hstack(parts, dtype=np.float32)
