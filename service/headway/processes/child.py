"""The runtime of a supervised process, which exits with all its descendants when its standard input closes.

The input closes both when the supervisor requests a stop and when the supervisor is killed.
"""

import logging
import os
import select
import shutil
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from headway.filesystem.disk_space import find_disk_full_error
from headway.garbage_collection import relax_garbage_collection
from headway.logs import configure_logging
from headway.settings import Settings
from headway_workers.process_tree import adopt_orphans, has_children, kill_session

log = logging.getLogger(__name__)

SHUTDOWN_GRACE_S = 8.0  # for slices in flight to be stored
EXIT_FAILED = 3  # exit status after an unhandled exception
EXIT_RESTART = 4  # exit status of a failure that a restart resolves, such as a lost connection
EXIT_FATAL = 5  # exit status of a failure that an immediate restart would repeat
STARTING, READY = "starting", "ready"  # values of a log record's `phase`, which the supervisor reads
_HEARTBEAT_TIMEOUT_S = 600.0
_STARTUP_TIMEOUT_S = 180.0
_MAX_RETRIED_STARTUP_S = 10.0  # a later startup failure is treated as a timeout, and is not retried
_WATCHDOG_INTERVAL_S = 10.0


class RestartRequiredError(Exception):
    """The process must restart because of a transient failure. The restart does not count as a failed start."""


@dataclass
class ChildContext:
    """The arguments of a supervised process, and the state that it shares with its watchdog thread."""

    settings: Settings
    scratch_directory: Path  # private, short enough for a socket's path, and removed on exit
    arguments: list[str]
    stop_event: threading.Event = field(default_factory=threading.Event)
    is_busy: Callable[[], bool] = lambda: False  # while True, exit is delayed by up to `SHUTDOWN_GRACE_S`
    last_heartbeat_at: float | None = None
    startup_time: float | None = None  # `time.monotonic()` at `report_starting`, until `report_ready`

    def report_starting(self, message: str) -> None:
        """Log the `STARTING` phase. Until `report_ready`, the supervisor counts any exit as a failed start."""
        self.startup_time = time.monotonic()
        log.info(message, extra={"phase": STARTING})

    def report_ready(self, message: str) -> None:
        self.startup_time = None
        log.info(message, extra={"phase": READY})

    def get_startup_seconds(self) -> float:
        """Return the duration of the startup in progress, or 0 if there is none."""
        startup_time = self.startup_time
        return 0.0 if startup_time is None else time.monotonic() - startup_time

    def record_heartbeat(self) -> None:
        """Record liveness. The watchdog restarts the process if `_HEARTBEAT_TIMEOUT_S` elapses after the last call."""
        self.last_heartbeat_at = time.monotonic()


def run_child_process(role: str, main: Callable[[ChildContext], None]) -> NoReturn:
    """Call `main` under a watchdog, then kill all descendants and exit with a status that the supervisor reads."""
    relax_garbage_collection()
    configure_logging([logging.StreamHandler()], role)
    child = ChildContext(Settings(), Path(sys.argv[1]), sys.argv[2:])
    adopt_orphans()
    supervisor_fd = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def exit_process(status: int) -> NoReturn:
        kill_session(os.getpid())
        has_children()  # reaps them
        shutil.rmtree(child.scratch_directory, ignore_errors=True)
        os._exit(status)

    def run_watchdog() -> None:
        while not select.select([supervisor_fd], [], [], _WATCHDOG_INTERVAL_S)[0]:
            if child.get_startup_seconds() > _STARTUP_TIMEOUT_S:
                log.error("Startup timed out after %g s.", _STARTUP_TIMEOUT_S)
                exit_process(EXIT_FATAL)
            if child.last_heartbeat_at and time.monotonic() - child.last_heartbeat_at > _HEARTBEAT_TIMEOUT_S:
                log.error("No heartbeat for %g s; the process will restart.", _HEARTBEAT_TIMEOUT_S)
                exit_process(EXIT_RESTART)
        child.stop_event.set()
        deadline = time.monotonic() + SHUTDOWN_GRACE_S
        while child.is_busy() and time.monotonic() < deadline:
            time.sleep(0.02)
        exit_process(0)

    threading.Thread(target=run_watchdog, daemon=True).start()
    try:
        main(child)
    except RestartRequiredError as error:
        log.warning("%s", error)
        exit_process(EXIT_RESTART)
    except BaseException as error:
        disk_full_error = find_disk_full_error(error)
        if not child.stop_event.is_set():  # during shutdown, errors result from killing the descendants
            log.exception("%s", disk_full_error or str(error) or type(error).__name__)
        is_fatal = disk_full_error or child.get_startup_seconds() > _MAX_RETRIED_STARTUP_S
        exit_process(EXIT_FATAL if is_fatal else EXIT_FAILED)
    exit_process(0)
