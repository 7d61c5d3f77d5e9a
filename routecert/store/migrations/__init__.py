"""Opening what earlier releases stored. Nothing else knows an old format, and no file is rewritten."""

from pathlib import Path
from typing import Any

import yaml


def read_config(path: Path) -> dict[str, Any]:
    """A run's config.yaml, in today's format."""
    return dict(yaml.safe_load(path.read_bytes()))
