"""Creates MLflow clients with telemetry and catalog downloads disabled, and with short timeouts."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from headway.mirror.write_ahead_log import defer_fsync
from headway.settings import Settings

if TYPE_CHECKING:
    from mlflow import MlflowClient

OFFLINE_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
# The mirror handles retries: an HTTP-level retry could create a duplicate run.
_CLIENT_ENVIRONMENT = {
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def get_artifact_root(settings: Settings) -> str:
    return (settings.home / "artifacts").as_uri()


def get_database_path(settings: Settings) -> Path:
    return settings.home / "mlflow.db"


def open_client(settings: Settings) -> MlflowClient:
    """Return a client for the configured tracking store, and create the default SQLite store if it is missing."""
    os.environ.update(OFFLINE_ENVIRONMENT | _CLIENT_ENVIRONMENT)
    from mlflow import MlflowClient

    if settings.is_mlflow_remote:
        return MlflowClient(settings.effective_mlflow_uri)
    settings.home.mkdir(parents=True, exist_ok=True)
    # Concurrent creation of MLflow's tables leaves an incomplete schema.
    with FileLock(settings.home / "mlflow.lock"):
        if not settings.mlflow_tracking_uri and not get_database_path(settings).exists():
            _create_database(settings)
        return MlflowClient(settings.effective_mlflow_uri)


def _delete_temporary_files(settings: Settings) -> None:
    for path in settings.home.glob("mlflow.draft*"):
        path.unlink()


def _create_database(settings: Settings) -> None:
    """Create the database under a temporary name, because an incomplete database cannot be opened or repaired."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    temporary_path = settings.home / "mlflow.draft"
    _delete_temporary_files(settings)
    with closing(sqlite3.connect(temporary_path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")  # so that the UI and the mirror do not block each other
    defer_fsync(temporary_path)  # the migrations commit 300 times; the checkpoint below syncs the result
    SqlAlchemyStore(f"sqlite:///{temporary_path}", get_artifact_root(settings)).engine.dispose()
    with closing(sqlite3.connect(temporary_path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    temporary_path.rename(get_database_path(settings))
    _delete_temporary_files(settings)
