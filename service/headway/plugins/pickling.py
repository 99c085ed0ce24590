"""Serializes a decorated function in the client's process, such as a notebook's kernel."""

import inspect
import io
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from headway.plugins.definitions import FIELDS_BY_KIND
from headway.plugins.discovery import DiscoveredPlugin
from headway_spaces.errors import SpecError
from headway_workers.core.user_code import get_referenced_names
from headway_workers.plugins.components import OptimizerDeclaration, ScheduleDeclaration
from headway_workers.plugins.declaration import BenchmarkDeclaration
from headway_workers.plugins.importing import PickledFunction
from headway_workers.plugins.manifest import PluginKind
from headway_workers.plugins.snapshot import PICKLE_SUFFIX, PluginAddress
from headway_workers.signatures import get_summary
from headway_workers.trials.declaration import TrialDeclaration

MAX_PICKLE_BYTES = 64 * 2**20  # every slice carries the snapshot
_KINDS_BY_CLASS: dict[type, PluginKind] = {
    BenchmarkDeclaration: "benchmark",
    TrialDeclaration: "trial",
    OptimizerDeclaration: "optimizer",
    ScheduleDeclaration: "schedule",
}


class _SizeLimitError(Exception):
    pass


class _LimitedBuffer(io.BytesIO):
    def write(self, content: Any) -> int:
        if self.tell() + memoryview(content).nbytes > MAX_PICKLE_BYTES:
            raise _SizeLimitError
        return super().write(content)


class _FunctionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Records the top-level classes and functions of `__main__` that it serializes, and rejects GPU tensors."""

    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        self.main_definitions: dict[str, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            if value.__qualname__.isidentifier():
                self.main_definitions[value.__qualname__] = value
        elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            if not value.is_cpu:
                raise TypeError(f"a tensor is on {value.device}; expected the CPU")
            if value.layout is torch.strided and value.untyped_storage().nbytes() > MAX_PICKLE_BYTES:
                raise _SizeLimitError  # before torch copies the storage
        return super().reducer_override(value)


def get_plugin_kind(value: object) -> PluginKind | None:
    """Return the kind of a decorated function, or None for any other value."""
    return _KINDS_BY_CLASS.get(type(value))


def _pickle_value(value: Any) -> bytes:
    """Return the three consecutive pickles that `headway_workers.plugins.importing` reads."""
    pickler = _FunctionPickler(buffer := _LimitedBuffer())
    pickler.dump(sys.version_info[:2])
    pickler.dump(value)
    pickler.dump(dict(pickler.main_definitions))
    return buffer.getvalue()


def _iter_variables(function: Callable[..., Any], visited_ids: set[int]) -> Iterator[tuple[str, Any]]:
    """Yield the global and closure variables that `function` uses, directly or through the user's definitions."""
    if not isinstance(function, FunctionType) or id(function) in visited_ids:
        return
    visited_ids.add(id(function))
    namespace = function.__globals__
    variables = {name: namespace[name] for name in get_referenced_names(function.__code__) if name in namespace}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != type(cell)():  # an unassigned variable has an empty cell
            variables[name] = cell.cell_contents
    for name, value in variables.items():
        if isinstance(value, type | FunctionType) and value.__module__ == function.__module__:
            for member in vars(value).values() if isinstance(value, type) else [value]:
                yield from _iter_variables(member, visited_ids)
        yield name, value


def _find_faulty_variable(function: Callable[..., Any], error: Exception) -> str | None:
    """Return the innermost variable that fails in the same way or, for a size error, else the largest one."""
    sizes = {}
    for name, value in _iter_variables(inspect.unwrap(function), set()):
        try:
            sizes[name] = len(_pickle_value(value))
        except Exception as variable_error:
            if type(variable_error) is type(error):
                return name
    return max(sizes, key=sizes.__getitem__, default=None) if isinstance(error, _SizeLimitError) else None


def pickle_plugin(declaration: Any, kind: PluginKind) -> DiscoveredPlugin:
    """Serialize a decorated function with the values that it references. Raise `SpecError` if that is impossible."""
    function, field = declaration.function, FIELDS_BY_KIND[kind]
    if not (name := getattr(function, "__name__", "")).isidentifier():
        raise SpecError(field, f"the {kind} {function!r} has no name. Define it with def.")
    try:
        content = _pickle_value(declaration)
    except Exception as error:
        variable = _find_faulty_variable(function, error)
        subject = f"the variable {variable}" if variable else "a value"
        if isinstance(error, _SizeLimitError):
            problem = f"is larger than {MAX_PICKLE_BYTES >> 20} MiB when serialized, mainly because of {subject}"
            hint = f"Save the data to a file, and load it inside {name}()."
        else:
            problem = f"uses {subject}, which cannot be serialized ({error})"
            hint = f"Create it inside {name}()."
        raise SpecError(field, f"{name}() {problem}. {hint}") from None
    module_file = getattr(inspect.unwrap(function), "__globals__", {}).get("__file__")  # a notebook has none
    directory = Path(os.path.abspath(module_file)).parent if module_file else Path.cwd()
    address = PluginAddress(name, str(directory / f"{name}{PICKLE_SUFFIX}"), working_dir=os.getcwd())
    pickled = PickledFunction(content, tuple(map(os.path.abspath, sys.path)))
    return DiscoveredPlugin(name.replace("_", "-"), get_summary(function), address, kind, pickled)
