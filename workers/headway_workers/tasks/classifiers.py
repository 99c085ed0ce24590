"""Logistic regression and ReLU networks on MNIST."""

from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from headway_workers.configs import DatasetInfo
from headway_workers.core.losses import CrossEntropy, compute_accuracy
from headway_workers.core.splits import TensorSplit
from headway_workers.core.task import Task
from headway_workers.datasets import mnist
from headway_workers.options import ComponentConfig
from headway_workers.tasks.dense import build_dense_network, scale_pixels
from headway_workers.tasks.logistic_optimum import find_logistic_optimum


def build_labeled_split(inputs: NDArray[Any], labels: NDArray[Any]) -> TensorSplit:
    return TensorSplit(torch.from_numpy(inputs), torch.from_numpy(labels).long())


def build_mnist_task(config: ComponentConfig, dataset: DatasetInfo, data_dir: Path) -> Task:
    """Build a ReLU network, or logistic regression if the benchmark has no `layers` option."""
    hidden_widths, arrays = config.options.get("layers", []), mnist.read_arrays(data_dir)
    return Task(
        model=lambda: build_dense_network([784, *hidden_widths, 10], nn.ReLU),
        loss=CrossEntropy(),
        train=build_labeled_split(*arrays[:2]),
        test=build_labeled_split(*arrays[2:]),
        measures={"accuracy": compute_accuracy},
        prepare=scale_pixels,
        additive=True,
        optimum=None if hidden_widths else find_logistic_optimum,
    )
