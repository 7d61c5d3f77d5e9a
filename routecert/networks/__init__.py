"""Encoders, heads and samplers as plain torch modules, so that a bundle needs no Lightning."""

from routecert.networks.completion import CompletionNetwork, CompletionShape, ConditionalVAE
from routecert.networks.encoders.backbone import Backbone
from routecert.networks.encoders.base import Encoder, ReferenceShape

__all__ = ["Backbone", "CompletionNetwork", "CompletionShape", "ConditionalVAE", "Encoder", "ReferenceShape"]
