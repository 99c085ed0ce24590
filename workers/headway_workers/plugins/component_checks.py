"""Tests optimizer and schedule plug-ins in the probe, so that a fault is reported at submission."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from headway_workers.benchmarks.base import Metric
from headway_workers.configs import RunHyperparameters, Workload
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.context import TrainingContext
from headway_workers.core.task import Task
from headway_workers.options import ComponentConfig
from headway_workers.plugin_error import PluginError
from headway_workers.plugins.components import ComponentDeclaration, OptimizerDeclaration, ScheduleDeclaration
from headway_workers.schedules import CONSTANT, LearningRateSchedule, MomentumSchedule

_MAX_BATCH_SIZE = 8
_MAX_CHECKED_UPDATES = 1000  # per schedule and run length


def trigger_deferred_imports(declaration: ComponentDeclaration) -> None:
    """Call the function once, so that its snapshot includes the modules that it imports when called.

    Errors are ignored, since an optimizer may require a particular model. The checks use the real one.
    """
    options = {option.name: option.default for option in declaration.get_options()}
    with suppress(Exception):
        if isinstance(declaration, OptimizerDeclaration):
            schedules = (MomentumSchedule(0.9), LearningRateSchedule(1e-3))
            run = RunHyperparameters(0, *schedules, ComponentConfig("torch"), optimizer=ComponentConfig("", options))
            declaration.build_factory()(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), run)
        elif isinstance(declaration, ScheduleDeclaration):
            declaration.compute_factors(np.zeros(1), _MAX_CHECKED_UPDATES, **options)


def build_check_context(task: Task, metrics: tuple[Metric, ...], workload: Workload) -> TrainingContext:
    """Return a CPU context for `workload` with a small batch, since a full one may fit only on a GPU."""
    workload = replace(workload, batch_size=min(workload.batch_size, _MAX_BATCH_SIZE), accumulate=1)
    return TrainingContext(task, metrics, workload, torch.device("cpu"))


def check_optimizer(context: TrainingContext, run: RunHyperparameters) -> None:
    """Apply one update on the reference backend, and save a checkpoint. Errors propagate."""
    # This process may not have imported a schedule plug-in, so cosine replaces every decay.
    schedule = CONSTANT if run.rate.schedule.name == CONSTANT.name else ComponentConfig("cosine")
    backend = ReferenceBackend(context, [replace(run, rate=replace(run.rate, schedule=schedule))])
    backend.run_updates(1)
    backend.state_dict()


def check_schedule(declaration: ScheduleDeclaration, options: Mapping[str, Any], update_count: int) -> None:
    """Raise `PluginError` unless the factors of a run are valid and depend only on the function's arguments."""
    updates = np.linspace(0, update_count - 1, min(update_count, _MAX_CHECKED_UPDATES)).round()
    factors = declaration.compute_factors(updates, update_count, **options)
    if not np.array_equal(factors, declaration.compute_factors(updates, update_count, **options)):
        raise PluginError(
            f"{declaration.function.__name__}() returns different values for the same update, so a run could not be "
            "resumed. Compute the factor from the function's arguments only."
        )
