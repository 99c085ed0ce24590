"""Connections and transactions, on SQLite or PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pydantic_core
from filelock import FileLock
from sqlalchemy import ExceptionContext, create_engine, event, exc, func, inspect, make_url, select, text
from sqlalchemy.orm import Session

from headway.db.tables import Instance
from headway.errors import Unavailable
from headway.filesystem.disk_space import build_disk_full_error, check_disk_space
from headway.filesystem.home import PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE
from headway_workers.permissions import restrict_to_writers

_MIGRATIONS_PATH = Path(__file__).with_name("migrations")
SQL_BATCH_SIZE = 5000  # values per IN clause, below both databases' limits on bound parameters
TRANSIENT_DATABASE_ERRORS = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)  # a retry may succeed

_WRITE_LOCK_ID = 0x68656164  # PostgreSQL advisory lock
_SQLITE_BUSY_TIMEOUT_S = 120
_DISK_FULL_SQLSTATE = "53100"
# Client and server each detect a dead peer within 30 s, which releases the locks of a failed host.
_POSTGRES_ARGS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
_KEEPALIVE_SQL = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_user_timeout = 30000"


class Database:
    """A connection pool for `url`, whose schema is created or migrated on construction.

    Write transactions are serialized, so a read-modify-write cannot race. Read transactions never block.
    """

    def __init__(self, url: str) -> None:
        self.url = make_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            _create_private_file(Path(str(self.url.database)))
        self.engine = create_engine(
            self.url,
            connect_args={"timeout": _SQLITE_BUSY_TIMEOUT_S} if self.is_sqlite else _POSTGRES_ARGS,
            json_serializer=lambda value: pydantic_core.to_json(value).decode(),
            json_deserializer=pydantic_core.from_json,
            pool_pre_ping=not self.is_sqlite,
            max_overflow=45,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _configure_sqlite if self.is_sqlite else _configure_postgres)
        event.listen(self.engine, "handle_error", self._raise_if_disk_full)
        self._migrate_schema()

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Yield a session that reads from one consistent snapshot."""
        with Session(self.engine) as session:
            session.execute(text("BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Yield a session that holds the write lock and commits on exit."""
        advisory_lock = select(func.pg_advisory_xact_lock(_WRITE_LOCK_ID))
        with Session(self.engine, expire_on_commit=False) as session, session.begin():
            session.execute(text("BEGIN IMMEDIATE") if self.is_sqlite else advisory_lock)
            yield session

    @cached_property
    def instance_id(self) -> str:
        with self.read() as session:
            return session.scalars(select(Instance.id)).one()

    def check_disk_space(self) -> None:
        if self.is_sqlite:
            check_disk_space(Path(str(self.url.database)).parent, "Headway's database")

    def _raise_if_disk_full(self, context: ExceptionContext) -> None:
        """Raise the non-transient `DiskFullError` on a full disk, where no status or log could record the retries."""
        sqlite_error = getattr(context.original_exception, "sqlite_errorname", "")
        if sqlite_error == "SQLITE_FULL" or getattr(context.original_exception, "sqlstate", "") == _DISK_FULL_SQLSTATE:
            raise build_disk_full_error(f"Headway's database ({self.url.database})")
        if sqlite_error.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN")):  # e.g. the WAL index cannot be created
            self.check_disk_space()

    def _migrate_schema(self) -> None:
        all_revisions = sorted(path.name.partition("_")[0] for path in _MIGRATIONS_PATH.glob("versions/[0-9]*.py"))
        if self.is_sqlite and not Path(f"{self.url.database}-wal").exists():
            # Enabling WAL ignores the busy timeout, so concurrent attempts need a file lock.
            with FileLock(f"{self.url.database}.lock"), self.engine.connect() as connection:
                connection.execute(text("PRAGMA journal_mode = WAL"))
        with self.read() as session:
            has_schema = inspect(session.connection()).has_table("headway_version")
            revision = session.scalar(text("SELECT version_num FROM headway_version")) if has_schema else None
        if revision == all_revisions[-1]:
            return
        if revision and revision not in all_revisions:
            raise Unavailable(f"{self.url} has format {revision}, from a newer Headway. Upgrade Headway to open it.")

        from alembic import command  # deferred because the import is slow
        from alembic.config import Config

        with self.write() as session:
            config = Config(attributes={"connection": session.connection()})
            config.set_main_option("script_location", str(_MIGRATIONS_PATH).replace("%", "%%"))
            command.upgrade(config, "head")


def _create_private_file(path: Path) -> None:
    """Create an empty database file, or restrict an existing one's mode. New WAL files inherit that mode."""
    path.parent.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
    with suppress(FileExistsError):  # opening and closing an existing file would release this process's POSIX locks
        path.touch(PRIVATE_FILE_MODE, exist_ok=False)
    for suffix in ("", "-wal", "-shm"):
        restrict_to_writers(Path(f"{path}{suffix}"))


def _configure_sqlite(connection: Any, connection_record: object) -> None:
    connection.isolation_level = None  # `read` and `write` begin transactions explicitly
    connection.execute("PRAGMA foreign_keys = ON")


def _configure_postgres(connection: Any, connection_record: object) -> None:
    connection.execute(_KEEPALIVE_SQL)
    connection.commit()
