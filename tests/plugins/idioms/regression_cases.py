"""Regression tests: idioms whose results once differed from a plain loop, and a control model."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from headway import Task, benchmark


def make_linear_data():
    inputs = torch.randn(96, 4)
    return inputs, inputs @ torch.tensor([[2.0], [-3.0], [1.0], [0.5]])


def split_data(inputs, targets, train_count=64):
    """Return the `train` and `val` arguments of `Task`."""
    return {
        "train": (inputs[:train_count], targets[:train_count]),
        "val": (inputs[train_count:], targets[train_count:]),
    }


class CheckpointedNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(4, 16), nn.Linear(16, 1)
        self.block = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh())

    def forward(self, inputs):
        return self.head(checkpoint(self.block, self.stem(inputs), use_reentrant=False))


@benchmark
def activation_checkpointing() -> Task:
    inputs = torch.randn(96, 4)
    targets = inputs[:, :1] * inputs[:, 1:2]
    return Task(model=CheckpointedNet, loss=nn.MSELoss(), **split_data(inputs, targets))


@benchmark
def closure_penalty() -> Task:
    models = []

    def build_model():
        models.append(nn.Linear(4, 1))
        return models[-1]

    def compute_loss(outputs, targets):
        return nn.functional.mse_loss(outputs, targets) + 2 * models[-1].weight.square().sum()

    inputs, targets = make_linear_data()
    return Task(model=build_model, loss=compute_loss, **split_data(inputs, targets))


@benchmark
def control() -> Task:
    """Batch normalization and dropout: a control for the plain loop itself."""
    inputs, targets = make_linear_data()
    return Task(
        model=lambda: nn.Sequential(
            nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 1)
        ),
        loss=nn.MSELoss(),
        **split_data(inputs, targets),
    )


def build_frozen_backbone_model():
    backbone = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5)).requires_grad_(False).eval()
    return nn.Sequential(backbone, nn.Linear(4, 1))


@benchmark
def frozen_eval_mode() -> Task:
    inputs, targets = make_linear_data()
    inputs = inputs + 1
    return Task(model=build_frozen_backbone_model, loss=nn.MSELoss(), **split_data(inputs, targets))


def build_masked_gradient_model():
    layer = nn.Linear(4, 1)
    mask = torch.tensor([[0.0, 0.0, 1.0, 1.0]])
    layer.weight.register_hook(lambda gradient: gradient * mask)  # freezes columns 0 and 1
    return layer


@benchmark
def gradient_hook() -> Task:
    inputs, targets = make_linear_data()
    return Task(model=build_masked_gradient_model, loss=nn.MSELoss(), **split_data(inputs, targets))


@benchmark
def ignored_first_batch() -> Task:
    inputs = torch.randn(1500, 4)
    targets = (inputs[:, 0] > 0).long()
    targets[:1000][torch.rand(1000) > 0.1] = -100  # 10% of the training samples have a label
    return Task(model=lambda: nn.Linear(4, 2), loss=nn.CrossEntropyLoss(), **split_data(inputs, targets, 1000))


@benchmark(goals={"mae": "minimize"})
def measure_broadcast() -> Task:
    inputs, targets = make_linear_data()
    targets = targets[:, 0]
    return Task(
        model=lambda: nn.Linear(4, 1),
        loss=lambda outputs, targets: nn.functional.mse_loss(outputs[:, 0], targets),
        measures={"mae": nn.L1Loss()},  # outputs [N, 1] against targets [N]: torch warns
        **split_data(inputs, targets),
    )


def compute_precision(logits, labels):
    is_predicted_positive = logits > 0
    return (
        is_predicted_positive & (labels > 0)
    ).sum() / is_predicted_positive.sum()  # 0 / 0 until the first positive prediction


def build_negative_bias_model():
    layer = nn.Linear(2, 1)
    nn.init.constant_(layer.bias, -3.0)
    return layer


@benchmark(goals={"precision": "maximize"})
def nan_measure() -> Task:
    inputs = torch.randn(96, 2)
    targets = (inputs[:, :1] > 0.5).float()
    return Task(
        model=build_negative_bias_model,
        loss=nn.BCEWithLogitsLoss(),
        measures={"precision": compute_precision},
        **split_data(inputs, targets),
    )


class LinearProbe(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone, self.head = nn.Linear(4, 4), nn.Linear(4, 1)

    def forward(self, inputs):
        with torch.no_grad():
            features = self.backbone(inputs)
        return self.head(features)


@benchmark
def no_grad_backbone() -> Task:
    inputs, targets = make_linear_data()
    return Task(model=LinearProbe, loss=nn.MSELoss(), **split_data(inputs, targets))


class BagOfTokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 4, padding_idx=0)
        self.head = nn.Linear(4, 1)

    def forward(self, tokens):
        return self.head(self.embedding(tokens).mean(1))


@benchmark
def padding_index() -> Task:
    inputs = torch.randint(1, 10, (96, 6)) * (torch.arange(6) < torch.randint(1, 7, (96, 1)))
    targets = (inputs == 0).float().sum(1, keepdim=True)
    return Task(model=BagOfTokens, loss=nn.MSELoss(), **split_data(inputs, targets))


@benchmark(goals={"auc": "maximize"})
def rare_class_auc() -> Task:
    from sklearn.metrics import roc_auc_score  # slow to import, and only this benchmark requires it

    inputs = torch.randn(4000, 2)
    targets = (inputs[:, :1] > 2.7).float()  # about 0.4% positives
    return Task(
        model=lambda: nn.Linear(2, 1),
        loss=nn.BCEWithLogitsLoss(),
        measures={"auc": lambda logits, labels: roc_auc_score(labels[:, 0], logits[:, 0])},
        **split_data(inputs, targets, 2000),
    )


class AnnealedNet(nn.Module):
    """Halves the output after 50 training steps, counted in a Python attribute."""

    def __init__(self):
        super().__init__()
        self.dropout, self.linear, self.step_count = nn.Dropout(1e-9), nn.Linear(4, 1), 0

    def forward(self, inputs):
        self.step_count += self.training
        return self.linear(self.dropout(inputs)) * (0.5 if self.step_count > 50 else 1.0)


@benchmark
def step_counter() -> Task:
    inputs, targets = make_linear_data()
    return Task(model=AnnealedNet, loss=nn.MSELoss(), **split_data(inputs, targets))


class TimeMajorTagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5, 5)

    def forward(self, tokens):
        return self.embedding(tokens.t())  # [time, batch, class], as with batch_first=False


def compute_time_major_loss(logits, labels):
    return nn.functional.cross_entropy(logits.reshape(-1, 5), labels.t().reshape(-1))


@benchmark
def time_major_output() -> Task:
    inputs = torch.randint(5, (576, 4))
    return Task(model=TimeMajorTagger, loss=compute_time_major_loss, **split_data(inputs, inputs))
