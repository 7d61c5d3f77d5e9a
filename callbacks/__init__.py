"""Certification as a Lightning callback."""

from routecert.callbacks.certification import CertificationCallback

__all__ = ["CertificationCallback"]
