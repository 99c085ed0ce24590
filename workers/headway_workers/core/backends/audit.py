"""Detects model behavior that could make a stack differ from the reference backend on an unverified update.

The numerical comparison covers one batch at one update. A hook, a counter or a value-dependent branch can take effect
later, so any of these disables the stacked backend.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.context import TrainingContext
from headway_workers.core.initialization import get_named_tensors
from headway_workers.core.lightning import compute_lightning_loss
from headway_workers.core.seeding import find_used_generators
from headway_workers.core.state.contents import get_storage_address
from headway_workers.core.state.snapshot import StateSnapshot, format_path

# Functions that expose a tensor's values to Python, directly or through the shape of their result.
_HOST_READ_FUNCTIONS = frozenset(
    {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "nonzero", "argwhere", "unique", "masked_select"}
    | {f"__{name}__" for name in ("bool", "int", "float", "complex", "index", "array", "contains", "format")}
)
_GRADIENT_HOOKS = frozenset({"register_hook", "register_post_accumulate_grad_hook", "retain_grad"})
# `vmap` applies `padding_idx` to its first row only. The other options depend on the indices in a batch.
_EMBEDDING_OPTIONS = ("padding_idx", "max_norm", "scale_grad_by_freq", "sparse")


class _CallAudit(TorchFunctionMode):
    """Records the first torch call that prevents stacking."""

    def __init__(self, is_padding_skipped: bool) -> None:
        super().__init__()
        self.reason: str | None = None
        self._is_padding_skipped = is_padding_skipped

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        self.reason = self.reason or self._inspect_call(func, args, kwargs or {}, caller)
        return func(*args, **(kwargs or {}))

    def _inspect_call(self, func: Any, args: Any, kwargs: dict[str, Any], caller: str) -> str | None:
        name = getattr(func, "__name__", "")
        # The transformer module reads values only to check whether a mask is causal.
        if name in _HOST_READ_FUNCTIONS and caller != nn.modules.transformer.__name__:
            return f"the model reads a tensor's values in Python ({name})"
        if name in _GRADIENT_HOOKS:
            return f"the model registers a gradient hook ({name})"
        if getattr(func, "__self__", None) is Tensor.data:
            return "the model accesses a tensor's .data"
        if torch._C._autograd._top_saved_tensors_default_hooks(False):
            return "the model uses activation checkpointing or saved-tensor hooks"
        if func in (functional.embedding, functional.embedding_bag):
            arguments = inspect.signature(func).bind(*args, **kwargs).arguments
            options = [key for key in _EMBEDDING_OPTIONS if arguments.get(key) is not None]
            options = [key for key in options if arguments[key] is not False]
            return f"the model has an embedding with {options[0]}" if options else None
        is_attention = name == "multi_head_attention_forward"
        if is_attention and self._is_padding_skipped and kwargs["key_padding_mask"] is not None:
            return "the model's TransformerEncoder skips padded positions in evaluation"
        return None


def iter_graph_nodes(loss: Tensor) -> Iterator[Any]:
    """Yield each node of the autograd graph of `loss` once."""
    pending_nodes: list[Any] = [loss.grad_fn]
    visited_nodes = set()
    while pending_nodes:
        if (node := pending_nodes.pop()) is not None and node not in visited_nodes:
            visited_nodes.add(node)
            pending_nodes += [child for child, _ in node.next_functions]
            yield node


def find_unstackable_reason(backend: ReferenceBackend) -> str | None:
    """Return why the run of `backend` must not be stacked, from one training pass and one evaluation pass.

    `backend` must have just been created, and cannot be used afterwards.
    """
    context, model = backend.context, backend.model
    if context.task.evaluate is not None:
        return "the task has an evaluate function"
    if context.task.takes_update and context.task.compute_loss is not compute_lightning_loss:  # it detects any use
        return "compute_loss takes update, so its behavior can change after the verified update"
    if path := context.shared_state.find_change():
        return f"model() modifies {path}, which is outside the module"
    structure = context.snapshot_structure(model)
    reasons = (*_inspect_tensors(context, model, structure), *_inspect_modules(model))
    return reasons[0] if reasons else _audit_training(backend, structure) or _audit_evaluation(backend)


def _inspect_tensors(context: TrainingContext, model: nn.Module, structure: StateSnapshot) -> Iterator[str]:
    params, buffers = get_named_tensors(model)
    for name, parameter in params.items():
        if parameter.dtype != context.dtype:
            yield f"the parameter {name} is {parameter.dtype}"
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            yield f"the parameter {name} has a gradient hook"
    storage_names: dict[int | None, str] = {}
    for name, tensor in (params | buffers).items():
        if tensor.numel() and (alias := storage_names.setdefault(get_storage_address(tensor), name)) != name:
            yield f"{alias} and {name} share storage"
    for path, tensor in structure.tensor_references:
        is_registered = path.startswith("model") and ("._parameters" in path or "._buffers" in path)
        if tensor.layout is not torch.strided:
            yield f"{format_path(path)} is a sparse tensor"
        elif not is_registered and (alias := storage_names.get(get_storage_address(tensor), "")):
            yield f"{format_path(path)} is a second reference to {alias}"


def _inspect_modules(model: nn.Module) -> Iterator[str]:
    for name, module in model.named_modules(prefix="model"):
        if module._backward_hooks or module._backward_pre_hooks:
            yield f"{name} has a backward hook"
        if isinstance(module, torch.jit.ScriptModule) or type(module).__module__.startswith("torch._dynamo"):
            yield f"{name} is compiled"
        if module._state_dict_hooks or type(module).get_extra_state is not nn.Module.get_extra_state:
            yield f"{name} customizes its state_dict"


def _audit_call(backend: ReferenceBackend, function: Callable[[], object]) -> str | None:
    audit = _CallAudit(any(getattr(module, "use_nested_tensor", False) for module in backend.model.modules()))

    def call_with_audit() -> None:
        with audit:
            function()

    # A CUDA graph would replay a number that was drawn on the CPU as a constant.
    allowed_generators = set() if backend.context.is_cuda else {"torch"}
    if host_generators := find_used_generators(call_with_audit) - allowed_generators:
        return audit.reason or f"the model draws from the {min(host_generators)} random generator on the CPU"
    return audit.reason


def _audit_training(backend: ReferenceBackend, structure: StateSnapshot) -> str | None:
    model, batch, losses = backend.model, backend.load_batch(), []
    versions = {name: p._version for name, p in model.named_parameters()}
    with torch.enable_grad():
        reason = _audit_call(backend, lambda: losses.append(backend.context.compute_loss(model, batch)))
    if reason:
        return reason
    if path := structure.find_change():
        return f"{path} changes during training"
    if modified_names := [name for name, p in model.named_parameters() if p._version != versions[name]]:
        return f"the forward pass modifies the parameter {modified_names[0]}"
    nodes = list(iter_graph_nodes(losses[0]))
    if custom_nodes := [node for node in nodes if isinstance(node, torch.autograd.function.BackwardCFunction)]:
        return f"the model uses the custom autograd function {type(custom_nodes[0]).__name__.removesuffix('Backward')}"
    used_ids = {id(node.variable) for node in nodes if hasattr(node, "variable")}
    unused_names = [name for name, p in get_named_tensors(model)[0].items() if id(p) not in used_ids]
    return f"the parameter {unused_names[0]} gets no gradient" if unused_names else None


@torch.no_grad()
def _audit_evaluation(backend: ReferenceBackend) -> str | None:
    context, model, batch = backend.context, backend.model, backend.load_batch()
    modes, snapshot = {module: module.training for module in model.modules()}, context.snapshot_state(model)
    model.eval()
    if context.task.loss is None:
        reason = _audit_call(backend, lambda: context.compute_loss(model, batch))
    else:
        reason = _audit_call(backend, lambda: context.call_model(model, batch[0]))
    for module, is_training in modes.items():
        module.training = is_training
    path = snapshot.find_change()
    return reason or (path and f"{path} changes during evaluation")
