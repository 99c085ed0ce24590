"""bfloat16 autocast for tensors that `vmap` has batched, on a CPU.

`vmap` decomposes an operation before `torch.autocast` sees it, so that a linear layer, for example, returns float32.
This module applies autocast's casts to the original operation. A bfloat16 kernel accumulates in float32 and rounds its
result once, so products are computed in float32 on the rounded inputs, which most CPUs also do much faster.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from headway_workers.core.models.base import UnstackableError

# The functions that autocast runs in bfloat16. Of its other operators, all but `_PROMOTED_NAMES` run in float32.
_BFLOAT16_NAMES = frozenset(
    {"linear", "mm", "bmm", "matmul", "__rmatmul__", "addmm", "addbmm", "baddbmm", "linalg_vecdot", "prelu"}
    | {f"{name}{rank}d" for name in ("conv", "conv_transpose") for rank in (1, 2, 3)}
    | {"scaled_dot_product_attention", "multi_head_attention_forward"}
)
_PROMOTED_NAMES = frozenset({"cat", "stack", "index_copy"})
# These accept a bfloat16 input with float32 parameters, and return bfloat16.
_NORMALIZATION_NAMES = frozenset({"batch_norm", "layer_norm", "group_norm", "instance_norm"})


@contextmanager
def enable_autocast(device_type: str, is_batched: bool) -> Iterator[None]:
    """Enable bfloat16 autocast. `is_batched` means that the body runs under `vmap`."""
    if is_batched and device_type != "cpu":
        raise UnstackableError(f"bfloat16 runs on a {device_type} device cannot share a stack")
    with (
        torch.autocast(device_type, torch.bfloat16, cache_enabled=False),
        _BatchedAutocast() if is_batched else nullcontext(),
    ):
        yield


class _BatchedAutocast(TorchFunctionMode):
    """Casts the arguments of each torch function as CPU autocast does."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, arguments = getattr(func, "__name__", ""), (args, kwargs or {})
        if torch.is_autocast_enabled("cpu"):
            if name in _BFLOAT16_NAMES:
                return _call_in_float32(func, _cast_floats(arguments, torch.bfloat16))
            if name in _NORMALIZATION_NAMES and _has_mixed_dtypes(arguments):
                return _call_in_float32(func, arguments)
            if _is_float32_function(name):
                arguments = _cast_floats(arguments, torch.float32)
        return func(*arguments[0], **arguments[1])


def _call_in_float32(function: Callable[..., Any], arguments: Any) -> Any:
    """Call `function` with the (args, kwargs) in `arguments` as float32, and round its result to bfloat16."""
    args, kwargs = _cast_floats(arguments, torch.float32)
    with torch.autocast("cpu", enabled=False):
        return _cast_floats(function(*args, **kwargs), torch.bfloat16)


def _cast_floats(tree: Any, dtype: torch.dtype) -> Any:
    """Cast the float32 and bfloat16 tensors in `tree`. Like autocast, skip float64."""
    return tree_map_only(Tensor, lambda x: x.to(dtype) if x.dtype in (torch.float32, torch.bfloat16) else x, tree)


def _has_mixed_dtypes(arguments: Any) -> bool:
    """Return whether the first tensor is bfloat16 and the others are float32, so that no statistics are copied."""
    first, *others = (leaf.dtype for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor))
    return first == torch.bfloat16 and set(others) <= {torch.float32}


@cache
def _is_float32_function(name: str) -> bool:
    operator = "aten::cross_entropy_loss" if name == "cross_entropy" else f"aten::{name}"
    autocast_operators = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCPU")
    return name not in _PROMOTED_NAMES and operator in autocast_operators
