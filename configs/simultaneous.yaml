# Overlay: the cap holds in every pattern at once. That is the default, but not in the paper's configs.
certification:
  scope: simultaneous
