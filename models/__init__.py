"""The LightningModules that train the reference and completion networks."""

from routecert.models.completion import CompletionModule
from routecert.models.diffusion import DiffusionModule
from routecert.models.loading import load_reference
from routecert.models.reference import ReferenceModule
from routecert.models.vae import VAEModule

__all__ = ["CompletionModule", "DiffusionModule", "ReferenceModule", "VAEModule", "load_reference"]
