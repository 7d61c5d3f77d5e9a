# Overlay: complete missing sources with a diffusion model in place of the VAE.
completion:
  class_path: DiffusionModule
