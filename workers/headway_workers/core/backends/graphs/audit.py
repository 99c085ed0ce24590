"""Detects what a graph would freeze. A replay runs no Python, and addresses each tensor by its memory at capture."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from headway_workers.core.candidates import CandidateError
from headway_workers.core.context import TrainingContext
from headway_workers.core.lightning import compute_lightning_loss
from headway_workers.core.seeding import find_used_generators
from headway_workers.core.state.copy_on_write import get_data_address
from headway_workers.core.state.snapshot import StateSnapshot, format_path


def find_uncapturable_task_reason(context: TrainingContext) -> str | None:
    """Return why no model of the task can be captured."""
    if context.task.takes_update and context.task.compute_loss is not compute_lightning_loss:  # it detects any use
        return "compute_loss takes update"
    return "reading the Dataset changes it" if context.workload.dataset.is_stateful else None


def find_uncapturable_module_reason(model: nn.Module) -> str | None:
    """Return the description of a module with state that a snapshot cannot see."""
    for name, module in model.named_modules(prefix="model"):
        if isinstance(module, torch.jit.ScriptModule):
            return f"{name} is a TorchScript module"
        if isinstance(module, nn.RNNBase) and module.dropout and module.num_layers > 1:
            return f"{name} has dropout, whose cuDNN state all runs would share"
    return None


def _describe_memory(tensor: Tensor) -> tuple[Any, ...]:
    if tensor.layout is not torch.strided:
        return (tensor._version,)  # an in-place operation may reallocate a sparse tensor
    return get_data_address(tensor), tensor.storage_offset(), tensor.shape, tensor.requires_grad


class Rollback:
    """Restores the state below `roots`, with each tensor's values and its memory."""

    def __init__(self, context: TrainingContext, model: nn.Module, roots: Mapping[str, Any]) -> None:
        self._snapshot = context.snapshot_state(model)
        self._snapshot.add_roots(roots, max_copied_bytes=float("inf"))
        self.tensors = list({id(tensor): tensor for _, tensor in self._snapshot.tensor_references}.values())
        dense_tensors = [t for t in self.tensors if t.layout is torch.strided and not nn.parameter.is_lazy(t)]
        self._aliases = [(tensor, tensor.data) for tensor in dense_tensors]

    def restore(self) -> None:
        for tensor, alias in self._aliases:
            if _describe_memory(tensor)[:3] != _describe_memory(alias)[:3]:
                tensor.data = alias
        self._snapshot.restore()


class HostStateGuard:
    """Watches all state below `roots`, except the values of those of `tensors` that are on the device."""

    def __init__(self, context: TrainingContext, roots: dict[str, Any], tensors: Iterable[Tensor]) -> None:
        device_tensors = [tensor for tensor in tensors if tensor.device.type == context.device.type]
        self.snapshot: StateSnapshot = context.create_snapshot(roots, device_tensors)
        references = {id(tensor): (path, tensor) for path, tensor in reversed(self.snapshot.tensor_references)}
        references = {key: item for key, item in references.items() if not nn.parameter.is_lazy(item[1])}
        self._memory = [(path, tensor, _describe_memory(tensor)) for path, tensor in references.values()]

    def find_moved_tensor(self) -> str | None:
        """Return the path of a tensor with other memory or another `requires_grad`. It is cheap to call."""
        return next((format_path(path) for path, t, memory in self._memory if _describe_memory(t) != memory), None)

    def find_change(self) -> str | None:
        return self.find_moved_tensor() or self.snapshot.find_change()


def audit_call(context: TrainingContext, function: Callable[[], object], guard: HostStateGuard) -> None:
    """Call `function`, and raise unless its only effects are kernels on the device."""
    assert context.cuda
    cuda = context.cuda

    def call_without_host_reads() -> None:
        try:
            with cuda.forbid_synchronization():
                function()
        except RuntimeError as error:
            if "synchronizing" in str(error):
                raise CandidateError("it waits for the GPU, as .item() or a copy from the CPU does") from None
            raise

    device_generators = set() if context.is_cuda else {"torch"}
    if host_generators := find_used_generators(call_without_host_reads) - device_generators:
        raise CandidateError(f"it draws from the {min(host_generators)} random generator on the CPU")
    if path := guard.find_change():
        raise CandidateError(f"{path} changes during training")
