"""A metric receives the outputs of one forward pass on the full split, even if evaluation is chunked."""

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from headway import Task
from headway_workers import cost_model
from headway_workers.benchmarks.base import Metric
from headway_workers.configs import DatasetInfo, Evaluation, ModelProfile, RunHyperparameters, Workload
from headway_workers.core import evaluation
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.context import TrainingContext
from headway_workers.options import ComponentConfig
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule

SAMPLE_COUNT, BATCH_SIZE = 101, 8
X = torch.randn(SAMPLE_COUNT, 3, 4, generator=torch.Generator().manual_seed(0))
Y = X.argmax(2)
RUNS = [
    RunHyperparameters(seed, MomentumSchedule(0.0), LearningRateSchedule(0.1), ComponentConfig("torch"))
    for seed in (0, 1)
]


def evaluate_task(monkeypatch, backend_class, transform_outputs, loss, targets=Y, subset_size=SAMPLE_COUNT):
    """Return the backend, its last run's evaluation, and the number of samples in each call of the model."""
    monkeypatch.setitem(cost_model.EVALUATION_BYTES, "cpu", 1)  # chunks of BATCH_SIZE samples
    call_sizes = []

    class Tagger(nn.Linear):
        def forward(self, x):
            record_size(len(x))
            return transform_outputs(super().forward(x))

    record_size = SizeRecorder(call_sizes)
    workload = Workload(
        ComponentConfig("tagger"),
        DatasetInfo("generated", SAMPLE_COUNT, 0),
        ModelProfile(20, 1, 1, 1, output_count=12),
        ComponentConfig("momentum"),
        1,
        BATCH_SIZE,
        Evaluation((1,), (1,), subset_size),
    )
    task = Task(lambda: Tagger(4, 4), loss, (X, targets))
    context = TrainingContext(task, (Metric("loss", "train"),), workload, torch.device("cpu"))
    backend = backend_class(context, RUNS if backend_class is StackedBackend else RUNS[1:])
    return backend, backend.evaluate(use_full_splits=subset_size == SAMPLE_COUNT)[-1], call_sizes


class SizeRecorder(torch.utils.data.Dataset):
    """Records call sizes. Subclasses `Dataset`, the only type whose state is not restored after an evaluation."""

    def __init__(self, sizes):
        self.sizes = sizes

    def __call__(self, size):
        self.sizes.append(size)


def compute_logits(backend):
    weights = backend.get_weights()
    return X @ weights["weight"][-1].T + weights["bias"][-1]


def compute_loss(logits, labels):
    return cross_entropy(logits.flatten(0, 1), labels.flatten())


LAYOUTS = {
    "batch first": (lambda z: z, compute_loss, True),
    "time first": (lambda z: z.transpose(0, 1), lambda z, y: compute_loss(z, y.T), True),
    "batch last": (lambda z: {"z": z.permute(2, 1, 0)}, lambda z, y: compute_loss(z["z"].permute(2, 1, 0), y), True),
    "mean and sum": (lambda z: (z.square().mean(), z.abs().sum((0, 1))), lambda z, y: z[0] + z[1].max() / len(y), True),
    "flattened": (lambda z: z.transpose(0, 1).flatten(0, 1), lambda z, y: cross_entropy(z, y.T.flatten()), False),
    "batch statistics": (lambda z: z - z.mean(0), compute_loss, False),
    "pairwise": (lambda z: z[:, 0] @ z[:, 1].T, lambda z, y: cross_entropy(z, torch.arange(len(y))), False),
}  # fmt: skip


@pytest.mark.parametrize("backend_class", [ReferenceBackend, StackedBackend])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_loss_matches_single_forward_pass(monkeypatch, backend_class, layout):
    transform_outputs, loss, is_chunked = LAYOUTS[layout]
    backend, (values, _), call_sizes = evaluate_task(monkeypatch, backend_class, transform_outputs, loss)
    assert values["loss"] == pytest.approx(float(loss(transform_outputs(compute_logits(backend)), Y)), rel=1e-5)
    assert max(call_sizes) == (BATCH_SIZE if is_chunked else SAMPLE_COUNT)


def test_partitions_are_weighted_by_size_and_skipped_if_unlabeled(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_POOLED_OUTPUTS", 12 * 34)  # partitions of 33, 34 and 34 samples
    targets = Y.clone()
    targets[33:67] = -100
    backend, (values, is_finite), _ = evaluate_task(monkeypatch, ReferenceBackend, lambda z: z, compute_loss, targets)
    assert is_finite
    assert values["loss"] == pytest.approx(float(compute_loss(compute_logits(backend), targets)), rel=1e-5)


def test_unlabeled_subset_has_null_loss_without_divergence(monkeypatch):
    targets = torch.full_like(Y, -100)
    targets[0] = 0
    _, (values, is_finite), _ = evaluate_task(monkeypatch, StackedBackend, lambda z: z, compute_loss, targets, 4)
    assert (values["loss"], is_finite) == (None, True)
