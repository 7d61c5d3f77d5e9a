from .market import Market as Market
from .options import PolicyOptions as PolicyOptions
from .policies.base import Policy as Policy
from .policies.base import Predictor as Predictor
from .state import CaseState as CaseState
from .tuning import TuningCases as TuningCases
