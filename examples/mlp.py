"""headway check examples/mlp.py;  headway run examples/mlp.yaml --plugin examples/mlp.py"""

import torch
from torch import nn

from headway import Task, benchmark


@benchmark
def spirals(width: int = 32) -> Task:
    """Two interleaved spirals, classified by a small MLP."""
    angles, labels = 3 * torch.pi * torch.rand(3000).sqrt(), torch.randint(2, (3000,))
    points = angles[:, None] / 5 * torch.stack([angles.cos(), angles.sin()], 1) * (2 * labels[:, None] - 1)
    points += 0.1 * torch.randn(3000, 2)
    return Task(
        model=lambda: nn.Sequential(
            nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2)
        ),
        loss=nn.CrossEntropyLoss(),
        train=(points[:2000], labels[:2000]),
        val=(points[2000:], labels[2000:]),
    )
