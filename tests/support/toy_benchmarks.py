"""Small benchmarks that use only standard torch modules."""

import torch
from torch import nn

from headway_workers.benchmarks.base import CLASSIFIER_METRICS, Benchmark, Metric
from headway_workers.configs import DatasetInfo, ModelProfile
from headway_workers.core.losses import compute_accuracy
from headway_workers.core.splits import TensorSplit
from headway_workers.core.task import Task
from headway_workers.options import Option


def generate_samples(sample_count, seed):
    inputs = torch.randn(sample_count, 6, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return TensorSplit(inputs, (inputs[:, :3] * inputs[:, 3:].sign()).argmax(1))


def build_network(dropout=0.0):
    return nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(dropout), nn.Linear(16, 3))


def build_toy_task(config, dataset, data_dir):
    if config.options["broken"]:
        raise RuntimeError("this model is broken")
    return Task(
        lambda: build_network(config.options["dropout"]),
        nn.functional.cross_entropy,
        generate_samples(100, 0),
        generate_samples(50, 1),
        {"accuracy": compute_accuracy},
    )


TOY_BENCHMARKS = [
    Benchmark(
        name="toy",
        summary="a plain module with batch normalization and dropout",
        options=(Option("dropout", float, 0.0, "", ge=0, lt=1), Option("broken", bool, False, "")),
        metrics=(Metric("loss", "train"), *CLASSIFIER_METRICS),
        defaults={"optimizer": "nag", "mu_max": 0.9, "epsilon": 0.05, "updates": 30, "batch_size": 16},
        get_profile=lambda options: ModelProfile(200, 400, 40, 56),
        describe_dataset=lambda options, data_dir: DatasetInfo("original", 100, 50),
        builder=f"{__name__}:build_toy_task",
    )
]
