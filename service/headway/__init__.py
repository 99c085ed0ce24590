"""Headway tunes optimizer hyperparameters. `Client` runs sweeps; `Task` and the decorators define plug-ins."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headway.client import Client, Sweep
    from headway.errors import Refusal, SweepFailed
    from headway_spaces.errors import SpecError
    from headway_workers.core.task import Task
    from headway_workers.plugins.components import optimizer, schedule
    from headway_workers.plugins.declaration import benchmark
    from headway_workers.trials.declaration import trial
    from headway_workers.trials.reporting import get_checkpoint_directory, report

__all__ = [
    "Client",
    "Refusal",
    "SpecError",
    "Sweep",
    "SweepFailed",
    "Task",
    "benchmark",
    "get_checkpoint_directory",
    "optimizer",
    "report",
    "schedule",
    "trial",
]

# Exports are imported lazily, so that a client does not import torch and a plug-in does not import SQLAlchemy.
_MODULES_BY_EXPORT = {
    "Client": "headway.client",
    "Sweep": "headway.client",
    "Refusal": "headway.errors",
    "SweepFailed": "headway.errors",
    "SpecError": "headway_spaces.errors",
    "Task": "headway_workers.core.task",
    "benchmark": "headway_workers.plugins.declaration",
    "optimizer": "headway_workers.plugins.components",
    "schedule": "headway_workers.plugins.components",
    "trial": "headway_workers.trials.declaration",
    "report": "headway_workers.trials.reporting",
    "get_checkpoint_directory": "headway_workers.trials.reporting",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_EXPORT:
        raise AttributeError(f"module 'headway' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_MODULES_BY_EXPORT[name]), name)
    return globals()[name]
