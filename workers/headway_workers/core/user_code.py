"""Distinguishes a plug-in's modules from installed libraries."""

import sys
import sysconfig
from collections.abc import Mapping
from functools import cache
from itertools import chain
from pathlib import Path
from types import CodeType
from typing import Any

_STDLIB_DIRECTORY = sysconfig.get_path("stdlib")
_HEADWAY_PACKAGES = ("headway", "headway_spaces", "headway_workers")

# Top-level packages of entry-point plug-ins, which are treated as user code although they are installed.
plugin_packages: set[str] = set()


@cache
def is_installed(file: str) -> bool:
    """Return whether `file` belongs to an installed package or to the standard library."""
    path = Path(file)
    return "site-packages" in path.parts or "dist-packages" in path.parts or path.is_relative_to(_STDLIB_DIRECTORY)


def is_user_module(namespace: Mapping[str, Any]) -> bool:
    """Return whether the module with the globals `namespace` is part of a plug-in."""
    package, file = str(namespace.get("__name__")).partition(".")[0], namespace.get("__file__")
    if package in plugin_packages:
        return True
    if package in _HEADWAY_PACKAGES or not isinstance(file, str):
        return False
    return file.endswith(".py") and not is_installed(file)


def is_user_class(cls: type) -> bool:
    """Return whether `cls` is defined in a plug-in, or in a module that was executed without being imported."""
    module = sys.modules.get(cls.__module__)
    return module is None or is_user_module(vars(module))


@cache
def get_referenced_names(code: CodeType) -> tuple[str, ...]:
    """Return the global and attribute names in `code` and its nested functions, without dunder names."""
    nested_code = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    names = dict.fromkeys(chain(code.co_names, *map(get_referenced_names, nested_code)))
    return tuple(name for name in names if not name.startswith("__"))
