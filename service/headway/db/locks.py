"""Role locks: one engine per database, and one mirror per MLflow store. A lock is released when its process exits."""

import logging
import time
import zlib
from contextlib import suppress

from filelock import FileLock, Timeout
from sqlalchemy import Connection, func, select

from headway.db.database import TRANSIENT_DATABASE_ERRORS, Database

log = logging.getLogger(__name__)

_SQLITE_POLL_INTERVAL_S, _POSTGRES_POLL_INTERVAL_S = 0.2, 1.0
_RECONNECT_INTERVAL_S = 2.0
_REACQUIRE_GRACE_S = 10.0  # time for the previous holder to reacquire its lock after an outage


class LeadershipLostError(Exception):
    """Another process has acquired this process's role lock."""


class RoleLock:
    """An exclusive lock on `role`: a file lock with SQLite, and a session-level advisory lock with PostgreSQL."""

    def __init__(self, database: Database, role: str) -> None:
        self.database, self._role = database, role
        self._file_lock = FileLock(f"{database.url.database}.{role}.lock", thread_local=False)
        self._connection: Connection | None = None

    def try_acquire(self) -> bool:
        """Acquire the lock without blocking, and return whether this instance holds it."""
        if self.database.is_sqlite:
            with suppress(Timeout):
                return self._file_lock.is_locked or bool(self._file_lock.acquire(blocking=False))
            return False
        if self._connection:
            with suppress(*TRANSIENT_DATABASE_ERRORS):
                return bool(self._connection.scalar(select(1)))
            self.release()
        self._connection = self.database.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        self._connection.detach()  # closing a detached connection ends its session and releases the lock
        is_acquired, lock_id = False, zlib.crc32(self._role.encode())
        try:
            is_acquired = bool(self._connection.scalar(select(func.pg_try_advisory_lock(lock_id))))
        finally:
            if not is_acquired:
                self.release()
        return is_acquired

    def release(self) -> None:
        self._file_lock.release()
        if self._connection:
            self._connection.invalidate()
            self._connection = None

    def require_lock(self) -> None:
        """Raise `LeadershipLostError` if another process holds the lock, or a transient error during an outage."""
        if not self.try_acquire():
            raise LeadershipLostError(f"Another process holds this database's {self._role} lock.")


def acquire_role_lock(role: str, url: str) -> RoleLock:
    """Block until the database at `url` is reachable and the lock on `role` is acquired."""
    lock, grace_s = None, 0.0
    while True:
        try:
            lock = lock or RoleLock(Database(url), role)
            if grace_s:
                lock.database.engine.connect().close()  # the grace period starts once the database is reachable
                time.sleep(grace_s)
            if lock.try_acquire():
                return lock
            grace_s = 0.0
            time.sleep(_SQLITE_POLL_INTERVAL_S if lock.database.is_sqlite else _POSTGRES_POLL_INTERVAL_S)
        except TRANSIENT_DATABASE_ERRORS as error:
            log.warning("The database is unreachable; retrying: %s", error)
            grace_s = _REACQUIRE_GRACE_S if lock else 0.0
            time.sleep(_RECONNECT_INTERVAL_S)
