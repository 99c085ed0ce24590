"""Control models: pure functions of their parameters and buffers, which the stacked backend supports."""

import torch
from idiom_tasks import (
    CLASS_COUNT,
    FEATURE_COUNT,
    SEQUENCE_LENGTH,
    VALIDATION_ROW_COUNT,
    VOCABULARY_SIZE,
    WIDTH,
    Mlp,
    make_classification_task,
    make_image_task,
    make_language_task,
    make_regression_data,
    make_regression_task,
    make_sequence_task,
    make_task,
)
from torch import nn
from torch.nn import functional

from headway import Task, benchmark


@benchmark
def linear_regression() -> Task:
    return make_regression_task(lambda: nn.Linear(FEATURE_COUNT, 1))


@benchmark
def clipped_mlp() -> Task:
    """`test_idioms.SWEEP_SETTINGS` sets `clip_norm` for this benchmark."""
    return make_regression_task(Mlp)


@benchmark(goals={"accuracy": "maximize"})
def dropout_classifier() -> Task:
    return make_classification_task(
        lambda: nn.Sequential(
            nn.Linear(FEATURE_COUNT, WIDTH), nn.GELU(), nn.Dropout(0.2), nn.Linear(WIDTH, CLASS_COUNT)
        ),
        measures={"accuracy": lambda logits, labels: (logits.argmax(1) == labels).float().mean()},
    )


@benchmark
def weighted_smoothed_cross_entropy() -> Task:
    loss = nn.CrossEntropyLoss(weight=torch.tensor([0.2, 1.0, 3.0]), label_smoothing=0.1)
    return make_classification_task(lambda: nn.Linear(FEATURE_COUNT, CLASS_COUNT), loss)


@benchmark
def autoencoder() -> Task:
    inputs, _ = make_regression_data()
    return Task(
        model=lambda: nn.Sequential(nn.Linear(FEATURE_COUNT, 3), nn.Sigmoid(), nn.Linear(3, FEATURE_COUNT)),
        loss=nn.MSELoss(),
        train=inputs[:70],
        val=inputs[70:],
    )


@benchmark
def batch_norm_convnet() -> Task:
    return make_image_task(
        lambda: nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1, bias=False),
            nn.BatchNorm2d(4),
            nn.SiLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(4, CLASS_COUNT),
        )
    )


@benchmark
def depthwise_group_norm_convnet() -> Task:
    return make_image_task(
        lambda: nn.Sequential(
            nn.Conv2d(3, 6, 3, padding=1, groups=3, padding_mode="reflect"),
            nn.GroupNorm(2, 6),
            nn.Mish(),
            nn.AvgPool2d(3),
            nn.Flatten(),
            nn.Linear(24, CLASS_COUNT),
        )
    )


class LayerScaleMlp(Mlp):
    def __init__(self):
        super().__init__()
        self.norm, self.gate = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.layer_scale = nn.Parameter(torch.full((WIDTH,), 0.1))
        self.log_temperature = nn.Parameter(torch.tensor(0.0))

    def encode(self, inputs):
        features = super().encode(inputs)
        features = features + self.layer_scale * functional.glu(self.gate(self.norm(features)))
        return features * self.log_temperature.exp()


@benchmark
def gated_residual_mlp() -> Task:
    return make_regression_task(LayerScaleMlp)


class CausalAttentionModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY_SIZE, WIDTH)
        self.position = nn.Parameter(0.1 * torch.randn(1, SEQUENCE_LENGTH, WIDTH))
        self.norm, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY_SIZE)

    def forward(self, tokens):
        features = self.embedding(tokens) + self.position
        query, key, value = self.qkv(self.norm(features)).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        attention_outputs = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.head(features + attention_outputs.transpose(1, 2).flatten(2))


@benchmark
def causal_attention() -> Task:
    return make_language_task(CausalAttentionModel)


class UnrolledRnn(Mlp):
    def __init__(self):
        super().__init__()
        self.recurrent = nn.Linear(WIDTH, WIDTH, bias=False)

    def encode(self, inputs):
        state = inputs.new_zeros(len(inputs), WIDTH)
        for step_inputs in inputs.unbind(1):
            state = (self.hidden(step_inputs) + self.recurrent(state)).tanh()
        return state


@benchmark
def unrolled_rnn() -> Task:
    return make_sequence_task(UnrolledRnn)


@benchmark
def temporal_convolution() -> Task:
    return make_sequence_task(
        lambda: nn.Sequential(
            nn.Conv1d(SEQUENCE_LENGTH, 4, 2, dilation=2),
            nn.ELU(),
            nn.ConvTranspose1d(4, 2, 2),
            nn.Flatten(),
            nn.Linear(6, 1),
        )
    )


class FourierFeatureModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("frequencies", 0.5 * torch.randn(FEATURE_COUNT, WIDTH))
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, inputs):
        return self.head((inputs @ self.frequencies).sin())


@benchmark
def random_constant_buffer() -> Task:
    return make_regression_task(FourierFeatureModel)


@benchmark
def numpy_arrays() -> Task:
    inputs, targets = make_regression_data()
    return make_task(Mlp, nn.HuberLoss(), inputs.numpy(), targets.numpy())


@benchmark
def tensor_dataset() -> Task:
    dataset = torch.utils.data.TensorDataset(*make_regression_data())
    train, val = torch.utils.data.random_split(dataset, [70, VALIDATION_ROW_COUNT])
    return Task(model=Mlp, loss=nn.MSELoss(), train=train, val=val)


@benchmark
def byte_inputs() -> Task:
    inputs, targets = make_regression_data()
    stored_inputs = (inputs * 32 + 128).clamp(0, 255).to(torch.uint8)
    return make_task(Mlp, nn.MSELoss(), stored_inputs, targets, prepare=lambda batch: (batch - 128) / 32)
