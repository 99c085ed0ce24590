"""Prevents an engine from writing to the database after a later engine has started."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from headway.db.database import Database
from headway.db.locks import LeadershipLostError
from headway.db.tables import Instance, Sweep
from headway_spaces.states import OPEN_SWEEP_STATES


class FencedDatabase:
    """Takes the next fencing token, resets the previous engine's transient columns, and checks the token on writes."""

    def __init__(self, database: Database) -> None:
        self.read, self._write = database.read, database.write
        with database.write() as session:
            instance = session.scalars(select(Instance)).one()
            instance.engines_started = self._token = instance.engines_started + 1
            statement = update(Sweep).where(Sweep.state.in_(OPEN_SWEEP_STATES))
            session.execute(statement.values(work_in_flight=0.0, work_per_second=None, waiting_for=None))

    def check_token(self, session: Session) -> None:
        """Raise `LeadershipLostError` if a later engine has started."""
        if session.scalar(select(Instance.engines_started)) != self._token:
            raise LeadershipLostError("Another process is now this database's engine.")

    @contextmanager
    def write(self) -> Iterator[Session]:
        with self._write() as session:
            self.check_token(session)
            yield session
