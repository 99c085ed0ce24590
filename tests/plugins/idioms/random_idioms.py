"""Random sampling in the model, the loss, a Dataset and `prepare`, from global and private generators."""

import random

import numpy as np
import torch
from idiom_tasks import FEATURE_COUNT, WIDTH, Mlp, make_regression_data, make_regression_task, make_task
from torch import nn
from torch.nn import functional

from headway import Task, benchmark


class ResidualMlp(Mlp):
    """Multiplies each residual branch by `sample_scale(features)` in training. None skips the branch."""

    def __init__(self, sample_scale, enabled):
        super().__init__(enabled)
        self.sample_scale = sample_scale
        self.blocks = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))

    def encode(self, inputs):
        features = super().encode(inputs)
        for block in self.blocks:
            scale = self.sample_scale(features) if self.training and self.enabled else 1.0
            if scale is not None:
                features = features + scale * block(features).tanh()
        return features


def make_residual_task(make_sampler, enabled):
    return make_regression_task(lambda: ResidualMlp(make_sampler(), enabled))


@benchmark
def stochastic_depth(enabled: bool = True) -> Task:
    def sample_scale(features):
        return features.new_empty(len(features), 1).bernoulli_(0.7).div_(0.7)

    return make_residual_task(lambda: sample_scale, enabled)


@benchmark
def torch_layer_drop(enabled: bool = True) -> Task:
    return make_residual_task(lambda: lambda features: None if torch.rand([]) < 0.3 else 1.0, enabled)


@benchmark
def python_layer_drop(enabled: bool = True) -> Task:
    return make_residual_task(lambda: lambda features: None if random.random() < 0.3 else 1.0, enabled)


@benchmark
def rare_numpy_layer_drop(enabled: bool = True) -> Task:
    """Each layer is dropped with probability 0.04, so most updates drop none."""
    return make_residual_task(lambda: lambda features: None if np.random.uniform() < 0.04 else 1.0, enabled)


@benchmark
def private_torch_generator(enabled: bool = True) -> Task:
    def make_sampler():
        generator = torch.Generator().manual_seed(5)
        return lambda features: 2 * torch.rand(len(features), 1, generator=generator)

    return make_residual_task(make_sampler, enabled)


class PrivateGeneratorMlp(Mlp):
    def __init__(self, generator, enabled):
        super().__init__(enabled)
        self.generator = generator

    def encode(self, inputs):
        return super().encode(inputs) * (self.generator.uniform(0.5, 1.5) if self.training and self.enabled else 1.0)


@benchmark
def private_numpy_generator(enabled: bool = True) -> Task:
    return make_regression_task(lambda: PrivateGeneratorMlp(np.random.default_rng(5), enabled))


@benchmark
def private_python_generator(enabled: bool = True) -> Task:
    return make_regression_task(lambda: PrivateGeneratorMlp(random.Random(5), enabled))


@benchmark
def numpy_initialization() -> Task:
    def build_model():
        model = Mlp()
        model.hidden.weight.data = torch.from_numpy(np.random.normal(0, 0.5, (WIDTH, FEATURE_COUNT))).float()
        model.scale = random.uniform(0.5, 1.5)  # a Python attribute that is constant but differs between seeds
        model.hidden.register_forward_hook(lambda module, inputs, outputs: model.scale * outputs)
        return model

    return make_regression_task(build_model)


class PermutedMlp(Mlp):
    """Stores a random permutation in a plain attribute, which differs between seeds."""

    def __init__(self, enabled):
        super().__init__(enabled)
        self.permutation = torch.randperm(WIDTH) if enabled else torch.arange(WIDTH)

    def encode(self, inputs):
        return super().encode(inputs)[:, self.permutation]


@benchmark
def random_constant_attribute(enabled: bool = True) -> Task:
    return make_regression_task(lambda: PermutedMlp(enabled))


class VariationalAutoencoder(nn.Module):
    """Samples the latent code in both training and evaluation."""

    def __init__(self, enabled):
        super().__init__()
        self.enabled = enabled
        self.encoder, self.decoder = nn.Linear(FEATURE_COUNT, 4), nn.Linear(2, FEATURE_COUNT)

    def forward(self, inputs):
        mean, log_variance = self.encoder(inputs).chunk(2, 1)
        noise = (0.5 * log_variance).exp() * torch.randn(mean.shape)
        return self.decoder(mean + noise if self.enabled else mean), mean, log_variance


@benchmark
def vae_sampling(enabled: bool = True) -> Task:
    def compute_loss(outputs, targets):
        reconstruction, mean, log_variance = outputs
        kl_divergence = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).mean()
        return functional.mse_loss(reconstruction, targets) + 0.2 * kl_divergence

    inputs, _ = make_regression_data()
    return make_task(lambda: VariationalAutoencoder(enabled), compute_loss, inputs, inputs)


class MonteCarloDropoutMlp(Mlp):
    def encode(self, inputs):
        return functional.dropout(super().encode(inputs), 0.3, training=self.training or self.enabled)


@benchmark
def monte_carlo_dropout(enabled: bool = True) -> Task:
    return make_regression_task(lambda: MonteCarloDropoutMlp(enabled))


class GumbelMlp(Mlp):
    def encode(self, inputs):
        logits = self.hidden(inputs)
        return 3 * (functional.gumbel_softmax(logits) if self.training and self.enabled else logits.softmax(1))


@benchmark
def gumbel_softmax(enabled: bool = True) -> Task:
    return make_regression_task(lambda: GumbelMlp(enabled))


class MixupMlp(Mlp):
    def forward(self, inputs):
        mixing_ratio, permutation = 1.0, torch.arange(len(inputs))
        if self.training and self.enabled:
            mixing_ratio, permutation = float(np.random.beta(1, 1)), torch.randperm(len(inputs))
        return (
            super().forward(mixing_ratio * inputs + (1 - mixing_ratio) * inputs[permutation]),
            mixing_ratio,
            permutation,
        )


@benchmark
def mixup(enabled: bool = True) -> Task:
    def compute_loss(outputs, targets):
        predictions, mixing_ratio, permutation = outputs
        return functional.mse_loss(predictions, mixing_ratio * targets + (1 - mixing_ratio) * targets[permutation])

    return make_regression_task(lambda: MixupMlp(enabled), compute_loss)


@benchmark
def random_loss(enabled: bool = True) -> Task:
    def compute_loss(outputs, targets):
        return functional.mse_loss(outputs, targets + enabled * 0.3 * torch.randn(targets.shape))

    return make_regression_task(Mlp, compute_loss)


class AugmentedDataset(torch.utils.data.Dataset):
    def __init__(self, inputs, targets, transform):
        self.inputs, self.targets, self.transform = inputs, targets, transform

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        return self.transform(self.inputs[index]), self.targets[index]


def make_augmented_task(transform, enabled):
    inputs, targets = make_regression_data()
    train = AugmentedDataset(inputs[:70], targets[:70], transform if enabled else torch.clone)
    return make_task(Mlp, nn.MSELoss(), inputs, targets, train=train)


@benchmark
def random_dataset_transform(enabled: bool = True) -> Task:
    return make_augmented_task(
        lambda row: random.uniform(0.5, 1.5) * row + 0.3 * torch.randn(4) + np.random.normal(0, 0.2), enabled
    )


@benchmark
def rare_dataset_transform(enabled: bool = True) -> Task:
    """The transform applies with probability 0.004, so two reads of an item are almost always equal."""
    return make_augmented_task(lambda row: -3 * row if random.random() < 0.004 else row, enabled)


@benchmark
def random_prepare(enabled: bool = True) -> Task:
    return make_regression_task(
        lambda: nn.Sequential(nn.Linear(FEATURE_COUNT, WIDTH), nn.Tanh(), nn.Dropout(0.1), nn.Linear(WIDTH, 1)),
        prepare=lambda batch: batch + enabled * 0.3 * torch.randn_like(batch),
    )
