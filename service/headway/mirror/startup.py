"""Imports MLflow and opens its store with as little work as possible."""

import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from headway.mirror.client import get_artifact_root, get_database_path, open_client
from headway.mirror.write_ahead_log import defer_fsync, sync_write_ahead_log
from headway.settings import Settings

if TYPE_CHECKING:
    from headway.mirror.sender import Sender

# MLflow imports these if they are installed. Tracking works without them: `mlflow-skinny` does not require them.
_OPTIONAL_PACKAGES = ("pandas", "pyarrow", "scipy")


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector, and on exit exclude all existing objects from future collections."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _hide_packages(names: Iterable[str]) -> Iterator[None]:
    """Make the import of each package in `names` raise `ModuleNotFoundError`, unless it is already imported."""
    hidden_names = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden_names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden_names:
            sys.modules.pop(name, None)


def import_mlflow(settings: Settings) -> None:
    """Import MLflow, without its optional packages unless a configured store may need an MLflow plugin."""
    with _hide_packages(() if settings.mlflow_tracking_uri else _OPTIONAL_PACKAGES):
        import mlflow  # noqa: F401


def open_sender(settings: Settings) -> Sender:
    """Return a sender for the configured store. On the home's database, its writes are durable only after `flush`."""
    from headway.mirror.sender import Sender

    artifact_root = None if settings.is_mlflow_remote else get_artifact_root(settings)
    if settings.mlflow_tracking_uri:
        return Sender(open_client(settings), artifact_root)
    database_path = get_database_path(settings)
    defer_fsync(database_path)
    return Sender(open_client(settings), artifact_root, partial(sync_write_ahead_log, database_path))
