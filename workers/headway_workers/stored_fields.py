"""Declares dataclass fields that extend a stored JSON document without a migration."""

from dataclasses import field
from typing import Any


def optional_field(default: Any) -> Any:
    """Return a field that is omitted from the document at `default`, so stored documents and cache keys stay valid."""
    return field(default=default, metadata={"exclude_if": lambda value: value == default})
