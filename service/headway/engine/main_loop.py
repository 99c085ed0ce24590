"""The engine's main loop, which connects the dispatcher to an executor."""

import logging
import math
import time
from collections.abc import Callable

from headway.db.database import TRANSIENT_DATABASE_ERRORS
from headway.engine.dispatcher import Dispatcher
from headway.engine.executor import Executor
from headway_workers.runtime.messages import Signal

log = logging.getLogger(__name__)

_BUSY_SYNC_INTERVAL_S = 0.3  # while slices run; polling the database competes with the workers for CPU
_DATABASE_RETRY_DELAY_S = 0.5
_IDLE_TIMEOUT_S = 600  # idle workers hold their datasets in memory, and keep their nodes from scaling down


def run_main_loop(
    dispatcher: Dispatcher,
    executor: Executor,
    slices_per_restart: int,
    should_stop: Callable[[], bool],
    require_lock: Callable[[], None],
) -> None:
    """Run slices until `should_stop` returns True and every slice in flight is stored.

    Args:
        dispatcher: Selects the slices and stores their outcomes.
        executor: Runs the slices.
        slices_per_restart: The number of slices after which the executor is drained and closed, to bound its memory.
        should_stop: Called once per iteration.
        require_lock: Raises `LeadershipLostError` if another process has become the engine.
    """
    submitted_count, is_draining, is_database_down = 0, False, False
    last_active_at = last_sync_at = -math.inf
    while True:
        for event in executor.poll_events():
            dispatcher.handle_event(event)
        for slice_id in dispatcher.end_stalled_slices():
            executor.abort_slice(slice_id)

        now, is_stopping = dispatcher.clock(), should_stop()
        if dispatcher.slices:
            last_active_at = now
        if dispatcher.are_all_slices_running and now - last_sync_at < _BUSY_SYNC_INTERVAL_S:
            continue
        last_sync_at = now

        is_draining = is_draining or (submitted_count >= slices_per_restart and dispatcher.are_workers_responsive)
        if is_stopping or is_draining:
            dispatcher.broadcast_signal(Signal.ABANDON if is_stopping else Signal.STOP)

        try:
            require_lock()
            dispatcher.synchronize(executor.get_capacity())
            # A resource request persists in the autoscaler after the requesting process exits.
            executor.request_resources({} if is_stopping else dispatcher.publisher.demand)
            while not (is_stopping or is_draining) and (assignment := dispatcher.assign_next_slice()):
                executor.submit_slice(assignment, dispatcher.slices[assignment.slice.id].excluded_node_ids)
                submitted_count += 1
            is_database_down = False
        except TRANSIENT_DATABASE_ERRORS as error:
            if not is_database_down:
                log.warning("The database is unavailable; retrying: %s", error)
            is_database_down = True
            time.sleep(_DATABASE_RETRY_DELAY_S)

        if not dispatcher.slices:
            if submitted_count and (is_stopping or is_draining or now - last_active_at > _IDLE_TIMEOUT_S):
                executor.close()
                submitted_count, is_draining = 0, False
            if is_stopping:
                return
