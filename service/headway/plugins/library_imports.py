"""Finds the slow imports of a plug-in that the zygote can execute once, for the probe and all workers."""

import ast
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from headway.plugins.discovery import DiscoveredPlugin
from headway_spaces.wandb import load_sweep_file

# Importing these does not change what torch computes. Runs that other sweeps reuse may be forked after them.
_LIBRARIES = frozenset(
    {"datasets", "lightning", "pandas", "peft", "pytorch_lightning", "pytorch_optimizer", "scipy", "sklearn"}
    | {"timm", "torchmetrics", "torchvision", "transformers"}
)
_KNOWN_PACKAGES = _LIBRARIES | sys.stdlib_module_names | {"headway", "numpy", "torch"}


def _has_shadowing_module(directory: Path) -> bool:
    """Return whether a module in `directory` has the name of an installed one, which a library might import."""
    search_path = [path for path in sys.path if Path(path).resolve() != directory.resolve()]
    names = {module.name for module in pkgutil.iter_modules([str(directory)])}
    return any(PathFinder.find_spec(name, search_path) for name in names)


def _find_source_file(plugin: DiscoveredPlugin) -> Path | None:
    """Return the file of a decorated function, or the program of a W&B sweep file."""
    if plugin.pickled or not plugin.address.file:
        return None
    file = Path(plugin.address.file)
    return file if plugin.address.function else file.parent / (load_sweep_file(file).script.program or "")


def list_library_imports(plugins: Sequence[DiscoveredPlugin]) -> list[str]:
    """Return the import statements to preload for a sweep with `plugins`.

    A file's imports are preloaded only if no code of the user precedes them, since it could set a variable such as
    HF_HOME, and only if all plug-ins are in that file, since a plug-in's fingerprint lists the imported packages.
    """
    files = set(map(_find_source_file, plugins))
    if len(files) != 1 or not (file := files.pop()) or _has_shadowing_module(file.parent):
        return []
    try:
        statements, tree = [], ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # the probe reports it
        return []
    for node in tree.body[1:] if ast.get_docstring(tree) else tree.body:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            break
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""]
        packages = {name.partition(".")[0] for name in names}
        if not packages <= _KNOWN_PACKAGES:
            break
        if packages <= _LIBRARIES:
            statements.append(ast.unparse(node))
    return statements
