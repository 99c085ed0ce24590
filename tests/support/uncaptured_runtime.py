"""A `CudaRuntime` for code that `CpuGraphRuntime` cannot record: torch.compile and Triton's interpreter."""

from contextlib import nullcontext
from types import SimpleNamespace

from support.cpu_graphs import CpuGraphRuntime


class UncapturedRuntime(CpuGraphRuntime):
    """Replays a graph by calling its function again."""

    def forbid_synchronization(self):
        return nullcontext()

    def capture_graph(self, function, pool=None):
        return SimpleNamespace(replay=function)
