import routecert.data.inputs

from .bundle import Bundle as Bundle
from .monitor import Monitor as Monitor
from .site.interface import recertify as recertify
from .steps import Acquire as Acquire
from .steps import Answer as Answer
from .steps import Decline as Decline
from .steps import Fallback as Fallback

Reply = routecert.data.inputs.Reply
Signal = routecert.data.inputs.Signal
