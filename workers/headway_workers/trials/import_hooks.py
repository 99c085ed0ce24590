"""Records the modules that a run imports, and seeds the global generators of those that have one."""

import json
import os
import random
import sys
from collections.abc import Callable, Iterator
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from headway_workers.core.user_code import is_installed, is_user_module

_SEEDERS: dict[str, Callable[[Any, int], object]] = {
    "numpy.random": lambda module, seed: module.seed(seed),
    "torch": lambda module, seed: module.manual_seed(seed),
}


class ImportRecord(NamedTuple):
    """One imported module. `is_preloadable` is false for user code, and after user code has changed the environment."""

    name: str
    file: str  # the directory of a namespace package
    is_preloadable: bool


def read_import_records(log_file: Path, offset: int = 0) -> Iterator[ImportRecord]:
    """Yield the records from byte `offset` on, in the order in which the imports started."""
    with open(log_file, "rb") as file:
        file.seek(offset)
        yield from (ImportRecord(*json.loads(line)) for line in file if line.endswith(b"\n"))


class ImportHooks(MetaPathFinder):
    """Appends each import to `log_file` as it happens, since a run is usually killed rather than exiting."""

    def __init__(self, log_file: Path) -> None:
        self._log_file, self._seed = log_file, 0
        self._pending_name: str | None = None
        self._is_environment_modified = False

    def install(self) -> None:
        """Install the hooks ahead of all other finders."""
        self._watch_environment()
        sys.meta_path.insert(0, self)

    def _watch_environment(self) -> None:
        """A library may read a variable, such as HF_HOME, on import. A preloaded library would miss the change."""
        set_variable = os.putenv

        def record_assignment(name: Any, value: Any) -> None:
            frame: FrameType | None = sys._getframe(1)
            while frame and frame.f_globals.get("__name__") in ("os", "collections.abc", "dotenv.main"):
                frame = frame.f_back
            if frame and is_user_module(frame.f_globals):
                self.flush_record()
                self._is_environment_modified = True
            set_variable(name, value)

        os.putenv = record_assignment

    def seed_generators(self, seed: int) -> None:
        """Seed Python's, NumPy's and torch's global generators, the latter two also if they are imported later."""
        self._seed = seed
        random.seed(seed)
        for name in _SEEDERS.keys() & sys.modules.keys():
            _SEEDERS[name](sys.modules[name], seed)

    def flush_record(self) -> None:
        """Record the last module that was searched for, if it has been imported. A search may be a mere test."""
        name, self._pending_name = self._pending_name, None
        spec = getattr(sys.modules.get(name or ""), "__spec__", None)
        if not isinstance(spec, ModuleSpec):
            return
        if file := spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None):
            is_preloadable = is_installed(file) and not self._is_environment_modified
            with open(self._log_file, "a") as log:
                log.write(json.dumps([name, os.path.abspath(file), is_preloadable]) + "\n")

    def find_spec(self, fullname: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        self.flush_record()
        self._pending_name = fullname
        spec = PathFinder.find_spec(fullname, path) if fullname in _SEEDERS else None
        if spec and spec.loader:
            execute_module = spec.loader.exec_module

            def execute_and_seed(module: Any) -> None:
                execute_module(module)
                _SEEDERS[fullname](module, self._seed)

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec
