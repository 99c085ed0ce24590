"""Converts the client's arguments to a spec document and the serialized functions that it names."""

import json
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from headway.plugins.definitions import FIELDS_BY_KIND
from headway.plugins.discovery import SWEEP_FILE_SUFFIXES, DiscoveredPlugin, discover_in_file
from headway.plugins.pickling import get_plugin_kind, pickle_plugin
from headway.transports.spec_files import read_spec_bytes
from headway_spaces.errors import SpecError
from headway_spaces.presets import load_presets
from headway_spaces.spec.fields import COMMON_FIELDS
from headway_spaces.spec.loader import load_document
from headway_spaces.spec.model import SETTING_PARSERS
from headway_spaces.wandb import is_sweep_file, load_sweep_file
from headway_workers.signatures import get_parameters

Spec = Mapping[str, Any] | str | os.PathLike[str] | Callable[..., Any]

# A keyword with one of these names is a spec field even if the function has such a parameter, as a trial may.
_SPEC_KEYWORDS = {*COMMON_FIELDS, *SETTING_PARSERS, *FIELDS_BY_KIND.values(), "lr", "learning_rate", "momentum"}


def encode_spec(spec: Spec, fields: Mapping[str, Any]) -> tuple[bytes, list[DiscoveredPlugin]]:
    """Return `spec`, with `fields` in place of its own, as JSON or YAML, and the plug-ins that they define."""
    if callable(spec):
        return _encode_document(_build_function_document(spec, fields))
    if isinstance(spec, Mapping):
        return _encode_document({**spec, **fields})
    is_file = os.path.exists(source := os.fspath(spec))
    is_text = isinstance(spec, str) and ":" in source and not is_file
    is_name = isinstance(spec, str) and source.replace("-", "_").isidentifier() and source not in load_presets()
    if fields and is_name and not os.path.isfile(source):
        return _encode_document({"benchmark": source, **fields})
    content = source.encode() if is_text else read_spec_bytes(source)
    if is_file and source.endswith(SWEEP_FILE_SUFFIXES) and is_sweep_file(content):
        sweep = load_sweep_file(Path(source).resolve())
        for warning in sweep.warnings:
            warnings.warn(warning, stacklevel=3)
        content, functions = _encode_document({**sweep.spec_document, **fields})
        return content, [*functions, *discover_in_file(Path(source))]
    return _encode_document(load_document(content) | dict(fields)) if fields else (content, [])


def _build_function_document(declaration: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the spec that selects a decorated function. A keyword that names one of its parameters is an option."""
    if not (kind := get_plugin_kind(declaration)):
        raise _build_undecorated_error(declaration)
    if (field := FIELDS_BY_KIND[kind]) in fields:
        hint = f"Omit the first argument, and write {field}=[function, ...]."
        raise SpecError(field, f"both the first argument and a keyword set this field. {hint}")
    option_names = get_parameters(declaration.function).keys() - _SPEC_KEYWORDS
    options = {name: value for name, value in fields.items() if name in option_names}
    other_fields = {name: value for name, value in fields.items() if name not in option_names}
    return {field: {"name": declaration, **options}, **other_fields}


def _encode_document(document: dict[str, Any]) -> tuple[bytes, list[DiscoveredPlugin]]:
    functions: dict[int, DiscoveredPlugin] = {}

    def convert_value(value: Any) -> Any:
        """Convert a decorated function, an array, a tensor or a range to a type that `json.dumps` supports."""
        if kind := get_plugin_kind(value):
            if id(value) not in functions:
                plugin = pickle_plugin(value, kind)
                if any(other.name.casefold() == plugin.name.casefold() for other in functions.values()):
                    message = f"two different functions are named {plugin.address.function}. Rename one."
                    raise SpecError(FIELDS_BY_KIND[kind], message)
                functions[id(value)] = plugin
            return functions[id(value)].name
        if callable(value):
            raise _build_undecorated_error(value)
        if hasattr(value, "tolist"):
            return value.tolist()
        if isinstance(value, range):
            return list(value)
        raise SpecError("spec", f"unsupported type {type(value).__name__}; expected a number, string, list or dict.")

    return json.dumps(document, default=convert_value).encode(), list(functions.values())


def _build_undecorated_error(function: Any) -> SpecError:
    name = getattr(function, "__name__", type(function).__name__)
    hint = "Pass a function that is decorated with @benchmark, @trial, @optimizer or @schedule."
    return SpecError("spec", f"{name} is not a plug-in. {hint}")
