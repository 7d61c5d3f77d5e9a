# Overlay: look ahead with a diffusion model in place of the VAE.
completion:
  class_path: DiffusionModule
policy:
  name: look_ahead
