"""The server's transport, which also reports engine startup errors."""

from typing import Any

from headway.processes.supervisor import SupervisedProcess
from headway.schemas import Status, StatusPage
from headway.settings import Settings
from headway.transports.local import LocalTransport


class SupervisedTransport(LocalTransport):
    """Appends the startup error of `engine`, which is not stored in the database, to `Status.waiting_for`."""

    def __init__(self, settings: Settings, engine: SupervisedProcess) -> None:
        super().__init__(settings)
        self._engine = engine

    def get_status(self, sweep_id: str) -> Status:
        return self._add_startup_error(super().get_status(sweep_id))

    def list_sweeps(self, *args: Any, **kwargs: Any) -> StatusPage:
        page = super().list_sweeps(*args, **kwargs)
        page.items = [self._add_startup_error(status) for status in page.items]
        return page

    def _add_startup_error(self, status: Status) -> Status:
        if status.waiting_for == "the engine to start" and (startup_error := self._engine.startup_error):
            status.waiting_for += f" ({startup_error})"
        return status
