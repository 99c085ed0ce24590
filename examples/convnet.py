"""headway run examples/convnet.yaml --plugin examples/convnet.py"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset, random_split

from headway import Task, benchmark


class ConvNet(nn.Module):
    def __init__(self, channels, dropout):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Conv2d(channels, 2 * channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(2 * channels),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(dropout), nn.Linear(2 * channels * 16, 10))

    def forward(self, images):
        return self.head(self.features(images))


def compute_accuracy(logits, labels):
    return (logits.argmax(1) == labels).float().mean()


@benchmark(goals={"accuracy": "maximize"}, defaults={"batch_size": 32}, sources=[], data_version="1")
def digits(channels: int = 8, dropout: float = 0.1) -> Task:
    """A convolutional net with batch normalization, on scikit-learn's copy of the UCI handwritten digits."""
    images, labels = load_digits(return_X_y=True)
    dataset = TensorDataset(torch.tensor(images / 16, dtype=torch.float32).view(-1, 1, 8, 8), torch.tensor(labels))
    train, val = random_split(dataset, [0.8, 0.2])
    return Task(
        model=lambda: ConvNet(channels, dropout),
        loss=nn.CrossEntropyLoss(),
        train=train,
        val=val,
        measures={"accuracy": compute_accuracy},
    )
