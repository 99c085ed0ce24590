"""Builds backends for a `Task` that a test defines inline, without a plug-in file or a probe."""

from dataclasses import replace

import torch

from headway_workers.benchmarks.base import Metric
from headway_workers.configs import DatasetInfo, ModelProfile
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.context import TrainingContext
from support.in_process import plan_spec_dict

TRAIN_SAMPLE_COUNT, VAL_SAMPLE_COUNT, BATCH_SIZE, UPDATE_COUNT = 24, 10, 4, 6
BASE_SPEC = {"benchmark": "quadratic", "precision": "float64", "updates": UPDATE_COUNT, "batch_size": BATCH_SIZE}


def build_context_and_runs(task, spec, metrics=(Metric("val_loss", "val"),), **workload_fields):  # noqa: B008
    """Return a context for `task` with the settings of `spec`, and the runs of `spec`, ordered by seed."""
    plan = plan_spec_dict(BASE_SPEC | spec)
    workload = replace(
        plan.cells[0].workload,
        dataset=DatasetInfo("original", TRAIN_SAMPLE_COUNT, 0, val_samples=VAL_SAMPLE_COUNT),
        profile=ModelProfile(100, 100, 100, 100, user_defined=True),
        **workload_fields,
    )
    runs = [replace(cell.hyperparameters, seed=seed) for seed in plan.seeds for cell in plan.cells]
    return TrainingContext(task, metrics, workload, torch.device("cpu")), runs


def train_with_resumption(backend_class, context, runs):
    """Train `runs` with one resumption from a checkpoint. Return the final weights and metrics of each run."""
    groups = [runs] if backend_class is StackedBackend else [[run] for run in runs]
    results = []
    for group in groups:
        backend = backend_class(context, group)
        backend.run_updates(2)
        backend = backend_class(context, group, 2, backend.state_dict())
        backend.run_updates(UPDATE_COUNT - 2)
        weights = backend.get_weights()
        for row, evaluation in enumerate(backend.evaluate(use_full_splits=True)):
            results.append(({name: tensor[row] for name, tensor in weights.items()}, evaluation.values))
    return results


BACKEND_CLASSES = [StackedBackend, ReferenceBackend]
