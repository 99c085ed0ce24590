"""Benchmark options whose default has changed.

The parser writes these options into every new spec, so a stored spec that omits one predates the change.
"""

from collections.abc import Mapping
from typing import Any

# The previous default of each option, by benchmark name.
FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "memorization-5": {"reduction": "sum"},
    "memorization-20": {"reduction": "sum"},
}


def add_former_defaults(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored spec with the `FORMER_DEFAULTS` that it omits, so that it keeps describing its own runs."""
    axis = document["benchmark"]
    return {
        **document,
        "benchmark": list(map(_complete_entry, axis)) if isinstance(axis, list) else _complete_entry(axis),
    }


def _complete_entry(raw: str | dict[str, Any]) -> str | dict[str, Any]:
    entry = raw if isinstance(raw, dict) else {"name": raw}
    defaults = FORMER_DEFAULTS.get(entry["name"], {})
    missing_options = {name: value for name, value in defaults.items() if name not in entry}
    return entry | missing_options if missing_options else raw
