"""Texts, clips and images as the values of sources."""
