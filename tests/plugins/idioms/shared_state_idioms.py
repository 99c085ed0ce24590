"""Objects that outlive one call of `model()`, generated code, and state on parameters, datasets and measures."""

import functools

import torch
from idiom_tasks import FEATURE_COUNT, WIDTH, Mlp, make_padded_token_task, make_regression_data, make_regression_task
from torch import nn
from torch.utils.data import Dataset

from headway import Task, benchmark

PRETRAINED_ROW_COUNT = 17 * 2**20 // WIDTH  # over 64 MiB in float32


@functools.cache
def load_backbone():
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return nn.Sequential(nn.Linear(FEATURE_COUNT, WIDTH), nn.BatchNorm1d(WIDTH), nn.Tanh())


@benchmark
def cached_backbone() -> Task:
    return make_regression_task(lambda: nn.Sequential(load_backbone(), nn.Linear(WIDTH, 1)))


class BagOfVectors(nn.Module):
    def __init__(self, vectors):
        super().__init__()
        self.embedding, self.head = nn.Embedding.from_pretrained(vectors, freeze=False), nn.Linear(WIDTH, 1)

    def forward(self, tokens):
        return self.head(self.embedding(tokens).mean(1))


@benchmark
def large_pretrained_tensor() -> Task:
    vectors = torch.randn(64, WIDTH).repeat(PRETRAINED_ROW_COUNT // 64, 1)
    return make_padded_token_task(lambda: BagOfVectors(vectors))


@benchmark
def large_pretrained_array() -> Task:
    vectors = torch.randn(64, WIDTH).repeat(PRETRAINED_ROW_COUNT // 64, 1).numpy()
    return make_padded_token_task(lambda: BagOfVectors(torch.from_numpy(vectors)))


@benchmark
def traced_module() -> Task:
    return make_regression_task(lambda: torch.fx.symbolic_trace(Mlp()))


class AnnealedMlp(Mlp):
    def encode(self, inputs):
        weight = self.hidden.weight
        weight.step_count = getattr(weight, "step_count", 0) + self.training
        return super().encode(inputs) * (0.5 if self.enabled and weight.step_count > 20 else 1.0)


@benchmark
def parameter_attribute_counter(enabled: bool = True) -> Task:
    return make_regression_task(lambda: AnnealedMlp(enabled))


class CurriculumDataset(Dataset):
    def __init__(self, inputs, targets):
        self.inputs, self.targets, self.read_count = inputs, targets, 0

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        self.read_count += 1
        return self.inputs[index] * min(1.0, self.read_count / 1000), self.targets[index]


@benchmark
def dataset_with_read_counter() -> Task:
    return make_regression_task(Mlp, train=CurriculumDataset(*make_regression_data(70)))


class RunningError:
    def __init__(self):
        self.error_sum, self.sample_count = 0.0, 0

    def __call__(self, outputs, targets):
        self.error_sum += float((outputs - targets).abs().sum())
        self.sample_count += len(targets)
        return self.error_sum / self.sample_count


@benchmark(goals={"mae": "minimize"})
def accumulating_measure() -> Task:
    return make_regression_task(Mlp, measures={"mae": RunningError()})
