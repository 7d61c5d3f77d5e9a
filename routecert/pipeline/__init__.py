"""The one place that joins data, models, policy and certifier."""

from routecert.pipeline.pipeline import Pipeline
from routecert.pipeline.run import Run
from routecert.tracking.runs import WandbOptions

__all__ = ["Pipeline", "Run", "WandbOptions"]
