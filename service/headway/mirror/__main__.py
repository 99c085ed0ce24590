"""Entry point of the mirror process."""

import os
import threading
import zlib
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from headway.db.database import TRANSIENT_DATABASE_ERRORS
from headway.db.locks import LeadershipLostError, acquire_role_lock
from headway.mirror.client import OFFLINE_ENVIRONMENT
from headway.mirror.startup import import_mlflow, open_sender, pause_garbage_collection
from headway.processes.child import ChildContext, RestartRequiredError, run_child_process

_POLL_INTERVAL_S = 0.25
_NICENESS = 15  # equal to Ray's workers, so that the mirror does not preempt training
_ENGINE_STARTUP_S = 6  # for this long, importing MLflow yields the cores to the engine and the workers


def _set_session_niceness(niceness: int) -> None:
    """Where Linux schedules each session as a group, `os.nice` has no effect between sessions."""
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(niceness))


def main(child: ChildContext) -> None:
    settings = child.settings
    os.environ.update(OFFLINE_ENVIRONMENT)
    os.nice(_NICENESS)
    _set_session_niceness(_NICENESS)
    threading.Timer(_ENGINE_STARTUP_S, _set_session_niceness, [0]).start()
    role = f"mirror-{zlib.crc32(settings.mlflow_store.encode()):08x}"
    lock = acquire_role_lock(role, settings.effective_database_url)

    get_sender = cache(partial(open_sender, settings))
    with pause_garbage_collection():
        import_mlflow(settings)
        from headway.mirror.mirror import Mirror

        with suppress(Exception):  # warm-up only: the first batch retries and reports the error
            get_sender()
    mirror = Mirror(lock.database, settings.mlflow_store, get_sender)
    while not child.stop_event.is_set():
        try:
            lock.require_lock()
            has_sent = mirror.send_batches()
        except TRANSIENT_DATABASE_ERRORS:
            has_sent = False
        except LeadershipLostError as error:
            raise RestartRequiredError(str(error)) from error
        if not has_sent:
            child.stop_event.wait(_POLL_INTERVAL_S)


run_child_process("mirror", main)
