"""The quadratic task. A training sample is one draw of the gradient noise; the single test sample is noise-free."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from headway_workers.configs import DatasetInfo
from headway_workers.core.task import Draws, Task
from headway_workers.options import ComponentConfig


class QuadraticModel(nn.Module):
    """Outputs theta for every sample. Theta is a 1 x n matrix so that `weight_decay` and `init_scale` apply."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.theta = nn.Parameter(torch.ones(1, dimension))

    def forward(self, noise: Tensor) -> Tensor:
        return self.theta.expand(len(noise), -1)


@dataclass(frozen=True)
class NoiseGenerator:
    """Generates [sample, 2, n] targets: the eigenvalues, included so that they move to the device, and the noise."""

    eigenvalues: list[float]
    std: float

    def draw(self, rng: np.random.Generator, sample_count: int) -> Draws:
        targets = np.empty((sample_count, 2, len(self.eigenvalues)))
        targets[:, 0] = self.eigenvalues
        targets[:, 1] = self.std * rng.standard_normal(targets[:, 1].shape)
        return (targets,)

    def batch(self, *draws: Tensor) -> tuple[Tensor, Tensor]:
        return draws[0], draws[0]


def _compute_loss(theta: Tensor, targets: Tensor) -> Tensor:
    eigenvalues, noise = targets.unbind(1)
    return ((eigenvalues * theta / 2 + noise) * theta).sum() / len(theta)


def build_quadratic_task(config: ComponentConfig, dataset: DatasetInfo, data_dir: Path) -> Task:
    eigenvalues = config.options["eigenvalues"]
    train = NoiseGenerator(eigenvalues, config.options["noise"])
    test = torch.tensor([[eigenvalues, [0.0] * len(eigenvalues)]], dtype=torch.float64)
    return Task(lambda: QuadraticModel(len(eigenvalues)), _compute_loss, train, test, additive=True)
