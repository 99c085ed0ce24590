"""Derives a plug-in's options from the signature of its function."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from typing import Any, Literal

from headway_workers.options import Option
from headway_workers.plugin_error import PluginError
from headway_workers.redaction import redact_secrets

MAX_TEXT_OPTION_LENGTH = 1000  # characters
_SCALAR_TYPES = {bool, int, float, str}


def get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `function` by name, without `*args` and `**kwargs`."""
    if sys.version_info < (3, 14):  # the GPU tests also run on older versions
        signature = inspect.signature(function)
    else:
        from annotationlib import Format

        # An annotation may reference a name that is imported only under TYPE_CHECKING.
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {name: parameter for name, parameter in signature.parameters.items() if parameter.kind not in variadic_kinds}


def get_summary(function: Callable[..., Any]) -> str:
    """Return the first line of the docstring of `function`."""
    return (inspect.getdoc(function) or "").partition("\n")[0]


def parse_options(function: Callable[..., Any], reserved_names: Container[str] = ()) -> list[Option]:
    """Return an option for each parameter of a supported type, except `name` and `reserved_names`.

    Raises:
        PluginError: A parameter that is not reserved has no default.
    """
    options = []
    for name, parameter in get_parameters(function).items():
        if name in reserved_names:
            continue
        if parameter.default is parameter.empty:
            raise PluginError(f"Parameter {name} of {function.__name__}() needs a default, such as {name}: int = 64.")
        hint = parameter.annotation
        if isinstance(hint, str):
            with suppress(NameError):  # fall back to the type of the default
                hint = eval(hint, vars(typing) | getattr(inspect.unwrap(function), "__globals__", {}))
        if name != "name" and (option := build_option(name, hint, parameter.default)):
            options.append(option)
    return options


def build_arguments(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` as keyword arguments. A list becomes a tuple if the parameter's default is a tuple."""
    tuple_names = {name for name, parameter in get_parameters(function).items() if isinstance(parameter.default, tuple)}
    return {
        name: tuple(value) if name in tuple_names and value is not None else value for name, value in options.items()
    }


def _flatten_hint(hint: Any) -> list[Any]:
    """Return the types that `hint` allows, expanding aliases and unions."""
    if isinstance(hint, typing.TypeAliasType):
        with suppress(NameError):
            return _flatten_hint(hint.__value__)
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return [member for argument in typing.get_args(hint) for member in _flatten_hint(argument)]
    return [hint]


def _is_publishable(text: str) -> bool:
    """Return whether a default may be stored, shown and sent to MLflow. `token: str = os.environ[...]` may not."""
    return len(text) <= MAX_TEXT_OPTION_LENGTH and "\0" not in text and redact_secrets(text) == text


def build_option(name: str, hint: Any, default: Any) -> Option | None:
    """Return the option for a parameter with the annotation `hint`, or None if a spec cannot set its type."""
    members = _flatten_hint(hint)
    is_nullable = default is None or type(None) in members
    hint = next((member for member in members if member is not type(None)), None)
    if typing.get_origin(hint) is Literal and all(isinstance(choice, str) for choice in typing.get_args(hint)):
        return Option(name, str, default, "", choices=typing.get_args(hint), nullable=is_nullable)
    is_list = isinstance(default, list | tuple)
    values = list(default) if is_list else [default]
    annotated_type = _flatten_hint(next(iter(typing.get_args(hint)), None))[0] if is_list else hint
    value_types = {type(value) for value in values if value is not None} | ({annotated_type} & _SCALAR_TYPES)
    if not value_types or not value_types <= _SCALAR_TYPES or not values:
        return None
    value_type = next(candidate for candidate in (str, float, int, bool) if candidate in value_types)
    is_text = value_type is str
    if is_text and not (value_types == {str} and all(map(_is_publishable, filter(None, values)))):
        return None
    values = [value if value is None else value_type(value) for value in values]
    default, max_length = values if is_list else values[0], MAX_TEXT_OPTION_LENGTH if is_text else None
    return Option(name, value_type, default, "", le=max_length, is_list=is_list, nullable=is_nullable)
