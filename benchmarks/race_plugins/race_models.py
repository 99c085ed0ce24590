"""Small plug-in models for benchmarks/race_accuracy.py. None declares `steady=False`, so each one is raced."""

from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from headway import Task, benchmark

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}
GOALS = {"accuracy": "maximize"}


def build_mlp(widths: list[int], activation: str) -> nn.Module:
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), ACTIVATIONS[activation]())]
    return nn.Sequential(*layers[:-1])


def compute_accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) == labels).float().mean()


def build_task(model, inputs: Tensor, targets: Tensor) -> Task:
    """Return a classification task for integer `targets`, else a regression. The last third of the samples is `val`."""
    train_count, is_regression = 2 * len(inputs) // 3, targets.is_floating_point()
    return Task(
        model=model,
        loss=nn.MSELoss() if is_regression else nn.CrossEntropyLoss(),
        train=(inputs[:train_count], targets[:train_count]),
        val=(inputs[train_count:], targets[train_count:]),
        measures={} if is_regression else {"accuracy": compute_accuracy},
        additive=True,
    )


@benchmark(goals=GOALS)
def spirals(width: int = 16, turns: float = 1.5) -> Task:
    """Two interleaved spirals."""
    radius, labels = torch.rand(1500).sqrt(), torch.randint(2, (1500,))
    angle = 2 * torch.pi * turns * radius + torch.pi * labels
    inputs = 2 * radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1) + 0.1 * torch.randn(1500, 2)
    return build_task(lambda: build_mlp([2, width, width, 2], "relu"), inputs, labels)


@benchmark(goals=GOALS)
def clusters(width: int = 16, depth: int = 1, spread: float = 1.0) -> Task:
    """Five classes of three Gaussian clusters each. `depth=0` is logistic regression."""
    cluster_ids = torch.randint(15, (1500,))
    inputs = (torch.randn(15, 12)[cluster_ids] + spread * torch.randn(1500, 12)) * torch.logspace(-1, 0, 12)
    return build_task(lambda: build_mlp([12, *[width] * depth, 5], "relu"), inputs, cluster_ids % 5)


@benchmark(goals=GOALS)
def parity(width: int = 24, bits: int = 10, order: int = 3) -> Task:
    """The parity of the first `order` of `bits` signs. The loss stays at log 2 for many updates, then falls quickly."""
    inputs = torch.randint(2, (1500, bits)) * 2.0 - 1
    return build_task(lambda: build_mlp([bits, width, 2], "relu"), inputs, (inputs[:, :order].prod(1) > 0).long())


@benchmark
def teacher(
    width: int = 16, depth: int = 1, noise: float = 0.1, activation: Literal["relu", "tanh", "sigmoid"] = "tanh"
) -> Task:
    """Regression on a random tanh network. Deep sigmoid students start on a plateau."""
    inputs = torch.randn(1500, 8)
    targets = (inputs @ torch.randn(8, 6) / 2).tanh() @ torch.randn(6, 2) / 2 + noise * torch.randn(1500, 2)
    return build_task(lambda: build_mlp([8, *[width] * depth, 2], activation), inputs, targets)


@benchmark
def bottleneck(width: int = 16, activation: Literal["relu", "tanh", "sigmoid"] = "sigmoid") -> Task:
    """An autoencoder of a three-dimensional manifold in 16 dimensions."""
    inputs = (torch.randn(1500, 3) @ torch.randn(3, 16) / 2).sin()
    return build_task(lambda: build_mlp([16, width, 4, width, 16], activation), inputs, inputs.clone())


class RecurrentClassifier(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.encoder, self.recurrence, self.head = nn.Linear(4, width), nn.Linear(width, width), nn.Linear(width, 4)

    def forward(self, sequences: Tensor) -> Tensor:
        first_input, *remaining_inputs = self.encoder(sequences).unbind(1)
        state = first_input.tanh()
        for step_input in remaining_inputs:
            state = (step_input + self.recurrence(state)).tanh()
        return self.head(state)


@benchmark(goals=GOALS)
def recall(width: int = 12, length: int = 6) -> Task:
    """Recall the first of `length` symbols."""
    symbols = torch.randint(4, (1500, length))
    return build_task(lambda: RecurrentClassifier(width), torch.eye(4)[symbols], symbols[:, 0])
