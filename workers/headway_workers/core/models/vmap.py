"""The generic stacked model, which vectorizes any module with `torch.func`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.func import functional_call, grad, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only

from headway_workers.core.batches import list_tensors, unpack_inputs
from headway_workers.core.models.autocast import enable_autocast
from headway_workers.core.models.base import Batch, StackedModel, UnstackableError, map_tensors
from headway_workers.core.task import Measure, Params

_is_batched = torch._C._functorch.is_batchedtensor


class VmapModel(StackedModel):
    """Vectorizes `model`, whose submodules must be in their training modes."""

    def __init__(self, model: nn.Module, loss: Measure | None, use_autocast: bool = False) -> None:
        self._model, self._loss, self._use_autocast = model, loss, use_autocast
        self._modes = [(module, module.training) for module in model.modules()]
        tensors = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
        self._has_tied_weights = len(tensors) != len({id(tensor) for _, tensor in tensors})
        self._ranks = {name: tensor.ndim for name, tensor in tensors}
        for module in model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.register_forward_pre_hook(_make_channels_first)
            if type(module) is nn.Dropout and module.p:
                module.forward = partial(_apply_dropout, module)  # type: ignore[method-assign]

    def _enable_autocast(self, tensors: Params) -> AbstractContextManager[Any]:
        if not self._use_autocast:
            return nullcontext()
        first_param = next(iter(tensors.values()))
        return enable_autocast(first_param.device.type, _is_batched(first_param))

    def _run_forward(self, tensors: Params, inputs: Any) -> Any:
        with self._enable_autocast(tensors):
            outputs = functional_call(self._model, tensors, *unpack_inputs(inputs), tie_weights=self._has_tied_weights)
        return upcast_outputs(outputs) if self._use_autocast else outputs

    def _compute_loss(self, tensors: Params, batch: Any) -> Tensor:
        assert self._loss is not None
        inputs, targets = batch
        return self._loss(self._run_forward(tensors, inputs), targets)

    def _map_runs(self, function: Callable[[Params, Any], Any], params: Params, buffers: Params, batch: Any) -> Any:
        """Map `function(tensors, batch)` over the runs. Tensors in `batch` are [run, ...], or [1, ...] if shared."""
        backbone = {name: tensor for name, tensor in buffers.items() if tensor.ndim == self._ranks[name]}
        run_tensors = params | {name: tensor for name, tensor in buffers.items() if name not in backbone}

        def call_function(tensors: Params, *leaves: Tensor) -> Any:
            remaining_leaves = list(reversed(leaves))
            return function(tensors | backbone, map_tensors(lambda _: remaining_leaves.pop(), batch))

        first_param, leaves = next(iter(params.values())), list_tensors(batch)
        if len(first_param) == 1:  # under vmap, convolutions and norms bypass the fast kernels
            tensors = {name: tensor.squeeze(0) for name, tensor in run_tensors.items()}
            return tree_map_only(Tensor, lambda t: t[None], call_function(tensors, *(leaf[0] for leaf in leaves)))
        in_dims = (0, *(None if len(leaf) == 1 else 0 for leaf in leaves))
        arguments = (leaf[0] if len(leaf) == 1 else leaf for leaf in leaves)
        with sdpa_kernel(SDPBackend.MATH) if first_param.is_cpu else nullcontext():  # vmap loops over the fused kernel
            return vmap(call_function, in_dims, randomness="same")(run_tensors, *arguments)

    @contextmanager
    def _use_evaluation_mode(self) -> Iterator[None]:
        was_enabled = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)  # vmap cannot batch attention's fused evaluation
        self._model.eval()
        try:
            yield
        finally:  # restored here, since a compiled update that switched modes would be compiled twice
            torch.backends.mha.set_fastpath_enabled(was_enabled)
            for module, is_training in self._modes:
                module.training = is_training

    def compute_outputs(self, params: Params, buffers: Params, inputs: Any) -> Any:
        with self._use_evaluation_mode():
            return self._map_runs(self._run_forward, params, buffers, map_tensors(lambda tensor: tensor[None], inputs))

    def compute_gradient(self, params: Params, buffers: Params, batch: Batch, scale: float) -> Params:
        compute_loss, samples = self._compute_loss, map_tensors(batch.expand_to_runs, batch.samples)
        if torch.compiler.is_compiling():  # the compiler cannot trace autograd.grad, which is faster in eager mode
            compute_gradients = grad(lambda p, b: scale * self._map_runs(compute_loss, p, b, samples).sum())
            return {name: gradient.clone() for name, gradient in compute_gradients(params, buffers).items()}
        with torch.enable_grad():
            leaves = {name: tensor.detach().requires_grad_() for name, tensor in params.items()}
            losses = self._map_runs(compute_loss, leaves, buffers, samples)
            gradients = torch.autograd.grad(scale * losses.sum(), list(leaves.values()), allow_unused=True)
        if unused_names := [name for name, gradient in zip(leaves, gradients, strict=True) if gradient is None]:
            raise UnstackableError(f"the parameter {unused_names[0]} gets no gradient")
        return dict(zip(leaves, _copy_shared_gradients(gradients), strict=True))


def upcast_outputs(outputs: Any) -> Any:
    """Return the outputs of a forward pass under autocast in float32, for the loss."""
    return tree_map_only(Tensor, lambda tensor: tensor.float() if tensor.is_floating_point() else tensor, outputs)


def _apply_dropout(module: nn.Dropout, input: Tensor) -> Tensor:
    """Draw the mask outside `vmap` and in the input's memory order, to match an unbatched call on any device."""
    if not (module.training and _is_batched(input)):
        return nn.Dropout.forward(module, input)
    shape, order = input.shape, sorted(range(input.ndim), key=input.stride, reverse=True)
    dtype, device = input.dtype, input.device
    with temporarily_clear_interpreter_stack():
        ones = torch.empty_permuted(shape, order, dtype=dtype, device=device).fill_(1)
        mask = nn.Dropout.forward(module, ones)
    return input.mul_(mask) if module.inplace else input * mask


def _make_channels_first(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Under `vmap`, cuDNN's batch normalization raises on a tensor in the channels-last layout."""
    return tuple(x.contiguous() if isinstance(x, Tensor) and x.is_cuda and _is_batched(x) else x for x in inputs)


def _copy_shared_gradients(gradients: tuple[Tensor, ...]) -> list[Tensor]:
    """Return gradients that are safe to overwrite. Autograd may return an aliased or an expanded tensor."""
    visited_ids, copies = set(), []
    for gradient in map(Tensor.to_dense, gradients):
        base_id = id(gradient if gradient._base is None else gradient._base)
        is_aliased = base_id in visited_ids
        copies.append(gradient.clone(memory_format=torch.contiguous_format) if is_aliased else gradient.contiguous())
        visited_ids.add(base_id)
    return copies
