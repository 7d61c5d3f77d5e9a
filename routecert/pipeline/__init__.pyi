from .pipeline import Pipeline as Pipeline
from .pipeline import WandbOptions as WandbOptions
from .run import Run as Run
