from .completion import CompletionNetwork as CompletionNetwork
from .completion import CompletionShape as CompletionShape
from .completion import ConditionalVAE as ConditionalVAE
from .encoders.backbone import Backbone as Backbone
from .encoders.base import Encoder as Encoder
from .encoders.base import ReferenceShape as ReferenceShape
