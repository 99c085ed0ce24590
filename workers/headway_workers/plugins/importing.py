"""Imports a plug-in's decorated function. This module does not import torch, which a trial may not need."""

import importlib
import importlib.util
import io
import os
import pickle
import sys
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from headway_workers.core.user_code import plugin_packages
from headway_workers.plugin_error import PluginError
from headway_workers.plugins.snapshot import PluginAddress, Snapshot, install_snapshot

MODULE_NAME = "headway_plugin"  # the file's stem could collide with another module
_modules_by_file: dict[str, ModuleType] = {}


@dataclass(frozen=True)
class PickledFunction:
    """A decorated function that a client serialized, and the directories of the modules that it references."""

    content: bytes = field(repr=False)
    import_paths: tuple[str, ...]


def read_pickled_function(snapshot: Snapshot) -> PickledFunction:
    """Return the function in `snapshot` without unpickling it. Its modules are imported from their original paths."""
    address = snapshot.address
    with zipfile.ZipFile(io.BytesIO(snapshot.archive)) as archive:
        content = archive.read(str(address.file).lstrip("/"))
    paths = [str(address.file), *(path.removesuffix("/__init__.py") for _, path in address.module_paths)]
    return PickledFunction(content, tuple(dict.fromkeys(map(os.path.dirname, paths))))


def _import_file(file: str, path: Path, module_name: str) -> ModuleType:
    """Import the plug-in `file`, or its copy, from `path`. Each file is imported once."""
    if file not in _modules_by_file:
        sys.path.insert(0, str(path.parent))
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec and spec.loader  # noqa: PT018
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        _modules_by_file[file] = module
    return _modules_by_file[file]


def _unpickle_function(content: bytes) -> Any:
    """Read the Python version, the decorated function, and the definitions of `__main__` that it references."""
    unpickler = pickle.Unpickler(io.BytesIO(content))
    if (version := unpickler.load()) != sys.version_info[:2]:  # bytecode of another version can crash the interpreter
        versions = "Python {}.{}, but this is Python {}.{}".format(*version, *sys.version_info[:2])
        raise PluginError(f"The function was serialized with {versions}. Submit it again as a new sweep.")
    plugin_packages.add("__main__")
    declaration = unpickler.load()
    for name, definition in unpickler.load().items():  # a checkpoint references a class by its module and name
        vars(sys.modules["__main__"]).setdefault(name, definition)
    return declaration


def load_declaration(
    address: PluginAddress, pickled: PickledFunction | None = None, path: Path | None = None, name: str = MODULE_NAME
) -> Any:
    """Import a plug-in, and return its decorated function, or None if there is none. This is irreversible.

    `pickled` is required if `address.is_pickled`. `path` is a copy of `address.file` to import as the module `name`.
    """
    sys.dont_write_bytecode = True  # a file saved twice within one second would load stale bytecode
    if not address.file:
        plugin_packages.add(str(address.module).partition(".")[0])
        return getattr(importlib.import_module(str(address.module)), address.function, None)
    sys.argv = [address.file]
    if not pickled:
        return getattr(_import_file(address.file, path or Path(address.file), name), address.function, None)
    sys.path[:0] = [directory for directory in pickled.import_paths if directory not in sys.path]
    return _unpickle_function(pickled.content)


@cache
def load_snapshot_declaration(snapshot: Snapshot, name: str = MODULE_NAME) -> Any:
    """Install `snapshot` in this process, and return its decorated function."""
    address, tree = snapshot.address, install_snapshot(snapshot)
    with suppress(OSError):  # the directory may not exist on this node
        os.chdir(address.working_dir)
    path = tree.get_path(address.file or "")
    pickled = PickledFunction(path.read_bytes(), (str(path.parent),)) if address.is_pickled else None
    return load_declaration(address, pickled, path, name)
