"""Builds a CPU context on a few samples of a task, on which the probe validates and profiles it."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from headway_workers.benchmarks.base import Metric
from headway_workers.configs import DatasetInfo, Evaluation, ModelProfile, Workload
from headway_workers.core.batches import clone_tensors, copy_batch
from headway_workers.core.context import TrainingContext
from headway_workers.core.loading.source import StoredSource
from headway_workers.core.seeding import RngStream, seed_globals
from headway_workers.core.state.snapshot import StateSnapshot
from headway_workers.core.structured_loader import StructuredLoader
from headway_workers.core.task import Task
from headway_workers.optimizers import PROBE_RULE
from headway_workers.options import ComponentConfig
from headway_workers.plugin_error import PluginError
from headway_workers.plugins.source_fingerprint import read_sample_batches

TORCH_INIT = ComponentConfig("torch")
_BATCH_SIZE, _SAMPLE_COUNT = 8, 64
_EXPENSIVE_BATCH_SIZE, _EXPENSIVE_BATCH_COUNT = 2, 2  # batch normalization needs two samples


class ProbeContext(TrainingContext):
    """A CPU context whose checks share one model, since building a pretrained model takes longer than most checks.

    `models` is empty, or has unused models of seeds 0 and 1, which replace the two that `TrainingContext` builds.
    """

    model_state: StateSnapshot  # of the last result of `get_initial_model`, without the values of its parameters

    def __init__(
        self, task: Task, metrics: tuple[Metric, ...], workload: Workload, models: Sequence[nn.Module] = ()
    ) -> None:
        self.metrics, self._unused_models = metrics, dict(enumerate(models))
        super().__init__(task, metrics, workload, torch.device("cpu"))
        self._unused_models = dict(enumerate(models[:1]))
        self._model: nn.Module | None = None

    def build_model(self, seed: int, init: ComponentConfig = TORCH_INIT) -> nn.Module:
        return self._unused_models.pop(seed) if seed in self._unused_models else super().build_model(seed, init)

    def get_initial_model(self) -> nn.Module:
        """Return the model of seed 0. The changes since the last call are undone, except those to parameter values."""
        if self._model is not None:
            with suppress(PluginError):  # a sparse or large tensor has changed, so a new model is needed
                self.model_state.restore()
                return self._model
        self._model = self.build_model(0)
        self.model_state = self.snapshot_state(self._model, self._model.parameters())
        return self._model

    def release_model(self) -> None:
        """Free the result of `get_initial_model`. Call this before another model is built."""
        self._model, self.model_state = None, StateSnapshot({})
        self.shared_state.restore()

    def cast_to_float32(self) -> "ProbeContext":
        """Return a context that casts every tensor to float32. This context is invalid afterwards."""
        self.release_model()
        profile = replace(self.workload.profile, native_dtype=None)
        return ProbeContext(self.task, self.metrics, replace(self.workload, profile=profile))


def _read_probe_splits(task: Task, dataset_info: DatasetInfo, is_expensive: bool) -> dict[str, Any]:
    seed_globals(0, RngStream.SAMPLE)
    if not dataset_info.is_structured:
        count = _BATCH_SIZE if is_expensive else _SAMPLE_COUNT
        return {name: split[:: max(len(split) // count, 1)][:count].read() for name, split in task.get_splits().items()}
    sizes = (
        (_EXPENSIVE_BATCH_SIZE, _EXPENSIVE_BATCH_COUNT) if is_expensive else (_BATCH_SIZE, _SAMPLE_COUNT // _BATCH_SIZE)
    )
    return {
        name: StoredSource(read_sample_batches(source, *sizes), source.options.has_custom_collate)
        for name, source in task.sources.items()
    }


def build_probe_context(
    task: Task,
    metrics: tuple[Metric, ...],
    dataset_info: DatasetInfo,
    profile: ModelProfile,
    is_expensive: bool,
    models: Sequence[nn.Module],
) -> ProbeContext:
    """Return a context on a few samples of `task`, and on fewer if `is_expensive`. See `ProbeContext` for `models`."""
    splits = _read_probe_splits(task, dataset_info, is_expensive)
    batch_size = min(_EXPENSIVE_BATCH_SIZE if is_expensive else _BATCH_SIZE, dataset_info.train_samples or _BATCH_SIZE)
    workload = Workload(
        benchmark=ComponentConfig("plug-in"),
        dataset=replace(dataset_info, streaming_reason=None, is_stateful=False),
        profile=profile,
        rule=ComponentConfig(PROBE_RULE.name),
        updates=4,
        batch_size=splits["train"].batches[0].sample_count if dataset_info.is_structured else batch_size,
        evaluation=Evaluation((4,), (4,), _SAMPLE_COUNT),
    )
    return ProbeContext(replace(task, **splits), metrics, workload, models)


def supports_native_dtypes(context: ProbeContext) -> bool:
    """Return whether an update and an evaluation run without a cast. They do not with NumPy's float64 data."""
    context.release_model()
    model = context.build_model(0)
    with suppress(Exception):  # an error with another cause recurs in float32
        context.compute_loss(model, context.data.load_batch(0, 0)).sum().backward()
        apply_measures(context, model, load_probe_batches(context))
        return True
    return False


def load_probe_batches(context: TrainingContext) -> list[tuple[Any, int]]:
    """Return one batch and its sample count for each evaluated split of a probe context."""
    data = context.data
    if isinstance(data, StructuredLoader):
        return [next(data.iter_evaluation_batches(name, None)) for name in data.sources]
    return [(data.load_samples(split), len(split)) for split in data.splits.values()]


@torch.no_grad()
def apply_measures(context: TrainingContext, model: nn.Module, batches: Sequence[tuple[Any, int]]) -> None:
    """Compute every metric on each of `batches`, which come from `load_probe_batches`. Errors propagate."""
    model.eval()
    for batch, _ in batches:
        if context.task.loss is None:
            context.task.compute_batch_metrics(model, batch)
            continue
        outputs = context.call_model(model, copy_batch(batch[0]))
        for measure in context.task.get_measures().values():
            with suppress(ArithmeticError, ValueError), warnings.catch_warnings(action="ignore"):  # undefined value
                measure(*clone_tensors((outputs, batch[1])))
