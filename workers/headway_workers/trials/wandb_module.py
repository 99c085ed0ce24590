"""Replaces the `wandb` package in a script's process: `config` holds the run's parameters, and `log` reports.

Every other attribute accepts any use and does nothing, so the script needs neither the package nor a network.
"""

import sys
from collections.abc import Iterator, Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

from headway_workers.trials.output_parser import iter_numbers
from headway_workers.trials.reporting import Channel


class _NullObject:
    """Ignores calls and attribute accesses."""

    def __call__(self, *args: Any, **kwargs: Any) -> Self:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _NullObject()

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        return (_NullObject,)


class _AttributeDict(dict[str, Any]):
    """A dictionary whose items are also attributes. Every write goes through `update`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    __setattr__ = __setitem__

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def as_dict(self) -> dict[str, Any]:
        return dict(self)


def install_module(parameters: Mapping[str, Any], channel: Channel) -> None:
    """Make `import wandb`, and an import of any of its submodules, return the replacement."""

    class Config(_AttributeDict):
        def update(self, values: Any = (), **options: Any) -> None:  # type: ignore[override]
            """As in a W&B sweep, the swept parameters cannot be overwritten."""
            dict.update(self, {**dict(vars(values) if hasattr(values, "_get_kwargs") else values), **parameters})

        setdefaults = update

    class Summary(_AttributeDict):
        def update(self, values: Any = (), **options: Any) -> None:  # type: ignore[override]
            dict.update(self, values)
            channel.send_message({"logged_values": dict(iter_numbers(dict(values)))})

    class Run(_NullObject):
        id = name = project = entity = sweep_id = "headway"
        dir, resumed, step = str(channel.checkpoint_directory.parent), False, 0
        config, summary = Config(parameters), Summary()

        def log(self, data: Mapping[str, Any], step: int | None = None, *args: Any, **kwargs: Any) -> None:
            values = dict(iter_numbers(data)) | ({} if step is None else {"update": int(step)})
            dict.update(self.summary, data)
            channel.send_message({"logged_values": values}, channel.is_synchronous)

        def __enter__(self) -> Self:
            return self

        def __exit__(self, *exception: object) -> None:
            pass

    def start_run(*args: Any, config: Any = None, **kwargs: Any) -> Run:
        run.config.update({} if config is None or isinstance(config, str) else config)
        sys.modules["wandb"].run = run  # type: ignore[attr-defined]
        return run

    class Importer(MetaPathFinder, Loader):
        def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
            return ModuleSpec(fullname, self, is_package=True) if fullname.partition(".")[0] == "wandb" else None

        def exec_module(self, module: ModuleType) -> None:
            vars(module)["__getattr__"] = _NullObject().__getattr__
            if module.__name__ == "wandb":
                attributes = {"config": run.config, "summary": run.summary, "log": run.log, "__version__": "0.0"}
                vars(module).update(attributes, init=start_run, run=None)

    run = Run()
    vars(run.config)["_items"] = run.config  # a private attribute of W&B, which scripts such as YOLOv5's read
    sys.meta_path.insert(0, Importer())
