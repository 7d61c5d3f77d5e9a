"""Encoders, heads and samplers as plain torch modules, so that a bundle needs no Lightning."""
