"""Parts of a training's cache key, which is a digest of every input that affects the numerical results."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from typing import Any


def compute_digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:40]


@cache
def get_library_versions() -> str:
    return f"torch {version('torch')}, NumPy {version('numpy')}"
