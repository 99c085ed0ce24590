"""Creates and validates the optimizers of an `@optimizer` plug-in."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn
from torch.optim import LBFGS, Optimizer

from headway_workers.configs import RunHyperparameters
from headway_workers.core.user_code import is_user_class
from headway_workers.plugin_error import PluginError

# By plug-in name. A factory is a `functools.partial` with the user's function among its arguments, or has that function
# as `__wrapped__`, so that a `StateSnapshot` reaches the function's globals.
OPTIMIZER_FACTORIES: dict[str, Callable[[nn.Module, RunHyperparameters], Any]] = {}
_MAX_LISTED_NAMES = 3


def wrap_step_methods(cls: type[Optimizer] = Optimizer) -> bool:
    """Wrap `step` in the plug-ins' subclasses of `cls`, as torch does when it creates a class's first instance.

    A snapshot would report that as a change of shared state. A base class of an overriding `step` is left alone, since
    its hooks would run twice. Return whether `cls` or a subclass defines `step`.
    """
    defines_step = "step" in vars(cls)
    is_overridden = any([wrap_step_methods(subclass) for subclass in cls.__subclasses__()])  # noqa: C419
    if not is_overridden and is_user_class(cls) and not getattr(cls.step, "hooked", False):
        cls.step = Optimizer.profile_hook_step(cls.step)  # type: ignore[method-assign,assignment]
        cls.step.hooked = True  # type: ignore[attr-defined]
    return defines_step or is_overridden


def create_optimizers(model: nn.Module, run: RunHyperparameters) -> list[Optimizer]:
    """Call the plug-in `run.optimizer`. Raise `PluginError` unless each trainable parameter is in one optimizer."""
    assert run.optimizer
    function_name = run.optimizer.name
    result = OPTIMIZER_FACTORIES[function_name](model, run)
    optimizers = list(result) if isinstance(result, list | tuple) else [result]
    if not optimizers or not all(isinstance(optimizer, Optimizer) for optimizer in optimizers):
        raise PluginError(
            f"The optimizer {function_name} returns {_describe_type(result)}; expected a torch.optim.Optimizer or a "
            "list of them. Return an instance, such as torch.optim.AdamW(model.parameters(), lr=lr)."
        )
    counts = Counter(id(p) for optimizer in optimizers for group in optimizer.param_groups for p in group["params"])
    trainable = {name: counts[id(p)] for name, p in model.named_parameters() if p.requires_grad}
    if missing_names := [name for name, count in trainable.items() if count == 0]:
        raise PluginError(
            f"The optimizer {function_name} leaves out the trainable parameters {_format_names(missing_names)}. "
            "Pass each to an optimizer (the function may return a list), or freeze it with requires_grad_(False)."
        )
    if duplicate_names := [name for name, count in trainable.items() if count > 1]:
        raise PluginError(
            f"The optimizer {function_name} would update the parameters {_format_names(duplicate_names)} twice. "
            "Pass each parameter to exactly one group of one optimizer."
        )
    return optimizers


def apply_group_scales(
    optimizers: Sequence[Optimizer], task_groups: Sequence[dict[str, Any]], run: RunHyperparameters
) -> None:
    """Split the groups of `optimizers` in place by the `lr_scale` and `weight_decay_scale` of `task_groups`."""
    scales = {p: (group["lr_scale"], group["weight_decay_scale"]) for group in task_groups for p in group["params"]}
    assert run.optimizer
    for optimizer in optimizers:
        inner_optimizers = (value for value in vars(optimizer).values() if isinstance(value, Optimizer))
        has_private_groups = any(inner.param_groups is not optimizer.param_groups for inner in inner_optimizers)
        if has_private_groups and set(scales.values()) - {(1, 1)}:
            raise PluginError(
                f"The optimizer {run.optimizer.name} wraps another optimizer with separate param_groups, which would "
                "ignore Task.parameter_groups. Assign self.param_groups = inner.param_groups in the wrapper."
            )
        subgroups = [subgroup for group in optimizer.param_groups for subgroup in _split_group(group, scales)]
        if isinstance(optimizer, LBFGS) and len(subgroups) > 1:
            raise PluginError(
                f"The optimizer {run.optimizer.name} uses LBFGS, which has one parameter group, but "
                "Task.parameter_groups sets different scales. Remove parameter_groups, or use another optimizer."
            )
        optimizer.param_groups[:] = subgroups  # a wrapper such as SAM shares this list with its base optimizer


def _split_group(group: dict[str, Any], scales: dict[Any, tuple[float, float]]) -> list[dict[str, Any]]:
    """Return `group`, reduced to the parameters with the first scales, followed by a copy for each other pair."""
    indices_by_scales: dict[tuple[float, float], list[int]] = {}
    for index, p in enumerate(group["params"]):
        indices_by_scales.setdefault(scales.get(p, (1, 1)), []).append(index)
    if indices_by_scales.keys() <= {(1, 1)}:
        return [group]
    original = dict(group)
    subgroups = [group, *(dict(group) for _ in range(len(indices_by_scales) - 1))]
    for subgroup, ((lr_scale, decay_scale), indices) in zip(subgroups, indices_by_scales.items(), strict=True):
        for key in original.keys() & {"params", "param_names"}:
            subgroup[key] = [original[key][index] for index in indices]
        for key, scale in (("lr", lr_scale), ("initial_lr", lr_scale), ("weight_decay", decay_scale)):
            if original.get(key) is not None:
                subgroup[key] = original[key] * scale
    return subgroups


def _describe_type(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_describe_type, value[:_MAX_LISTED_NAMES]))}]"
    if isinstance(value, type):
        return f"the class {value.__name__}"
    return "None" if value is None else type(value).__name__


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
