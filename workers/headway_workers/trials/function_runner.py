"""Describes a `@trial` function, and calls it with the values of a run."""

import inspect
import multiprocessing
import os
import sys
from pathlib import Path
from typing import Any

from headway_workers.plugin_error import PluginError
from headway_workers.signatures import build_arguments, get_parameters, get_summary, parse_options
from headway_workers.trials.declaration import TrialDeclaration
from headway_workers.trials.fork_server import RunRequest
from headway_workers.trials.spec_fields import SEED, find_spec_field

_DATA_DIR_PARAMETER = "data_dir"


def _is_sentinel(field: str, default: Any) -> bool:
    """Return whether `default` is outside the field's domain, as in `batch_size=None`, which makes it an option."""
    is_count = field in ("batch_size", "updates", "epochs")
    return default is None or (is_count and isinstance(default, int) and default < 1)


def _find_field_parameters(declaration: TrialDeclaration) -> dict[str, inspect.Parameter]:
    """Return the parameter that receives each spec field, and the seed."""
    parameters: dict[str, inspect.Parameter] = {}
    for name, parameter in get_parameters(declaration.function).items():
        field = find_spec_field(name)
        if not field or (field not in (SEED, "epsilon") and _is_sentinel(field, parameter.default)):
            continue
        if parameters.setdefault(field, parameter) is not parameter:
            raise PluginError(f"The parameters {parameters[field].name} and {name} both receive {field}. Rename one.")
    return parameters


def describe_function(declaration: TrialDeclaration) -> dict[str, Any]:
    """Return the signature and the decorator's arguments as JSON values."""
    function, parameters = declaration.function, _find_field_parameters(declaration)
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise PluginError(f"{function.__name__}() must be a plain function. Call headway.report in place of yield.")
    if not isinstance(declaration.goals, dict) or not set(map(str, declaration.goals.values())) <= {
        "minimize",
        "maximize",
    }:
        raise PluginError(f'goals is {declaration.goals!r}. Write goals={{"val_loss": "minimize"}}, or "maximize".')
    options = parse_options(function, {_DATA_DIR_PARAMETER, *(parameter.name for parameter in parameters.values())})
    parameters.pop(SEED, None)
    return {
        "summary": get_summary(function),
        "options": [vars(option) | {"value_type": option.value_type.__name__} for option in options],
        "fields": {field: None if item.default is item.empty else item.default for field, item in parameters.items()},
        "defaults": dict(declaration.defaults),
        "goals": declaration.goals,
        "sources": None if declaration.sources is None else [os.fspath(item) for item in declaration.sources],
        "data_version": declaration.data_version,
        "steady": declaration.steady,
    }


def _use_fork_by_default() -> None:
    """A DataLoader worker that is not forked cannot import the plug-in's module. `set_start_method` remains usable."""
    if sys.platform == "linux":
        default_context: Any = multiprocessing.context._default_context
        default_context._default_context = multiprocessing.get_context("fork")


def call_function(declaration: TrialDeclaration, request: RunRequest) -> None:
    _use_fork_by_default()
    prefix = "benchmark."
    options = {key.removeprefix(prefix): value for key, value in request.values.items() if key.startswith(prefix)}
    arguments = build_arguments(declaration.function, options)
    arguments |= {item.name: request.values[field] for field, item in _find_field_parameters(declaration).items()}
    if _DATA_DIR_PARAMETER in get_parameters(declaration.function):
        arguments[_DATA_DIR_PARAMETER] = Path(request.data_dir)
    declaration.function(**arguments)
