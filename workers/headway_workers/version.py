"""Versions of the training code."""

import hashlib
from functools import cache
from pathlib import Path

# Part of every training's key. Increment it whenever a change alters a run's results beyond rounding error, and store
# the new values in tests/core/numerics.json. Renames, comments and faster kernels do not require an increment.
NUMERICS_VERSION = 1


@cache
def compute_source_digest() -> str:
    """Return a digest of this package, by which a worker verifies that its source matches the engine's."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()
