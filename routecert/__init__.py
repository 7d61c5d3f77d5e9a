"""RouteCert: buy inputs case by case, and certify the error rate at each pattern of inputs."""

from typing import TYPE_CHECKING

from routecert.lazy import imported_on_use

if TYPE_CHECKING:
    from routecert.pipeline import Pipeline, Run
    from routecert.pipeline.from_frame import fit

__version__ = "0.2.0"
__all__ = ["Pipeline", "Run", "fit"]
__getattr__ = imported_on_use(
    Pipeline="routecert.pipeline", Run="routecert.pipeline", fit="routecert.pipeline.from_frame"
)
