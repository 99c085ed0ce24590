"""Derives a plug-in's metrics from its task."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from headway_workers.benchmarks.base import Goal, Metric
from headway_workers.core.batches import copy_batch
from headway_workers.core.evaluation import LOSS
from headway_workers.core.initialization import cast_module
from headway_workers.core.lightning import compute_lightning_loss
from headway_workers.core.seeding import RngStream, seed_globals
from headway_workers.core.structured_evaluation import convert_metrics
from headway_workers.core.structured_loader import BatchConverter
from headway_workers.core.task import Task
from headway_workers.plugin_error import PluginError
from headway_workers.plugins.source_fingerprint import read_sample_batches
from headway_workers.plugins.validation import snapshot_functions

_SPLIT_NAMES = ("val", "train", "test")
_BATCH_SIZE = 2
_RETRY_BATCH_SHAPE = (8, 128)  # batch size and batch count


def build_metrics(
    task: Task, goals: Mapping[str, Goal], measure_names: Sequence[str] | None = None
) -> tuple[Metric, ...]:
    """Return a metric per measure and split. The first is the default: the validation loss, if available.

    `measure_names` are those of `compute_loss` and `evaluate`. If it is None, both are called on one batch.
    """
    if not (splits := [name for name in _SPLIT_NAMES if name in task.get_split_data()]):
        hint = "Set Task.val or Task.test."
        raise PluginError(f"Task.train is a batch generator, so there is no split to evaluate. {hint}")
    if LOSS in task.measures:
        raise PluginError(f"Task.measures has the invalid key {LOSS!r}. Use an ASCII identifier other than 'loss'.")
    origins = dict.fromkeys(task.measures, "Task.measures")
    discovered_origins = (
        _discover_measures(task, splits[0]) if measure_names is None else dict.fromkeys(measure_names, "")
    )
    measures = dict[str, Goal](loss="minimize")
    for name, origin in (origins | discovered_origins).items():
        if name == LOSS:
            continue
        goal = goals.get(name, "minimize" if name not in task.measures and LOSS in str(name) else None)
        if task.compute_loss is compute_lightning_loss:  # a module may log anything, so a goal selects a metric
            goal = goals.get(f"val_{name}", goal)
            if goal is None:
                continue
        if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
            raise PluginError(f"{origin} has the invalid key {name!r}. Use an ASCII identifier other than 'loss'.")
        if goal not in ("minimize", "maximize"):
            hint = f'@benchmark(goals={{"{name}": "maximize"}}), or "minimize"'
            raise PluginError(f"goals[{name!r}] is {goal!r}, but each metric of {origin} needs a goal. Use {hint}.")
        measures[name] = goal
    return tuple(
        Metric(LOSS if (split, name) == ("train", LOSS) else f"{split}_{name}", split, name, goal)  # type: ignore[arg-type]
        for split in splits
        for name, goal in measures.items()
    )


def _discover_measures(task: Task, split: str) -> dict[str, str]:
    """Return the function that computes each metric, by metric name, from a call on a batch of `split`."""
    if task.compute_loss is None and task.evaluate is None:
        return {}
    initial_state = snapshot_functions(task)
    source = task.sources[split]
    batches = [batch.data for batch in read_sample_batches(source, _BATCH_SIZE, 1)]
    seed_globals(0, RngStream.INIT)
    try:
        if not (batches and isinstance(model := task.model(), nn.Module)):  # `profile_task` reports both faults
            return {}
        try:
            return _call_metric_functions(task, model, split, batches, should_cast=False)
        except (RuntimeError, ArithmeticError, ValueError):
            # float32 may avoid a dtype mismatch, and more samples an undefined metric. Any other error recurs.
            batches = [batch.data for batch in read_sample_batches(source, *_RETRY_BATCH_SHAPE)]
            return _call_metric_functions(task, cast_module(model, torch.float32), split, batches, should_cast=True)
    finally:
        initial_state.restore()


@torch.no_grad()
def _call_metric_functions(
    task: Task, model: nn.Module, split: str, batches: list[Any], should_cast: bool
) -> dict[str, str]:
    converter = BatchConverter(task, torch.device("cpu"), torch.float32, should_cast)
    batches = [converter.convert_batch(split, batch) for batch in copy_batch(batches)]
    model.eval()
    origins: dict[str, str] = {}
    if task.compute_loss is not None:
        metrics = task.compute_batch_metrics(model, copy_batch(batches[0]))
        origins |= dict.fromkeys(convert_metrics("Task.compute_loss", metrics), "Task.compute_loss")
    if task.evaluate is not None:
        origins |= dict.fromkeys(convert_metrics("Task.evaluate", task.evaluate(model, batches)), "Task.evaluate")
    return origins
