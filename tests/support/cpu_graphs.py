"""A `CudaRuntime` for the CPU, whose graphs have the semantics of CUDA graphs.

A capture records aten operators and has no lasting effect on tensors. A replay runs no Python code of the function: it
repeats the operators on the memory that they were recorded with, and with their recorded scalars.
"""

from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from headway_workers.core.cuda_runtime import CudaRuntime

aten = torch.ops.aten
SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
INDEX_OPERATORS = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)
UNDECLARED_WRITERS = (aten.native_batch_norm.default,)  # its schema omits the writes to the running statistics


def list_tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def is_synchronizing(operator, args):
    if operator in INDEX_OPERATORS:
        return any(index.dtype == torch.bool for index in list_tensors(args[1]))
    has_sparse_input = any(tensor.layout is not torch.strided for tensor in list_tensors(args))
    return has_sparse_input or bool(SYNCHRONIZING_TAGS & set(operator.tags))


class SynchronizationGuard(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if is_synchronizing(operator, args):
            raise RuntimeError(f"called a synchronizing CUDA operation ({operator})")
        return operator(*args, **(kwargs or {}))


@contextmanager
def forbid_host_reads():
    """`tolist` and `numpy` of a CPU tensor bypass the dispatcher, so they are patched."""

    def raise_error(*args, **kwargs):
        raise RuntimeError("called a synchronizing CUDA operation (a copy to the host)")

    originals = {name: getattr(Tensor, name) for name in ("tolist", "numpy")}
    for name in originals:
        setattr(Tensor, name, raise_error)
    try:
        with SynchronizationGuard():
            yield
    finally:
        for name, method in originals.items():
            setattr(Tensor, name, method)


def create_alias(tensor):
    """Return a tensor with the memory that `tensor` has now, which a later assignment to its `.data` leaves alone."""
    return tensor.data


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten_values = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_metadata_only = operator.is_view or torch.Tag.inplace_view in operator.tags
        if is_metadata_only or operator.namespace == "profiler":
            return operator(*args, **kwargs)
        values = dict(zip((argument.name for argument in operator._schema.arguments), args, strict=False)) | kwargs
        for argument in operator._schema.arguments:
            if (argument.alias_info and argument.alias_info.is_write) or operator in UNDECLARED_WRITERS:
                aliases = map(create_alias, list_tensors(values.get(argument.name)))
                self.overwritten_values += [(alias, alias.clone()) for alias in aliases]
        inputs = tree_map_only(Tensor, create_alias, (args, kwargs))
        result = operator(*args, **kwargs)
        outputs = list(map(create_alias, list_tensors(result)))
        self.calls.append((operator, inputs, outputs, torch.is_grad_enabled()))
        return result


class CpuGraph:
    def __init__(self, runtime, calls):
        self.runtime, self.calls = runtime, calls

    def replay(self):
        self.runtime.replay_count += 1
        for operator, (args, kwargs), outputs, is_grad_enabled in self.calls:
            with torch.set_grad_enabled(is_grad_enabled):  # oneDNN's LSTM returns its workspace only with gradients
                results = list_tensors(operator(*args, **kwargs))
            for output, result in zip(outputs, results, strict=True):
                if not output.is_set_to(result):
                    output.copy_(result)


class CpuStream:
    def wait_stream(self, stream):
        pass


class CpuGraphRuntime(CudaRuntime):
    """Counts its captures and replays. Streams execute synchronously."""

    generator = torch.default_generator

    def __init__(self, device=None):
        super().__init__(device or torch.device("cpu"))
        self.default_stream = self.current_stream = CpuStream()
        self.capture_count = self.replay_count = 0

    def create_stream(self):
        return CpuStream()

    def get_current_stream(self):
        return self.current_stream

    def set_stream(self, stream):
        self.current_stream = stream

    def forbid_synchronization(self):
        return forbid_host_reads()

    def create_memory_pool(self):
        return object()

    def capture_graph(self, function, pool=None):
        assert self.current_stream is not self.default_stream, "A graph cannot be captured on the default stream."
        recorder, generator_state = Recorder(), torch.get_rng_state()
        try:
            with recorder, forbid_host_reads():
                function()
        finally:
            for alias, values in reversed(recorder.overwritten_values):
                alias.copy_(values)
            torch.set_rng_state(generator_state)
        self.capture_count += 1
        return CpuGraph(self, recorder.calls)

    def compile_function(self, function):
        return function

    def copy_to_host(self, tensors):
        copies = {name: tensor.clone() for name, tensor in tensors.items()}
        return lambda: copies


def install_cpu_graphs(monkeypatch):
    """Give every new `TrainingContext` one shared `CpuGraphRuntime` as its `cuda`, and return that runtime."""
    runtime = CpuGraphRuntime()
    monkeypatch.setattr("headway_workers.core.context.create_cuda_runtime", lambda device: runtime)
    return runtime
