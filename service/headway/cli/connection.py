"""Lazily imported settings and transport for the commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headway.settings import Settings
    from headway.transports.base import Transport


def load_settings() -> "Settings":
    """Read the settings from the environment."""
    from headway.settings import Settings

    return Settings()


def open_transport(plugin_files: Sequence[Path] = ()) -> "Transport":
    """Return the transport that the environment selects."""
    from headway.transports.factory import create_transport

    return create_transport(load_settings(), plugin_files)
