"""Finds plug-ins by parsing, not importing: a directory may also contain training scripts or broken files."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.metadata import entry_points
from itertools import product
from pathlib import Path
from typing import get_args

from headway.errors import Refusal
from headway_spaces.errors import SpecError
from headway_spaces.spec.validators import normalize_name
from headway_spaces.wandb import is_sweep_file, load_sweep_file
from headway_workers.plugins.importing import PickledFunction
from headway_workers.plugins.manifest import PluginKind
from headway_workers.plugins.snapshot import PluginAddress

_KINDS_BY_ENTRY_POINT_GROUP: dict[str, PluginKind] = {
    "headway.benchmarks": "benchmark",
    "headway.trials": "trial",
    "headway.optimizers": "optimizer",
    "headway.schedules": "schedule",
}
SWEEP_FILE_SUFFIXES = (".yaml", ".yml")
_MAX_CACHED_FILES = 128
_IMPORT_NODES = (ast.Import, ast.ImportFrom)
_READ_ERRORS = (OSError, SyntaxError, ValueError, SpecError)


@dataclass(frozen=True)
class DiscoveredPlugin:
    """A plug-in that has been located but not imported."""

    name: str
    summary: str
    address: PluginAddress
    kind: PluginKind = "benchmark"
    pickled: PickledFunction | None = None  # set if `address.is_pickled`
    option_names: tuple[str, ...] | None = None  # of a stored sweep, to which a newer Headway must add no options

    @property
    def location(self) -> str:
        if self.address.is_pickled:
            return f"the function {self.address.function}() passed to the client"
        return self.address.file or f"the entry point {self.address.module}:{self.address.function}"


@dataclass
class DiscoveryResult:
    """Plug-ins by normalized name, where several per name are a conflict, and errors for unreadable paths."""

    plugins: dict[str, list[DiscoveredPlugin]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


def _find_decorator_kinds(tree: ast.Module) -> dict[str, PluginKind]:
    """Return the kind of each expression that the module's imports bind to a decorator of Headway."""
    kinds: dict[str, PluginKind] = {}
    for node in ast.walk(tree):
        for alias, kind in product(node.names, get_args(PluginKind)) if isinstance(node, _IMPORT_NODES) else ():
            if isinstance(node, ast.Import) and alias.name.partition(".")[0] == "headway":
                kinds[f"{alias.asname or 'headway'}.{kind}"] = kind
            elif isinstance(node, ast.ImportFrom) and node.module == "headway" and alias.name in (kind, "*"):
                kinds[alias.asname or kind] = kind
    return kinds


def _get_plugin_kind(function: ast.FunctionDef, decorator_kinds: dict[str, PluginKind]) -> PluginKind | None:
    for decorator in function.decorator_list:
        expression = ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator)
        if expression in decorator_kinds:
            return decorator_kinds[expression]
        if expression.rpartition(".")[2] == "benchmark":  # this decorator may also be re-exported by another module
            return "benchmark"
    return None


def _parse_plugins(file: Path) -> Iterator[DiscoveredPlugin]:
    if file.suffix in SWEEP_FILE_SUFFIXES:
        if is_sweep_file(file.read_bytes()):
            sweep = load_sweep_file(file)
            yield DiscoveredPlugin(sweep.name, sweep.summary, PluginAddress("", str(file)), "trial")
        return
    yield from _parse_source(file, file.read_bytes())


@lru_cache(maxsize=_MAX_CACHED_FILES)
def _parse_source(file: Path, source: bytes) -> tuple[DiscoveredPlugin, ...]:
    """Return the plug-ins in `source`. The result is cached, since each submission reads the whole directory."""
    tree, plugins = ast.parse(source, str(file)), []
    decorator_kinds = _find_decorator_kinds(tree)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and (kind := _get_plugin_kind(node, decorator_kinds)):
            summary = (ast.get_docstring(node) or "").partition("\n")[0]
            address = PluginAddress(node.name, str(file))
            plugins.append(DiscoveredPlugin(node.name.replace("_", "-"), summary, address, kind))
    return tuple(plugins)


def _format_read_error(file: Path, error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"{file}, line {error.lineno or 1}: {error.msg}."
    return f"{file} cannot be read: {getattr(error, 'strerror', error)}."


def discover_in_file(file: Path) -> list[DiscoveredPlugin]:
    """Return the plug-ins in `file`. Raise `Refusal` if the file is unreadable or declares none."""
    try:
        plugins = list(_parse_plugins(file.expanduser().resolve()))
    except _READ_ERRORS as error:
        raise Refusal(_format_read_error(file, error)) from None
    if not plugins:
        decorators = "@benchmark, @trial, @optimizer or @schedule from headway"
        problem = f"has no top-level function decorated with {decorators}"
        if file.suffix in SWEEP_FILE_SUFFIXES:
            problem = "is not a W&B sweep file"
        raise Refusal(f"{file} {problem}. See docs/plugins.md.")
    return plugins


def discover_plugins(directory: Path | None, files: Sequence[Path] = ()) -> DiscoveryResult:
    """Search entry points, `directory` and `files`. A plug-in in `files` shadows others of the same name."""
    result = DiscoveryResult()
    shared_plugins = [
        DiscoveredPlugin(entry.name, "", PluginAddress(entry.attr, module=entry.module), kind)
        for entry in entry_points()
        if (kind := _KINDS_BY_ENTRY_POINT_GROUP.get(entry.group))
    ]
    if directory and not directory.is_dir():
        result.errors.append(f"HEADWAY_PLUGIN_DIR={directory} is not a directory.")
    for file in sorted(directory.glob("[!.]*")) if directory else ():
        if file.suffix not in (".py", *SWEEP_FILE_SUFFIXES):
            continue
        try:
            shared_plugins += _parse_plugins(file.resolve())
        except _READ_ERRORS as error:
            result.errors.append(_format_read_error(file, error))
    for scope in (shared_plugins, [plugin for file in files for plugin in discover_in_file(file)]):
        plugins_by_name: dict[str, list[DiscoveredPlugin]] = {}
        for plugin in dict.fromkeys(scope):
            plugins_by_name.setdefault(normalize_name(plugin.name), []).append(plugin)
        result.plugins |= plugins_by_name
    return result
