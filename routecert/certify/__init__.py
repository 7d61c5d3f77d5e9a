"""Certificates from routed cases, on NumPy and SciPy alone. docs/guarantees.md states each guarantee."""

from routecert.certify.certificate import Certificate, Decision
from routecert.certify.certification import certify
from routecert.certify.certifiers.base import CellEvidence, Certifier
from routecert.certify.certifiers.cov import Cov
from routecert.certify.certifiers.risk import Risk
from routecert.certify.entries import PatternEntry
from routecert.certify.options import CertificationOptions
from routecert.certify.records import issue_certificate, load_run
from routecert.certify.tabular import certify_table

__all__ = [
    "CellEvidence",
    "Certificate",
    "CertificationOptions",
    "Certifier",
    "Cov",
    "Decision",
    "PatternEntry",
    "Risk",
    "certify",
    "certify_table",
    "issue_certificate",
    "load_run",
]
