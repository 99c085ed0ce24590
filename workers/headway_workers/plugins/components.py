"""The `optimizer` and `schedule` decorators. This module does not import torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from headway_workers.options import Option
from headway_workers.plugin_error import PluginError
from headway_workers.schedules import Array, ScheduleDefinition
from headway_workers.signatures import build_arguments, get_parameters, get_summary, parse_options

if TYPE_CHECKING:
    from torch import nn

    from headway_workers.configs import RunHyperparameters

# The spec field that each of these parameters of an optimizer function receives.
FIELDS_BY_PARAMETER = {"lr": "epsilon", "momentum": "mu_max", "weight_decay": "weight_decay"}

Sources = Sequence[str | PathLike[str]]


@dataclass(frozen=True)
class ComponentDeclaration:
    """A function decorated with `optimizer` or `schedule`, and the decorator's arguments."""

    function: Callable[..., Any]
    defaults: Mapping[str, Any]
    sources: Sources | None
    data_version: str | None

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.function(*args, **options)

    def get_options(self) -> list[Option]:
        """Return the parameters that a spec can set."""
        raise NotImplementedError

    def _get_input_names(self, expected_names: tuple[str, ...]) -> list[str]:
        """Return the names of the leading parameters, which receive `expected_names` by position."""
        parameters = list(get_parameters(self.function).values())[: len(expected_names)]
        names = [parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]
        has_option = any(item.default is not item.empty and item.name not in expected_names for item in parameters)
        if len(names) < len(expected_names) or has_option or FIELDS_BY_PARAMETER.keys() & names:
            expected = f"{self.function.__name__}({', '.join(expected_names)}, ...)"
            raise PluginError(f"The first parameters must receive {' and '.join(expected_names)}. Write {expected}.")
        return names


class OptimizerDeclaration(ComponentDeclaration):
    """A function that returns the `torch.optim.Optimizer`, or the list of them, for a model."""

    def get_options(self) -> list[Option]:
        return parse_options(self.function, {*self._get_input_names(("model",)), *FIELDS_BY_PARAMETER})

    def get_fields(self) -> dict[str, Any]:
        """Return the spec fields that the function takes, each with its parameter's default or None."""
        return {
            FIELDS_BY_PARAMETER[name]: None if parameter.default is parameter.empty else parameter.default
            for name, parameter in get_parameters(self.function).items()
            if name in FIELDS_BY_PARAMETER
        }

    def build_factory(self) -> Callable[[nn.Module, RunHyperparameters], Any]:
        return partial(_call_optimizer_function, self.function)


def _call_optimizer_function(function: Callable[..., Any], model: nn.Module, run: RunHyperparameters) -> Any:
    assert run.optimizer
    values = {"lr": run.rate.epsilon, "momentum": run.momentum.mu_max, "weight_decay": run.weight_decay}
    arguments = {name: value for name, value in values.items() if name in get_parameters(function)}
    return function(model, **arguments, **build_arguments(function, run.optimizer.options))


class ScheduleDeclaration(ComponentDeclaration):
    """A function that returns the factor on the learning rate at one update."""

    def get_options(self) -> list[Option]:
        return parse_options(self.function, self._get_input_names(("update", "update_count")))

    def build_definition(self, name: str) -> ScheduleDefinition:
        summary, options = get_summary(self.function), tuple(self.get_options())
        return ScheduleDefinition(
            name=name, summary=summary, options=options, formula=None, compute_values=self.compute_factors
        )

    def compute_factors(self, updates: Array, update_count: int, /, **options: Any) -> Array:
        """Return the factor at each of `updates`. Raise `PluginError` unless each is finite and non-negative."""
        arguments = build_arguments(self.function, options)
        # Backends compute values in fixed-size blocks, which extend past the run, where the function may be undefined.
        unique_updates, indices = np.unique(np.clip(updates, 0, update_count - 1), return_inverse=True)
        factors = []
        for update in map(int, unique_updates):
            value = self.function(update, update_count, **arguments)
            if not 0 <= (factor := _convert_to_float(value)) < math.inf:
                call = f"{self.function.__name__}({update}, {update_count})"
                hint = "Return the factor on epsilon, as a finite number of at least 0."
                raise PluginError(f"{call} returned {value!r:.80}. {hint}")
            factors.append(factor)
        return np.array(factors)[indices].reshape(np.shape(updates))


def _convert_to_float(value: Any) -> float:
    """Return a real scalar, including one of NumPy or torch, as a float, and any other value as NaN."""
    try:
        return float(value) if hasattr(value, "__float__") and not np.iscomplexobj(value) else math.nan
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return math.nan


def _declare_component(
    declaration_class: type[ComponentDeclaration],
    function: Callable[..., Any] | None,
    defaults: Mapping[str, Any],
    sources: Sources | None,
    data_version: str | None,
) -> Any:
    if function is None:
        return lambda function: _declare_component(declaration_class, function, defaults, sources, data_version)
    if not callable(function) or isinstance(function, type):
        decorator = "optimizer" if declaration_class is OptimizerDeclaration else "schedule"
        usage = f"@{decorator} or @{decorator}(sources=...) above a def"
        raise TypeError(f"{decorator} expected a function, got {function!r}. Write {usage}.")
    source_list = [sources] if isinstance(sources, str | PathLike) else sources
    return declaration_class(function, defaults, source_list, None if data_version is None else str(data_version))


@overload
def optimizer(function: Callable[..., Any], /) -> OptimizerDeclaration: ...
@overload
def optimizer(
    *, defaults: Mapping[str, Any] = ..., sources: Sources | None = ..., data_version: str | None = ...
) -> Callable[[Callable[..., Any]], OptimizerDeclaration]: ...
def optimizer(
    function: Callable[..., Any] | None = None,
    /,
    *,
    defaults: Mapping[str, Any] = {},
    sources: Sources | None = None,
    data_version: str | None = None,
) -> Any:
    """Declare a function that returns a `torch.optim.Optimizer`, or a list of them, as an optimizer.

    The optimizer has the function's name, with hyphens for underscores. The first parameter receives the model. `lr`,
    `momentum` and `weight_decay`, if present, receive the cell's `epsilon`, `mu_max` and `weight_decay`. Every other
    parameter needs a default, and becomes an option as in `benchmark`.

    Args:
        function: The function to decorate, at the top level of its module.
        defaults: Default values of spec fields for this optimizer, such as `{"epsilon": [1e-3, 3e-3]}`.
        sources: Files, directories or glob patterns to add to the snapshot, as in `benchmark`.
        data_version: A label to change whenever the function's behavior changes without a change to its sources.
            Stored runs are reused across sweeps only if both `sources` and `data_version` are set.

    Returns:
        An `OptimizerDeclaration`, which is callable like `function`, or a decorator if `function` is omitted.

    Raises:
        TypeError: If `function` is a class or is not callable.
    """
    return _declare_component(OptimizerDeclaration, function, defaults, sources, data_version)


@overload
def schedule(function: Callable[..., Any], /) -> ScheduleDeclaration: ...
@overload
def schedule(
    *, sources: Sources | None = ..., data_version: str | None = ...
) -> Callable[[Callable[..., Any]], ScheduleDeclaration]: ...
def schedule(
    function: Callable[..., Any] | None = None, /, *, sources: Sources | None = None, data_version: str | None = None
) -> Any:
    """Declare a function that returns the factor on `epsilon` as a value of `epsilon_schedule`.

    The schedule has the function's name, with hyphens for underscores. The first two parameters receive the update's
    index, from 0, and the run's update count. Every other parameter needs a default, and becomes an option as in
    `benchmark`. The result must depend only on the arguments.

    Args:
        function: The function to decorate, at the top level of its module.
        sources: Files, directories or glob patterns to add to the snapshot, as in `benchmark`.
        data_version: A label that enables reuse across sweeps together with `sources`, as in `optimizer`.

    Returns:
        A `ScheduleDeclaration`, which is callable like `function`, or a decorator if `function` is omitted.

    Raises:
        TypeError: If `function` is a class or is not callable.
    """
    return _declare_component(ScheduleDeclaration, function, {}, sources, data_version)
