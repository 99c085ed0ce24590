"""The Ray Tune trainable. Each trial trains one slice, and its actor is reused for the next trial."""

from __future__ import annotations

import faulthandler
import os
import pickle
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from headway_workers.environment import RAY_AUTH_TOKEN, remove_server_secrets
from headway_workers.paths import get_default_data_dir
from headway_workers.runtime import kv_channel
from headway_workers.runtime.checkpoint_store import CheckpointStore
from headway_workers.runtime.messages import JobResult, Placement, Progress, Signal, SliceRequest
from headway_workers.runtime.trial_slices import train_trials
from headway_workers.version import compute_source_digest

if TYPE_CHECKING:
    from headway_workers.runtime.worker import Worker

_REPORT_INTERVAL_S, _GPU_REPORT_INTERVAL_S = 1.0, 3.0  # the device is idle from a report until the engine's next step
_SIGNAL_POLL_INTERVAL_S = 0.25
_ABANDON_TIMEOUT_S = 5.0  # for an abandoned slice to finish its update and save a checkpoint
_STORE_RETRY_TIMEOUT_S = 120.0  # after a longer outage the slice is discarded, and the engine waits for the store


class SliceTrainable(tune.Trainable):
    """Each step trains for a few seconds at most. The result of the last step contains the pickled job results."""

    def setup(self, config: dict[str, Any]) -> None:
        # Headway starts Ray with a temporary HOME. Workers need the user's HOME, which contains the cloud credentials.
        os.environ["HOME"] = os.environ.get("HEADWAY_USER_HOME", str(Path.home()))
        remove_server_secrets(exclude=RAY_AUTH_TOKEN)  # only externally started nodes inherit these variables
        self._store: CheckpointStore | None = None
        self._worker: Worker | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        slice_id = new_config["slice_id"]
        self._report_placement(slice_id)
        request = kv_channel.get_message(slice_id, SliceRequest)
        assert request, f"Ray's key-value store has no request for slice {slice_id}."
        self._hang_timeout_s, self._report_interval_s = request.hang_timeout_s, _REPORT_INTERVAL_S
        self._job_results: list[JobResult] = []
        self._stop_event, self._done_event = threading.Event(), threading.Event()
        self._progress_reports = self._train_slice(request, new_config["cpus"], new_config["gpus"])
        threading.Thread(target=_poll_signals, args=(slice_id, self._stop_event, self._done_event), daemon=True).start()
        return True

    def _report_placement(self, slice_id: str) -> None:
        node_id, gpu_ids = ray.get_runtime_context().get_node_id(), tuple(map(str, ray.get_gpu_ids()))
        device = self._worker.device.type if self._worker else None
        kv_channel.put_message(slice_id, Placement(node_id, gpu_ids, device))

    def _train_slice(self, request: SliceRequest, cpus: int, gpus: float) -> Iterator[Progress]:
        slice_ = request.slice
        data_dir = Path(request.data_dir or os.environ.get("HEADWAY_DATA_DIR") or get_default_data_dir())
        try:
            store = self._store = self._store or _open_store(request)
        except OSError as error:
            for job in slice_.jobs:
                self._job_results.append(JobResult(job.training_id, slice_.start_update, error=str(error)))
            return
        if slice_.workload.is_trial:  # runs in other processes, so this one needs no torch
            yield from train_trials(slice_, self._job_results, self._stop_event.is_set, store, data_dir, cpus)
            return
        if not self._worker:
            self._worker = _create_worker(store, cpus, gpus)
            self._report_placement(slice_.id)
        self._worker.data_dir = data_dir
        yield from self._worker.train(slice_, self._job_results, self._stop_event.is_set)

    @property
    def _uses_cuda(self) -> bool:
        return self._worker is not None and self._worker.device.type == "cuda"

    def step(self) -> dict[str, Any]:
        start_time = time.monotonic()
        faulthandler.dump_traceback_later(self._hang_timeout_s, exit=True, file=sys.__stderr__ or 2)
        try:
            for progress in self._progress_reports:
                if time.monotonic() - start_time > self._report_interval_s:
                    self._report_interval_s = _GPU_REPORT_INTERVAL_S if self._uses_cuda else _REPORT_INTERVAL_S
                    return {"progress": progress}
            self._done_event.set()
            if self._uses_cuda:
                _require_cuda_context(self._job_results)
            return {"done": True, "job_results": pickle.dumps(self._job_results)}
        finally:
            faulthandler.cancel_dump_traceback_later()


def _open_store(request: SliceRequest) -> CheckpointStore:
    """Raise OSError if this cluster node has a different version of Headway or cannot access the checkpoint store."""
    store = CheckpointStore(request.store_uri, _STORE_RETRY_TIMEOUT_S)
    if request.data_dir is None:
        if request.source_digest != compute_source_digest():  # its results would be cached under the wrong version
            raise OSError(f"Node {socket.gethostname()} runs a different version of Headway than the server.")
        store.require_marker()
    return store


def _create_worker(store: CheckpointStore, cpus: int, gpus: float) -> Worker:
    # The engine also imports this module, and must not import torch.
    import torch
    from threadpoolctl import threadpool_limits

    from headway_workers.core.process_setup import prepare_process
    from headway_workers.runtime.checkpoint_io import CheckpointIO
    from headway_workers.runtime.worker import Worker

    prepare_process(threads=cpus)
    # Idle threads spin, so a second pool beside torch's would make an update several times slower than on one core.
    threadpool_limits(1, user_api="blas")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for a copy of OpenBLAS that is loaded later, such as SciPy's
    device = torch.device("cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu")
    return Worker(device, Path(), CheckpointIO(store), gpu_share=gpus, should_keep_session=True)


def _require_cuda_context(results: list[JobResult]) -> None:
    """Raise RuntimeError, so that Tune discards this actor, if an error has made every later CUDA call fail."""
    import torch

    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        cause = next((result.error for result in results if result.error), error)
        raise RuntimeError(f"The CUDA context failed: {cause}") from None


def _poll_signals(slice_id: str, stop_event: threading.Event, done_event: threading.Event) -> None:
    while not done_event.wait(_SIGNAL_POLL_INTERVAL_S):
        signal = kv_channel.get_message(slice_id, Signal)
        if signal:
            stop_event.set()
        if signal is Signal.ABANDON and not done_event.wait(_ABANDON_TIMEOUT_S):
            os._exit(1)
