"""Trains a slice of a trial: its jobs in sequence, each in a process of its own. Does not import torch."""

import atexit
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from headway_workers.plugin_error import PluginError
from headway_workers.plugins.snapshot import Snapshot
from headway_workers.plugins.trial_host import TrialSource, start_fork_server
from headway_workers.redaction import redact_secrets
from headway_workers.runtime.checkpoint_store import CheckpointStore
from headway_workers.runtime.messages import JobResult, LostCheckpointError, Progress, Slice
from headway_workers.runtime.trial_run import TrialContext, TrialRun
from headway_workers.trials.launcher import ForkServer
from headway_workers.trials.settings import TrialSettings

_PROGRESS_INTERVAL_S = 0.2
_idle_servers: dict[tuple[Snapshot, int], ForkServer] = {}  # by snapshot and thread count; only the last one is kept


@atexit.register
def close_idle_servers() -> None:
    while _idle_servers:
        _idle_servers.popitem()[1].close()


@contextmanager
def _use_fork_server(
    snapshot: Snapshot, settings: TrialSettings, thread_count: int, check_abort: Callable[[], None]
) -> Iterator[ForkServer]:
    """Reuse the previous slice's fork server, so that a worker imports the trial's libraries once."""
    server = _idle_servers.pop((snapshot, thread_count), None)
    close_idle_servers()
    server = server or start_fork_server(
        TrialSource(snapshot.address, settings, snapshot.archive), thread_count, check_abort
    )
    server.check_abort = check_abort
    try:
        yield server
    except BaseException:
        server.close()
        raise
    if _idle_servers.setdefault((snapshot, thread_count), server) is not server:
        server.close()


def train_trials(
    slice_: Slice,
    results: list[JobResult],
    is_stop_requested: Callable[[], bool],
    store: CheckpointStore,
    data_dir: Path,
    thread_count: int,
) -> Iterator[Progress]:
    """Yield progress several times a second, and append a result for each job that was started.

    A separate thread serves the runs, so they do not stall while this generator is suspended. Closing the generator
    kills the current run.
    """
    abort_event, runs, deadline = threading.Event(), list[TrialRun](), time.monotonic() + slice_.duration_s

    def check_abort() -> None:
        if abort_event.is_set():
            raise CancelledError

    def build_error_result(training_id: int, error: Exception) -> JobResult:
        return JobResult(training_id, slice_.start_update, error=redact_secrets(str(error)))

    def train_jobs() -> None:
        assert slice_.snapshot
        settings = TrialSettings.from_archive(slice_.snapshot.archive)
        with _use_fork_server(slice_.snapshot, settings, thread_count, check_abort) as server:
            context = TrialContext(slice_, settings, server, store, data_dir, deadline, is_stop_requested)
            for job in slice_.jobs:
                if runs and (time.monotonic() > deadline or is_stop_requested()):
                    return
                runs.append(TrialRun(context, job))
                try:
                    results.append(runs[-1].train())
                except LostCheckpointError:
                    results.append(JobResult(job.training_id, slice_.start_update, is_checkpoint_lost=True))
                except (PluginError, OSError) as error:
                    results.append(build_error_result(job.training_id, error))

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(train_jobs)
        try:
            while not wait([future], _PROGRESS_INTERVAL_S).done:
                yield Progress(sum(run.update_count for run in runs), len(slice_.jobs) - max(len(runs), 1))
        finally:
            abort_event.set()
    try:
        future.result()
    except (PluginError, OSError) as error:  # the fork server did not start
        results.extend(build_error_result(job.training_id, error) for job in slice_.jobs)
