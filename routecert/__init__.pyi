from .pipeline import Pipeline as Pipeline
from .pipeline import Run as Run
from .pipeline.from_frame import fit as fit

__version__: str
