"""The default home and data directories."""

from pathlib import Path

import platformdirs


def get_default_home() -> Path:
    return platformdirs.user_data_path("headway")


def get_default_data_dir() -> Path:
    return platformdirs.user_cache_path("headway") / "data"
