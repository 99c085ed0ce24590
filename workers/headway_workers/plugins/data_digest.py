"""Exact digest of a plug-in's data: objects are hashed by content, and files by path, size and mtime."""

import hashlib
import os
import pickle
import random
import stat
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headway_workers.core.user_code import get_referenced_names, is_user_class, is_user_module

_MAX_PATH_LENGTH = 1024
_CHUNK_ELEMENT_COUNT = 2**24
_PLAIN_TYPES = frozenset({int, float, bool, bytes, tuple, list, dict})
_path_sets: list[set[Path]] = []


@cache
def _install_audit_hook() -> None:
    def record_open_event(event: str, arguments: tuple[Any, ...]) -> None:
        if _path_sets and event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_ACCMODE:
            _path_sets[-1].add(Path(os.fsdecode(arguments[0])).absolute())

    sys.addaudithook(record_open_event)


@contextmanager
def record_opened_files() -> Iterator[set[Path]]:
    """Collect the files that Python code opens for reading within the context."""
    _install_audit_hook()
    _path_sets.append(set())
    try:
        yield _path_sets[-1]
    finally:
        _path_sets.pop()


def _get_file_signature(path: str | Path) -> str | None:
    with suppress(OSError, ValueError):
        if stat.S_ISREG((stat_result := os.stat(path)).st_mode):
            return f"{path} {stat_result.st_size} {stat_result.st_mtime_ns}"
    return None


def hash_tensor(tensor: Tensor) -> str:
    """Return the SHA-256 of the dtype, shape and elements of `tensor`."""
    digest = hashlib.sha256(f"{tensor.dtype} {tensor.shape}".encode())
    rows = torch.atleast_1d(tensor.detach().to_dense())
    for chunk in rows.split(max(_CHUNK_ELEMENT_COUNT * len(rows) // max(rows.numel(), 1), 1)):
        digest.update(chunk.cpu().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy())
    return digest.hexdigest()


class _ContentPickler(pickle.Pickler):
    """Traverses an object graph. The output is only hashed, so any object may be reduced to a summary."""

    def persistent_id(self, value: Any) -> str | None:
        if (value_type := type(value)) in _PLAIN_TYPES:  # this method is called for each entry of a vocabulary
            return None
        if value_type is str:
            return _get_file_signature(value) if "." in value and len(value) < _MAX_PATH_LENGTH else None
        if value_type in (set, frozenset):  # the order of a set of strings differs between processes
            return repr(sorted(map(repr, value)))
        return _get_file_signature(os.fspath(value)) if isinstance(value, os.PathLike) else None

    def reducer_override(self, value: Any) -> Any:
        if value is list:
            return NotImplemented
        if isinstance(value, Tensor):
            return list, ([hash_tensor(value)],)
        if isinstance(value, np.memmap) and value.filename:
            return list, ([value.filename, value.shape, value.offset, str(value.dtype)],)
        if isinstance(value, type | ModuleType | torch.Generator | np.random.Generator | random.Random):
            return NotImplemented if _is_importable(value) else (list, ([getattr(value, "__name__", "")],))
        if isinstance(value, FunctionType) and not _is_importable(value):
            return list, (), None, iter(_get_captured_values(value))
        if isinstance(value, CellType):
            return list, (), None, iter([] if value == CellType() else [value.cell_contents])
        if isinstance(value, FunctionType):
            return NotImplemented
        if _is_user_instance(value):  # user methods may read the data from a global or a closure
            classes = filter(is_user_class, type(value).__mro__)
            members = [item for cls in classes for name, item in vars(cls).items() if _is_data_or_method(name, item)]
            return list, (), None, iter([vars(value), *members, *map(_list_file_signatures, vars(value).values())])
        try:
            result = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:  # a lock, a connection or an open file
            return list, ([type(value).__name__, str(getattr(value, "filename", None) or getattr(value, "name", ""))],)
        state = [result] if isinstance(result, str) else [*result[1:3], *map(list, filter(None, result[3:5]))]
        return list, (), None, iter(state)


def _is_user_instance(value: Any) -> bool:
    return hasattr(value, "__dict__") and not isinstance(value, dict | list | tuple) and is_user_class(type(value))


def _is_data_or_method(name: str, member: Any) -> bool:
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _list_file_signatures(value: Any) -> list[str | None]:
    """Return file signatures below `value`, if it is a directory that does not contain the working directory."""
    is_directory = isinstance(value, str | os.PathLike) and os.path.isdir(value)
    if not is_directory or Path.cwd().is_relative_to(Path(value).resolve()):
        return []
    return [_get_file_signature(path) for path in sorted(Path(value).rglob("*"))]


def _is_importable(value: Any) -> bool:
    """Return whether pickle can serialize `value` by name, and a library defines it."""
    module = sys.modules.get(getattr(value, "__module__", ""))
    is_named = getattr(module, getattr(value, "__qualname__", ""), None) is value
    return is_named and not is_user_module(vars(module))


def _get_captured_values(function: FunctionType) -> list[Any]:
    if not is_user_module(function.__globals__):
        return [function.__qualname__]
    global_values = [function.__globals__.get(name) for name in get_referenced_names(function.__code__)]
    return [function.__defaults__, *(function.__closure__ or ()), *global_values]


def compute_data_digest(data: Any, opened_files: Collection[Path]) -> str:
    """Return the SHA-256 of the object graph of `data` and of the files that it references.

    `opened_files` were read for a subset of the items. Sibling files with the same suffix cover the remaining items.
    """
    digest = hashlib.sha256()
    _ContentPickler(SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL).dump(data)
    non_code_files = (path for path in opened_files if path.suffix not in (".py", ".pyc"))
    data_files = (path for path in non_code_files if path.parts[1] not in ("proc", "sys", "dev"))
    for directory, suffix in sorted({(path.parent, path.suffix) for path in data_files}):
        for path in sorted(directory.glob(f"*{suffix}")):
            digest.update((_get_file_signature(path) or "").encode(errors="surrogateescape"))
    return digest.hexdigest()
