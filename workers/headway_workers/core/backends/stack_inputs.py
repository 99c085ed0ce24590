"""The schedules and batch draws of a stack's next updates, prefetched to its device."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from headway_workers.core.batch_loader import upload_tensor
from headway_workers.core.steppers.base import Schedule, StackState

_MAX_CHUNK_UPDATES, _MAX_CHUNK_BYTES = 64, 2**27
_MAX_STREAMED_CHUNK_UPDATES = 8
_SCHEDULE_SIZE = len(Schedule._fields)

Inputs = tuple[Tensor, ...]  # the fields of an update's `Schedule`, those of the next update's, and its draws
ScheduleFunction = Callable[[np.ndarray], np.ndarray]  # maps update indices to [mu or epsilon, update, run]


def split_inputs(inputs: Inputs) -> tuple[Schedule, Schedule, Inputs]:
    """Return the arguments of `StackUpdate.apply`, from the `inputs` of one update."""
    end = 2 * _SCHEDULE_SIZE
    return Schedule(*inputs[:_SCHEDULE_SIZE]), Schedule(*inputs[_SCHEDULE_SIZE:end]), inputs[end:]


class InputQueue:
    """Holds the inputs of consecutive updates, each tensor as [update, ...].

    Uploads are asynchronous, so loading a chunk overlaps the device's work on the previous one. No thread is involved,
    since user-defined data may draw from the global generators.
    """

    def __init__(self, stack: StackState, compute_schedules: ScheduleFunction, start: int) -> None:
        self._stack, self._compute_schedules, self._workload = stack, compute_schedules, stack.context.workload
        # A stream replays its epoch to go back, as the next slice would have to after an unused prefetch.
        self._is_streamed = stack.context.is_structured and bool(self._workload.dataset.streaming_reason)
        self._start, self._inputs = start, self._load_inputs(start, 1)

    @cached_property
    def chunk_size(self) -> int:
        """The maximum number of updates to load at once."""
        update_bytes = sum(tensor[0].nbytes for tensor in self._inputs)
        max_size = _MAX_STREAMED_CHUNK_UPDATES if self._is_streamed else _MAX_CHUNK_UPDATES
        return max(1, min(max_size, _MAX_CHUNK_BYTES // update_bytes))

    def get_inputs(self, start: int, update_count: int) -> Inputs:
        """Return the inputs of `update_count` updates from `start`. Load the missing ones, and drop earlier ones."""
        offset, queued_count = start - self._start, len(self._inputs[0])
        if not 0 <= offset < queued_count:
            inputs = self._load_inputs(start, update_count)
        else:
            inputs = tuple(tensor[offset:] for tensor in self._inputs)
            if (missing_count := offset + update_count - queued_count) > 0:
                missing_inputs = self._load_inputs(self._start + queued_count, missing_count)
                inputs = tuple(map(torch.cat, zip(inputs, missing_inputs, strict=True)))
        self._start, self._inputs = start, inputs
        return tuple(tensor[:update_count] for tensor in inputs)

    def prefetch_inputs(self, start: int, update_count: int) -> None:
        """Load the first chunk of `update_count` updates from `start`, which may never be requested."""
        update_count = min(update_count, self.chunk_size, self._workload.updates - start)
        if update_count > 0 and not self._is_streamed:
            self.get_inputs(start, update_count)

    def _load_inputs(self, start: int, update_count: int) -> Inputs:
        context, batch_count = self._stack.context, self._workload.accumulate
        t = np.arange(start, start + update_count + 1, dtype=float)
        if t[-1] >= self._workload.updates:  # a schedule may be undefined there
            t[-1] = t[-2]
        schedules = torch.from_numpy(self._compute_schedules(t)[..., None]).to(context.dtype)
        mu, epsilon = upload_tensor(schedules, context.device)
        columns = (mu, epsilon, upload_tensor(torch.from_numpy(t[:, None, None]), context.device))
        draws = context.data.draw_batches(self._stack.seeds, start * batch_count, update_count * batch_count)
        update_draws = (draw[index::batch_count] for index in range(batch_count) for draw in draws)
        return (*(column[:-1] for column in columns), *(column[1:] for column in columns), *update_draws)
