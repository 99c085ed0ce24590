"""The calls of torch's CUDA stream and graph API. Tests replace `CudaRuntime` by a CPU implementation."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from headway_workers.core.batch_loader import MAX_PINNED_BYTES


class CapturedGraph:
    """A CUDA graph with a private generator state, since concurrent replays cannot share one."""

    def __init__(self, graph: torch.cuda.CUDAGraph, generator: torch.Generator, default: torch.Generator) -> None:
        self._graph, self._generator, self._default_generator = graph, generator, default

    def replay(self) -> None:
        """Launch the graph on the current stream. It draws from the default generator as the eager function would."""
        self._generator.manual_seed(self._default_generator.initial_seed())
        self._generator.set_offset(self._default_generator.get_offset())
        self._graph.replay()
        self._default_generator.set_offset(self._generator.get_offset())


class CudaRuntime:
    """Streams, graphs and the default generator of one GPU."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @cached_property
    def _device_index(self) -> int:
        torch.cuda.init()
        return torch.cuda.current_device() if self.device.index is None else self.device.index

    @property
    def generator(self) -> torch.Generator:
        """The device's default generator."""
        index = self._device_index  # the first access fills `default_generators`
        return torch.cuda.default_generators[index]

    def create_stream(self) -> torch.cuda.Stream:
        """Return the next of torch's 32 pooled streams."""
        return torch.cuda.Stream(self.device)

    def get_current_stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.device)

    def set_stream(self, stream: torch.cuda.Stream) -> None:
        torch.cuda.set_stream(stream)

    @contextmanager
    def use_stream(self, stream: torch.cuda.Stream) -> Iterator[None]:
        """Queue the block's work on `stream`, after the current stream's earlier work and before its later work."""
        current_stream = self.get_current_stream()
        stream.wait_stream(current_stream)
        self.set_stream(stream)
        try:
            yield
        finally:
            self.set_stream(current_stream)
            current_stream.wait_stream(stream)

    def forbid_synchronization(self) -> AbstractContextManager[None]:
        """Raise `RuntimeError` from an operator that waits for the device. In a capture, it would be a CUDA error."""
        return _set_sync_debug_mode("error")

    def create_memory_pool(self) -> Any:
        """Return a pool for graphs that never replay concurrently."""
        return torch.cuda.graph_pool_handle()

    def capture_graph(self, function: Callable[[], object], pool: Any = None) -> CapturedGraph:
        """Record the kernels of `function` without executing them. The current stream must be a side stream."""
        graph, pool = torch.cuda.CUDAGraph(), pool or self.create_memory_pool()
        generator = self.generator.clone_state()
        torch.cuda.synchronize(self.device)
        torch.cuda.empty_cache()  # the allocator cannot release its cache during a capture
        with self._isolate_capture(generator):
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                function()
            except BaseException:
                with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):  # the graph may be empty
                    self._end_capture(graph, pool)
                raise
            self._end_capture(graph, pool)
        return CapturedGraph(graph, generator, self.generator)

    @contextmanager
    def _isolate_capture(self, generator: torch.Generator) -> Iterator[None]:
        """Give the graph its own generator state and its own cuBLAS workspaces.

        torch caches a workspace per stream, and frees it when any graph of that stream is destroyed. With an empty
        cache, the capture allocates the workspace in the graph's memory pool, which lives as long as the graph.
        """
        default_state, is_gc_enabled = self.generator.graphsafe_get_state(), gc.isenabled()
        gc.disable()  # the finalizer of another graph would invalidate the capture
        torch._C._cuda_clearCublasWorkspaces()
        self.generator.graphsafe_set_state(generator)
        try:
            yield
        finally:
            self.generator.graphsafe_set_state(default_state)
            torch._C._cuda_clearCublasWorkspaces()
            if is_gc_enabled:
                gc.enable()

    def _end_capture(self, graph: torch.cuda.CUDAGraph, pool: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            with suppress(RuntimeError):  # after an invalidated capture, torch 2.11 keeps allocating in the pool
                torch._C._cuda_endAllocateToPool(self._device_index, pool)
            raise

    def compile_function[F: Callable[..., Any]](self, function: F) -> F:
        """Return `function` compiled by Inductor, with the random numbers of the eager operators."""
        return torch.compile(function, dynamic=False, options={"fallback_random": True})  # type: ignore[return-value]

    def copy_to_host(self, tensors: dict[str, Tensor]) -> Callable[[], dict[str, Tensor]]:
        """Start a copy to pinned memory. Return a function that waits for it, and that any thread may call."""
        should_pin = sum(tensor.nbytes for tensor in tensors.values()) <= MAX_PINNED_BYTES
        copies = {name: tensor.to("cpu", non_blocking=should_pin) for name, tensor in tensors.items()}
        event = torch.cuda.Event(blocking=True)
        event.record(self.get_current_stream())

        def wait_for_copies() -> dict[str, Tensor]:
            event.synchronize()
            return copies

        return wait_for_copies


@contextmanager
def _set_sync_debug_mode(mode: str) -> Iterator[None]:
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the feature is a prototype
        torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode(previous_mode)


def create_cuda_runtime(device: torch.device) -> CudaRuntime | None:
    """Return the runtime of `device`, or None if it is not a GPU."""
    return CudaRuntime(device) if device.type == "cuda" else None
