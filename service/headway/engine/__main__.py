"""The entry point of the engine process."""

import threading
import time

from headway.db.database import TRANSIENT_DATABASE_ERRORS
from headway.db.locks import LeadershipLostError, acquire_role_lock
from headway.engine.ray_connection import connect_to_ray
from headway.processes.child import ChildContext, RestartRequiredError, run_child_process
from headway.processes.ray_node import get_ray_directory

_STORE_MAINTENANCE_INTERVAL_S = 0.25


def main(child: ChildContext) -> None:
    settings = child.settings
    lock = acquire_role_lock("engine", settings.effective_database_url)
    child.record_heartbeat()
    child.report_starting("The engine is starting.")
    lock.database.check_disk_space()
    connect_to_ray(settings, child.scratch_directory)

    # Ray reads its environment variables on import, so these imports must follow `connect_to_ray`.
    from ray.exceptions import RayError

    from headway.engine.dispatcher import Dispatcher
    from headway.engine.main_loop import run_main_loop
    from headway.engine.tune_executor import TuneExecutor
    from headway_workers.runtime.checkpoint_store import CheckpointStore

    def should_stop() -> bool:
        child.record_heartbeat()
        return child.stop_event.is_set()

    def run_store_maintenance() -> None:
        while True:
            dispatcher.run_store_maintenance()
            time.sleep(_STORE_MAINTENANCE_INTERVAL_S)

    try:
        lock.require_lock()
        store_uri = settings.get_checkpoint_uri(lock.database.instance_id)
        executor = TuneExecutor(settings, store_uri, get_ray_directory(child.scratch_directory) / "tune")
        dispatcher = Dispatcher(lock.database, CheckpointStore(store_uri), settings, executor.send_signal)
        child.is_busy = lambda: bool(dispatcher.slices) or dispatcher.store_monitor.is_busy
        threading.Thread(target=run_store_maintenance, daemon=True).start()
        child.report_ready("The engine has started.")
        run_main_loop(dispatcher, executor, settings.slices_per_tuner, should_stop, lock.require_lock)
    except (LeadershipLostError, RayError, *TRANSIENT_DATABASE_ERRORS) as error:
        raise RestartRequiredError(f"The engine will restart: {error}") from error
    if dispatcher.store_monitor.is_busy:
        time.sleep(2 * _STORE_MAINTENANCE_INTERVAL_S)


run_child_process("engine", main)
