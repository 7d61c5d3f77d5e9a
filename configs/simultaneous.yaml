# Overlay: the cap holds in every pattern at once.
certification:
  scope: simultaneous
