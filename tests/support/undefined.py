"""A benchmark with loss w^2 / 2 from w=1, and a metric `gated` that is w^2 in (0.01, 0.5) and NaN elsewhere."""

import torch
from torch import nn

from headway_workers.benchmarks import BENCHMARKS
from headway_workers.benchmarks.base import Benchmark, Metric
from headway_workers.configs import DatasetInfo, ModelProfile
from headway_workers.core.splits import TensorSplit
from headway_workers.core.task import Task

UNDEFINED_SPEC = {"benchmark": "gated", "metric": "gated", "epsilon": [0.001, 0.1, 0.3], "precision": "float64"}


def compute_squared_weight(epsilon, updates):
    """Return w^2 after `updates` SGD updates w <- (1 - epsilon) w."""
    return (1 - epsilon) ** (2 * updates)


def _build_model():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.ones_(layer.weight)
    return layer


def _compute_half_square(outputs, targets):
    return outputs.square().mean() / 2


def _compute_gated_metric(outputs, targets):
    square = outputs.square().mean()
    return torch.where((square > 0.01) & (square < 0.5), square, torch.nan)


def _build_task(config, dataset, data_dir):
    samples = TensorSplit(torch.ones(4, 1, dtype=torch.float64), torch.zeros(4))
    return Task(_build_model, _compute_half_square, samples, samples, {"gated": _compute_gated_metric})


def install_undefined_benchmark(monkeypatch):
    benchmark = Benchmark(
        name="gated",
        summary="one weight, with a metric that is undefined at some points",
        metrics=(Metric("loss", "train"), Metric("gated", "train", "gated")),
        defaults={"optimizer": "sgd", "epsilon": 0.1, "updates": 10, "batch_size": 4, "eval_every": 1},
        get_profile=lambda options: ModelProfile(1, 2, 1, 16),
        describe_dataset=lambda options, data_dir: DatasetInfo("original", 4, 4),
        builder=f"{__name__}:_build_task",
    )
    monkeypatch.setitem(BENCHMARKS, benchmark.name, benchmark)
