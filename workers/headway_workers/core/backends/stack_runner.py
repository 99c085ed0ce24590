"""Applies a stack's updates on a GPU, several in each CUDA graph, with no host work for a single update."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor

from headway_workers.core.backends.base import update_ema
from headway_workers.core.backends.stack_inputs import InputQueue, Inputs, split_inputs
from headway_workers.core.cuda_runtime import CapturedGraph
from headway_workers.core.steppers.base import Schedule, StackState, StackUpdate
from headway_workers.core.task import Params

_ROW_ALIGNMENT_BYTES = 256  # compiled kernels are specialized on the alignment of their pointers


def _allocate_rows(example: Tensor, row_count: int) -> Tensor:
    """Return a tensor of `row_count` rows with the shape of `example`, each of which is contiguous and aligned."""
    stride = -(-example.nbytes // _ROW_ALIGNMENT_BYTES) * _ROW_ALIGNMENT_BYTES // example.element_size()
    return example.new_zeros(row_count, stride)[:, : example.numel()].view(row_count, *example.shape)


def _get_schedules(inputs: Inputs, row: int) -> tuple[Schedule, Schedule]:
    """Return the schedule of the update in `row` of `inputs`, and that of the next update."""
    return split_inputs(tuple(tensor[row] for tensor in inputs))[:2]


class UpdateRunner:
    """Applies `update` eagerly until `capture_graphs` is called. It also maintains the weight `averages`."""

    def __init__(self, stack: StackState, update: StackUpdate, averages: Params, queue: InputQueue) -> None:
        self._stack, self._update, self._averages, self._queue = stack, update, averages, queue
        self._static_inputs: Inputs = ()
        self._graphs: dict[int, CapturedGraph] = {}  # by descending update count

    def _allocate_inputs(self, inputs: Inputs, update_count: int) -> None:
        self._static_inputs = tuple(_allocate_rows(tensor[0], update_count) for tensor in inputs)

    def _apply_updates(self, update_count: int) -> None:
        """Apply the updates in the first rows of the static inputs. This is the content of a graph."""
        for row in range(update_count):
            # Detached, since torch.compile would guard on the shape of a view's base.
            self._update.apply(*split_inputs(tuple(tensor[row].detach() for tensor in self._static_inputs)))
            self._update_averages(is_first=False)

    def _update_averages(self, is_first: bool) -> None:
        if (decay := self._stack.context.workload.ema) is not None:
            update_ema(self._averages, self._stack.params, decay, 0 if is_first else 1)

    def capture_graphs(self, start: int, sizes: Sequence[int]) -> None:
        """Capture graphs of 1 and of `sizes` updates. The warm-up, at the index `start`, modifies the runs."""
        context = self._stack.context
        assert context.cuda
        max_size = 1 if context.is_random else self._queue.chunk_size  # the host seeds each update of a random model
        sizes = sorted({1, *(size for size in sizes if size <= max_size)}, reverse=True)
        self._allocate_inputs(self._queue.get_inputs(start, 1), sizes[0])
        pool, graphs = context.cuda.create_memory_pool(), {}
        with context.cuda.use_stream(context.cuda.create_stream()):
            self.run_updates(start, 1)  # compiles, and initializes libraries
            with context.cuda.forbid_synchronization():  # an ordinary error here, but a CUDA error during capture
                self._apply_updates(1)
            for size in sizes:
                graphs[size] = context.cuda.capture_graph(partial(self._apply_updates, size), pool)
        self._graphs = graphs

    def run_updates(self, start: int, update_count: int) -> None:
        """Apply `update_count` updates from the index `start`, without waiting for the device."""
        end, chunk_size = start + update_count, self._queue.chunk_size
        for chunk_start in range(start, end, chunk_size):
            inputs = self._queue.get_inputs(chunk_start, min(chunk_size, end - chunk_start))
            if chunk_start == start:
                self._update.load_state(_get_schedules(inputs, 0)[0])
            self._run_chunk(chunk_start, inputs)
            if chunk_start + chunk_size >= end:
                self._update.store_state(_get_schedules(inputs, -1)[1])

    def build_timed_function(self, start: int, update_count: int) -> Callable[[], None]:
        """Return a function that applies updates without loading or storing anything, and leaves the runs invalid."""
        inputs = self._queue.get_inputs(start, update_count)
        self._update.load_state(_get_schedules(inputs, 0)[0])
        return partial(self._run_chunk, start, inputs)

    def _run_chunk(self, start: int, inputs: Inputs) -> None:
        if not self._static_inputs:
            self._allocate_inputs(inputs, 1)
        offset, update_count = 0, len(inputs[0])
        while offset < update_count:
            starts_averages = bool(self._averages) and start + offset == 0
            max_size = 1 if starts_averages else update_count - offset
            size = next((size for size in self._graphs if size <= max_size), 1)
            for static_input, tensor in zip(self._static_inputs, inputs, strict=True):
                static_input[:size].copy_(tensor[offset : offset + size])
            self._stack.seed_update(start + offset)
            if self._graphs:
                self._graphs[size].replay()
            else:
                self._apply_updates(size)
            if starts_averages:
                self._update_averages(is_first=True)
            offset += size
