"""Group commit for the home's MLflow database: one fsync per batch of runs, instead of one per transaction."""

import os
import sqlite3
from contextlib import suppress
from functools import cache
from pathlib import Path

from sqlalchemy import Engine, event


@cache  # registers one listener per database
def defer_fsync(database_path: Path) -> None:
    """Make this process's future connections to `database_path` commit without an fsync, if it is in WAL mode.

    A commit survives a crash of the process, but a power failure only after `sync_write_ahead_log`. Neither can corrupt
    the database. MLflow creates its own engine, so the listener is on the class and selects connections by their file.
    """
    real_path = os.path.realpath(database_path)

    @event.listens_for(Engine, "connect")
    def configure_connection(connection: object, connection_record: object) -> None:
        if not isinstance(connection, sqlite3.Connection):
            return
        (_, _, main_path), *_ = connection.execute("PRAGMA database_list").fetchall()
        if main_path == real_path and connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
            connection.execute("PRAGMA synchronous = NORMAL")


def sync_write_ahead_log(database_path: Path) -> None:
    """Make every commit to `database_path` durable.

    SQLite syncs the database before it resets or deletes the log. It holds no POSIX lock on the log, so closing this
    descriptor releases none. `PRAGMA wal_checkpoint` would wait for readers, or skip the fsync.
    """
    with suppress(FileNotFoundError), Path(f"{os.path.realpath(database_path)}-wal").open("rb") as log_file:
        os.fsync(log_file)
