"""Saves a group's checkpoint. On a GPU, a thread writes it while training continues."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from headway_workers.runtime.messages import Checkpoint, JobResult
from headway_workers.runtime.session import TrainingSession

if TYPE_CHECKING:  # benchmarks/gpu.py uses this module without safetensors and PyArrow
    from headway_workers.runtime.checkpoint_io import CheckpointIO


class PendingSave:
    """A session's results at this moment, which are withheld until their checkpoint is durable.

    On a CPU the constructor writes the checkpoint, since a thread would compete for the cores and for memory.
    """

    def __init__(self, checkpoint_io: "CheckpointIO", name: str, session: TrainingSession) -> None:
        start_time, context = time.monotonic(), session.backend.context
        self.jobs, self.results, self._rows = session.group.jobs, session.results, session.list_open_rows()
        self._future: Future[list[Checkpoint]] = Future()
        if not self._rows:
            self._future.set_result([])
        elif context.cuda:
            wait_for_tensors = context.cuda.copy_to_host(session.get_checkpoint_tensors())
            executor = ThreadPoolExecutor(1, "checkpoint")
            self._future = executor.submit(lambda: checkpoint_io.save(name, wait_for_tensors()))
            executor.shutdown(wait=False)
        else:
            self._future.set_result(checkpoint_io.save(name, session.get_checkpoint_tensors()))
        self.blocked_seconds = time.monotonic() - start_time  # for which training has waited for this save

    def is_done(self) -> bool:
        return self._future.done()

    def wait_for_results(self) -> list[JobResult]:
        """Return the results with their checkpoints, or raise the error of the write."""
        start_time = time.monotonic()
        checkpoints = self._future.result()
        self.blocked_seconds += time.monotonic() - start_time
        for row, result in self._rows:
            result.checkpoint = checkpoints[row]
        return self.results
