"""Finds a plug-in's dependencies: the source files for its snapshot, and the installed packages that it imports."""

import glob
import hashlib
import inspect
import os
import stat
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from headway_workers.core.user_code import is_installed
from headway_workers.plugin_error import PluginError
from headway_workers.plugins.importing import PickledFunction
from headway_workers.plugins.snapshot import PluginAddress

MAX_SNAPSHOT_BYTES, MAX_SNAPSHOT_FILES = 16 * 2**20, 2000
# Every cache key has the versions of Headway, NumPy and torch. torch imports its own dependencies lazily.
_FRAMEWORK_PACKAGES = {"headway", "headway_spaces", "headway_workers", "numpy", "torch", "mpmath", "sympy", "triton"}


def get_imported_files(preloaded_packages: Container[str]) -> dict[str, str]:
    """Return the file of each module outside `preloaded_packages`, or the directory for a namespace package."""
    module_files = {}
    for name, module in list(sys.modules.items()):
        root_name = name.partition(".")[0]
        if root_name not in preloaded_packages and root_name not in _FRAMEWORK_PACKAGES:
            namespace = getattr(module, "__dict__", {})  # getattr on a lazy module triggers imports
            path = namespace.get("__file__")
            if not path and name == root_name:
                path = next(iter(namespace.get("__path__") or ()), None)
            if isinstance(path, str):
                module_files[name] = os.path.abspath(path)
    return module_files


def get_source_directory(address: PluginAddress, function: Callable[..., Any]) -> Path:
    """Return the directory to which the `sources` of a decorated function are relative."""
    return Path(str(address.file) if address.is_pickled else inspect.getfile(inspect.unwrap(function))).parent


def _iter_module_files(module_files: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield (top-level package, path) for each module that is not part of the framework. A path may not be a file."""
    for name, file in module_files.items():
        if (root_name := name.partition(".")[0]) not in _FRAMEWORK_PACKAGES:
            yield root_name, os.path.abspath(file)


def _find_user_modules(address: PluginAddress, module_files: Mapping[str, str]) -> tuple[set[Path], dict[str, str]]:
    """Return the imported source files that are not installed, and the path of each top-level module among them.

    A package next to the plug-in file, or that of the entry point, is included in full to cover deferred imports.
    """
    package = (address.module or "").partition(".")[0]
    files, module_paths = {Path(address.file)} if address.file and not address.is_pickled else set(), {}
    for root_name, file in _iter_module_files(module_files):
        if not file.endswith(".py") or (is_installed(file) and root_name != package) or not os.path.isfile(file):
            continue
        files.add(Path(file))
        if root_name not in module_paths and root_name in module_files:
            module_paths[root_name] = os.path.abspath(module_files[root_name])
            directory = Path(module_paths[root_name]).parent
            is_sibling = address.file and directory.parent == Path(address.file).parent
            if module_paths[root_name].endswith("__init__.py") and (is_sibling or root_name == package):
                files.update(directory.rglob("*.py"))
    return files, module_paths


def _iter_declared_sources(sources: Iterable[str | PathLike[str]], directory: Path) -> Iterator[Path]:
    for source in sources:
        path = directory / source
        if not (matches := [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))):
            raise PluginError(f"sources entry {str(source)!r} matches no file at {path}. Correct or remove the entry.")
        for match in matches:
            for file in match.rglob("*") if match.is_dir() else [match]:
                if file.is_file() and "__pycache__" not in file.parts:
                    yield Path(os.path.normpath(file))


def collect_source_files(
    address: PluginAddress,
    module_files: Mapping[str, str],
    sources: Iterable[str | PathLike[str]],
    source_directory: Path,
    pickled: PickledFunction | None = None,
) -> tuple[dict[Path, bytes], PluginAddress]:
    """Return the snapshot's files, and `address` with `module_paths` set. See `get_imported_files`."""
    user_files, module_paths = _find_user_modules(address, module_files)
    paths = user_files | set(_iter_declared_sources(sources, source_directory))
    if len(paths) > MAX_SNAPSHOT_FILES or sum(path.stat().st_size for path in paths) > MAX_SNAPSHOT_BYTES:
        largest_file = max(paths, key=lambda path: path.stat().st_size)
        limit = f"{MAX_SNAPSHOT_FILES:,} files and {MAX_SNAPSHOT_BYTES >> 20} MiB"
        hint = f"Reduce sources (largest: {largest_file})."
        raise PluginError(f"{len(paths):,} source files exceed the limit of {limit}. {hint}")
    files = {path: path.read_bytes() for path in paths}
    if pickled:
        files[Path(str(address.file))] = pickled.content
    return files, replace(address, module_paths=tuple(sorted(module_paths.items())))


def compute_fingerprints(files: dict[Path, bytes], module_files: Mapping[str, str]) -> dict[str, str]:
    """Return the SHA-256 of each snapshot file, and the latest mtime of each other imported package."""
    latest_mtimes, snapshot_paths = dict[str, int](), set(map(str, files))
    for root_name, file in _iter_module_files(module_files):
        if file not in snapshot_paths and root_name not in sys.stdlib_module_names:
            with suppress(OSError, ValueError):  # a module in a ZIP archive, or one with a placeholder path
                if stat.S_ISREG((stat_result := os.stat(file)).st_mode):
                    latest_mtimes[root_name] = max(latest_mtimes.get(root_name, 0), stat_result.st_mtime_ns)
    digests = {str(path): hashlib.sha256(content).hexdigest() for path, content in files.items()}
    return digests | {root_name: str(mtime) for root_name, mtime in latest_mtimes.items()}
