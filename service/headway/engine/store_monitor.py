"""Probes the checkpoint store and deletes unreferenced checkpoints.

The monitor runs in a separate thread, so that an unresponsive store does not block the main loop.
"""

import logging
import math
import re
from collections import deque
from collections.abc import Callable, Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from headway.db.database import TRANSIENT_DATABASE_ERRORS
from headway.db.locks import LeadershipLostError
from headway.db.tables import Run
from headway.engine.fencing import FencedDatabase
from headway.sweeps.deletion import find_unreferenced_checkpoints
from headway_spaces.states import RunState
from headway_workers.redaction import redact_secrets
from headway_workers.runtime.checkpoint_store import CheckpointStore

log = logging.getLogger(__name__)

_PROBE_INTERVAL_S = 5.0
_GARBAGE_COLLECTION_INTERVAL_S = 600.0
_OUTAGE_GAP_S = 60.0  # errors within this interval count as one outage, which is logged once


class StoreMonitor:
    """Sets `outage_reason` while an object store is unavailable, which pauses scheduling.

    A local directory never has an outage. If the directory is not writable, the runs fail with that error.
    """

    def __init__(self, store: CheckpointStore, database: FencedDatabase, clock: Callable[[], float]) -> None:
        self._store, self._database, self._clock = store, database, clock
        self._deletion_queue: deque[str] = deque()
        self._probed_at = self._collected_at = self._failed_at = -math.inf
        self.outage_reason = None if store.is_local else "no response yet"

    @property
    def is_busy(self) -> bool:
        """Whether deletions are pending and can proceed."""
        return bool(self._deletion_queue) and not self.outage_reason

    def has_failed_since(self, start_time: float) -> bool:
        return not self._store.is_local and self._failed_at >= start_time

    def schedule_deletion(self, checkpoint_names: Iterable[str]) -> None:
        self._deletion_queue.extend(checkpoint_names)

    def run_maintenance(self, get_slice_ids: Callable[[], set[str]], has_open_sweeps: bool) -> None:
        """Run the operations that are due. Without open sweeps, a healthy store is probed only once."""
        is_probe_due = not self._store.is_local and self._clock() - self._probed_at > _PROBE_INTERVAL_S
        try:
            if self.outage_reason or (has_open_sweeps and is_probe_due) or self._probed_at == -math.inf:
                self._probed_at = self._clock()
                self._store.write_marker()
                self.outage_reason = None
            if self._clock() - self._collected_at > _GARBAGE_COLLECTION_INTERVAL_S:
                self._collect_garbage(get_slice_ids)
            self._delete_queued_checkpoints()
        except (*TRANSIENT_DATABASE_ERRORS, LeadershipLostError):
            pass  # the main loop handles these errors
        except Exception as error:  # PyArrow raises other types besides OSError, and this thread must not exit
            if self._clock() - self._failed_at > _OUTAGE_GAP_S:
                log.warning("The checkpoint store is unavailable: %s", error)
            self._failed_at = self._clock()
            self.outage_reason = None if self._store.is_local else redact_secrets(str(error))

    def _delete_queued_checkpoints(self) -> None:
        try:
            while self._deletion_queue:
                self._store.remove(self._deletion_queue[0])
                self._deletion_queue.popleft()
        except OSError as error:
            log.warning("Cannot delete old checkpoints; the next garbage collection will retry: %s", error)
            self._deletion_queue.clear()

    def _collect_garbage(self, get_slice_ids: Callable[[], set[str]]) -> None:
        """Queue the checkpoints that crashes and outages orphaned.

        The store is listed first, so the slice of each listed checkpoint is either still in flight or already stored.
        """
        names = self._store.list_names()
        slice_ids = get_slice_ids()
        candidates = {name for name in names if name.partition("-")[0] not in slice_ids}
        with self._database.read() as session:
            self._database.check_token(session)
            candidates -= _find_resumable_trial_checkpoints(session, candidates)
            self.schedule_deletion(find_unreferenced_checkpoints(session, candidates))
        self._collected_at = self._clock()


def _find_resumable_trial_checkpoints(session: Session, names: set[str]) -> set[str]:
    """Return the `names` that a trial wrote during a slice, and needs if it restarts after a crash."""
    training_ids = {name: int(match[1]) for name in names if (match := re.match(r"trial-(\d+)-", name))}
    query = select(Run.training_id).where(Run.state.not_in((RunState.FINISHED, RunState.DIVERGED)))
    resumable_ids = set(session.scalars(query.where(Run.training_id.in_(set(training_ids.values())))))
    return {name for name, training_id in training_ids.items() if training_id in resumable_ids}
