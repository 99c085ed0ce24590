"""Reads and validates the result of `Task.parameter_groups`."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

from torch import Tensor, nn

from headway_workers.plugin_error import PluginError

_SCALE_KEYS = ("lr_scale", "weight_decay_scale")
_GROUP_KEYS = ("params", *_SCALE_KEYS, "is_hidden_matrix", "name")
_EXAMPLE = '[{"params": model.body.parameters(), "lr_scale": 0.1}, {"params": model.head.parameters()}]'


class GroupSettings(NamedTuple):
    """The values that a parameter takes from its group."""

    lr_scale: float
    weight_decay_scale: float
    is_hidden_matrix: bool


def read_parameter_groups(model: nn.Module, get_groups: Callable[[nn.Module], Any]) -> list[dict[str, Any]]:
    """Return the non-empty groups of `get_groups(model)`, and a last group with any frozen parameters that they omit.

    Raises:
        PluginError: A group is malformed, a parameter is in two groups, or a trainable parameter is in none.
    """
    result = get_groups(model)
    if isinstance(result, Mapping | Tensor) or not isinstance(result, Iterable):
        raise PluginError(f"parameter_groups returned {type(result).__name__}; expected a list such as {_EXAMPLE}.")
    groups = [_parse_group(index, group) for index, group in enumerate(result)]
    names: dict[Tensor, str] = {p: name for name, p in model.named_parameters()}
    unassigned_names = dict(names)
    for index, group in enumerate(groups):
        for p in group["params"]:
            if not isinstance(p, Tensor) or p not in names:
                cause = f"group {index} holds a {type(p).__name__} that is not a parameter of the model"
                raise PluginError(f"In parameter_groups, {cause}. Take the parameters from its argument.")
            if unassigned_names.pop(p, None) is None:
                raise PluginError(f"parameter_groups lists {names[p]} twice. Put each parameter in one group.")
    if omitted_names := [name for p, name in unassigned_names.items() if p.requires_grad]:
        fix = "Add each trainable parameter to a group, or freeze it with requires_grad_(False)."
        raise PluginError(f"parameter_groups omits {', '.join(omitted_names[:5])}. {fix}")
    return [group for group in (*groups, {"params": list(unassigned_names)}) if group["params"]]


def _parse_group(index: int, group: Any) -> dict[str, Any]:
    prefix = f"In parameter_groups, group {index}"
    parameters = group.get("params") if isinstance(group, Mapping) else None
    if not isinstance(parameters, Iterable):
        raise PluginError(f'{prefix} is not a dict with the parameters in "params". Return a list such as {_EXAMPLE}.')
    if unknown_keys := [key for key in group if key not in _GROUP_KEYS]:
        fix = "The spec sets the hyperparameters, so write factors on them as lr_scale and weight_decay_scale."
        raise PluginError(f"{prefix} has the unsupported key {unknown_keys[0]!r}. {fix}")
    scales = {key: group[key] for key in _SCALE_KEYS if key in group}
    for key, value in scales.items():
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise PluginError(f"{prefix} has {key}={value!r}; expected a finite number that is at least 0.")
    items = [parameters] if isinstance(parameters, Tensor) else parameters
    # torch.optim also accepts the (name, parameter) pairs of `named_parameters`.
    members = [item[-1] if isinstance(item, tuple) and item else item for item in items]
    return {**group, **{key: float(value) for key, value in scales.items()}, "params": members}
