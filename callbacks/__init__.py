"""Certification as a Lightning callback, and its logging."""

from routecert.callbacks.certification import CertificationCallback

__all__ = ["CertificationCallback"]
