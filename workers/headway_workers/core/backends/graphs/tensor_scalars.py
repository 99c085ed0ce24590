"""Lets an optimizer pass a zero-dimensional device tensor where torch expects a Python number."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FOREACH_PREFIX = "_foreach_"
_FACTOR_KEYWORDS = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}


def _is_scalar_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 0


def _cast_scalar(scalar: Tensor, tensors: list[Tensor]) -> Tensor:
    """A `_foreach` function uses one kernel per tensor unless the dtypes agree."""
    return scalar.to(tensors[0].dtype) if tensors[0].dtype in (torch.float32, torch.float64) else scalar


def _scale_operand(operand: Any, factor: Tensor) -> Any:
    if isinstance(operand, list | tuple):
        return torch._foreach_mul(operand, _cast_scalar(factor, list(operand)))
    return operand * factor


def _call_foreach(function: Callable[..., Any], operator: str, is_in_place: bool, args: tuple[Any, ...]) -> Any:
    """Call a `_foreach` function whose last argument is a scalar tensor."""
    tensors, scalar = args[0], _cast_scalar(args[-1], args[0])
    add = torch._foreach_add_ if is_in_place else torch._foreach_add
    if operator == "lerp":
        differences = torch._foreach_sub(args[1], tensors)
        torch._foreach_mul_(differences, scalar)
        return add(tensors, differences)
    if operator in ("add", "sub"):  # without `alpha`, torch selects the overload that reads the scalar to the host
        return add(tensors, scalar, alpha=1 if operator == "add" else -1)
    return function(*args[:-1], scalar)


class TensorScalarMode(TorchFunctionMode):
    """Rewrites calls such as `p.add_(g, alpha=lr)`, in which torch would read the tensor `lr` to the host."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        is_foreach, operator = name.startswith(_FOREACH_PREFIX), name.removeprefix(_FOREACH_PREFIX).removesuffix("_")
        keyword = _FACTOR_KEYWORDS.get(operator, "")
        if is_foreach and keyword == "value" and len(args) == 4 and _is_scalar_tensor(args[3]):
            args, kwargs[keyword] = args[:3], args[3]
        if _is_scalar_tensor(kwargs.get(keyword)) and len(args) > 1:
            return func(args[0], _scale_operand(args[1], kwargs.pop(keyword)), *args[2:], **kwargs)
        if (
            is_foreach
            and operator in ("add", "sub", "mul", "div", "lerp")
            and not kwargs
            and _is_scalar_tensor(args[-1])
        ):
            return _call_foreach(func, operator, name.endswith("_"), args)
        return func(*args, **kwargs)
