"""Parameters that are shared, constrained, reparametrized, frozen, sparse or of another dtype."""

import torch
from idiom_tasks import (
    FEATURE_COUNT,
    VOCABULARY_SIZE,
    WIDTH,
    Mlp,
    make_language_task,
    make_padded_token_task,
    make_regression_data,
    make_regression_task,
    make_task,
)
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize, prune

from headway import Task, benchmark


def make_transformed_task(transform, enabled):
    """Return a regression task whose `Mlp` is passed to `transform` after construction, if `enabled`."""

    def build_model():
        model = Mlp()
        if enabled:
            transform(model)
        return model

    return make_regression_task(build_model)


@benchmark
def tied_embedding(enabled: bool = True) -> Task:
    def build_model():
        model = nn.Sequential(
            nn.Embedding(VOCABULARY_SIZE, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, VOCABULARY_SIZE)
        )
        model[0].weight = model[3].weight if enabled else nn.Parameter(model[3].weight.detach().clone())
        return model

    return make_language_task(build_model)


@benchmark
def shared_layer(enabled: bool = True) -> Task:
    """One block registered twice, as in ALBERT. Each forward pass updates the running statistics twice."""

    def build_model():
        block, clone = (nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh()) for _ in range(2))
        clone.load_state_dict(block.state_dict())
        return nn.Sequential(block, block if enabled else clone, nn.Linear(4, 1))

    return make_regression_task(build_model)


@benchmark
def shared_storage(enabled: bool = True) -> Task:
    """Two parameters that share one storage: the decoder's weight is a transposed view of the encoder's."""

    def build_model():
        model = nn.Sequential(nn.Linear(4, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 4), nn.Linear(4, 1))
        transposed_weight = model[0].weight.data.t()
        model[2].weight.data = transposed_weight if enabled else transposed_weight.clone()
        return model

    return make_regression_task(build_model)


class ClampedMlp(Mlp):
    def forward(self, inputs):
        if self.enabled:
            self.head.weight.data.clamp_(-0.3, 0.3)
        return super().forward(inputs)


@benchmark
def clamped_weights(enabled: bool = True) -> Task:
    return make_regression_task(lambda: ClampedMlp(enabled))


class MaxNormMlp(Mlp):
    def forward(self, inputs):
        if self.enabled:
            self.hidden.weight.data = torch.renorm(self.hidden.weight.data, p=2, dim=0, maxnorm=0.5)
        return super().forward(inputs)


@benchmark
def max_norm_constraint(enabled: bool = True) -> Task:
    return make_regression_task(lambda: MaxNormMlp(enabled))


class BoundedScaleMlp(Mlp):
    """Bounds a learned scale as CLIP does. The bound has no effect in the first updates."""

    def __init__(self, enabled):
        super().__init__(enabled)
        self.logit_scale = nn.Parameter(torch.tensor(-1.0))

    def forward(self, inputs):
        if self.enabled:
            with torch.no_grad():
                self.logit_scale.clamp_(max=-0.85)
        return super().forward(inputs) * self.logit_scale.exp()


@benchmark
def late_active_constraint(enabled: bool = True) -> Task:
    return make_regression_task(lambda: BoundedScaleMlp(enabled))


@benchmark
def weight_norm(enabled: bool = True) -> Task:
    return make_transformed_task(lambda model: parametrizations.weight_norm(model.hidden), enabled)


@benchmark
def hook_weight_norm(enabled: bool = True) -> Task:
    return make_transformed_task(lambda model: nn.utils.weight_norm(model.hidden), enabled)


@benchmark
def spectral_norm(enabled: bool = True) -> Task:
    return make_transformed_task(lambda model: parametrizations.spectral_norm(model.hidden), enabled)


@benchmark
def hook_spectral_norm(enabled: bool = True) -> Task:
    return make_transformed_task(lambda model: nn.utils.spectral_norm(model.hidden), enabled)


@benchmark
def orthogonal_parametrization(enabled: bool = True) -> Task:
    return make_transformed_task(
        lambda model: parametrizations.orthogonal(model.hidden, orthogonal_map="cayley"), enabled
    )


@benchmark
def positive_parametrization(enabled: bool = True) -> Task:
    return make_transformed_task(
        lambda model: parametrize.register_parametrization(model.head, "weight", nn.Softplus(4)), enabled
    )


@benchmark
def magnitude_pruning(enabled: bool = True) -> Task:
    return make_transformed_task(lambda model: prune.l1_unstructured(model.hidden, "weight", amount=0.5), enabled)


@benchmark
def frozen_layer(enabled: bool = True) -> Task:
    return make_transformed_task(lambda model: model.hidden.requires_grad_(False), enabled)


@benchmark
def unused_parameter() -> Task:
    """Weight decay must not change the unused layer, which only the exported weights can verify."""
    return make_transformed_task(lambda model: model.add_module("pooler", nn.Linear(WIDTH, WIDTH)), True)


class LoraLinear(nn.Module):
    """As in loralib, `train(False)` merges the adapter into the frozen weight, and `train(True)` subtracts it."""

    def __init__(self, base, should_merge):
        super().__init__()
        self.base, self.should_merge, self.is_merged = base.requires_grad_(False), should_merge, False
        self.lora_a = nn.Parameter(0.5 * torch.randn(2, base.in_features))
        self.lora_b = nn.Parameter(torch.zeros(base.out_features, 2))

    def train(self, mode=True):
        if self.should_merge and self.is_merged == mode:
            self.base.weight.data += (-1 if mode else 1) * (self.lora_b @ self.lora_a).detach()
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, inputs):
        return self.base(inputs) if self.is_merged else self.base(inputs) + inputs @ self.lora_a.T @ self.lora_b.T


@benchmark
def lora_adapter(enabled: bool = True) -> Task:
    return make_transformed_task(lambda model: model.add_module("hidden", LoraLinear(model.hidden, False)), enabled)


@benchmark
def merging_lora_adapter(enabled: bool = True) -> Task:
    return make_transformed_task(lambda model: model.add_module("hidden", LoraLinear(model.hidden, True)), enabled)


@benchmark
def lazy_module() -> Task:
    def build_model():
        model = nn.Sequential(nn.LazyLinear(WIDTH), nn.Tanh(), nn.LazyLinear(1))
        model(torch.zeros(1, FEATURE_COUNT))
        return model

    return make_regression_task(build_model)


class PooledEmbedding(nn.Module):
    def __init__(self, **embedding_options):
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCABULARY_SIZE, 4, **embedding_options), nn.Linear(4, 1)

    def forward(self, tokens):
        return self.head(self.embedding(tokens).mean(1))


@benchmark
def sparse_embedding() -> Task:
    return make_padded_token_task(lambda: PooledEmbedding(sparse=True))


@benchmark
def max_norm_embedding(enabled: bool = True) -> Task:
    return make_padded_token_task(lambda: PooledEmbedding(max_norm=1.0 if enabled else None))


@benchmark
def frequency_scaled_embedding(enabled: bool = True) -> Task:
    return make_padded_token_task(lambda: PooledEmbedding(scale_grad_by_freq=enabled))


@benchmark
def padded_embedding_bag(enabled: bool = True) -> Task:
    return make_padded_token_task(
        lambda: nn.Sequential(nn.EmbeddingBag(VOCABULARY_SIZE, 4, padding_idx=0 if enabled else None), nn.Linear(4, 1))
    )


class SpectralFilterMlp(Mlp):
    """A complex parameter, as in a Fourier neural operator."""

    def __init__(self, enabled):
        super().__init__(enabled)
        self.filter = nn.Parameter(torch.randn(WIDTH // 2 + 1, dtype=torch.cfloat))

    def encode(self, inputs):
        spectrum = torch.fft.rfft(super().encode(inputs))
        return torch.fft.irfft(spectrum * (self.filter if self.enabled else self.filter.real))


@benchmark
def complex_parameter(enabled: bool = True) -> Task:
    return make_regression_task(lambda: SpectralFilterMlp(enabled))


class CenteredMlp(Mlp):
    def encode(self, inputs):
        return super().encode((inputs - 1e8).to(self.hidden.weight.dtype))


def make_offset_task(model, enabled, target_dtype):
    """Return a task whose inputs are offset by 1e8, so that float32 cannot represent their variation."""
    inputs, targets = make_regression_data()
    inputs = inputs.double() + 1e8
    return make_task(model, nn.MSELoss(), inputs if enabled else inputs.float(), targets.to(target_dtype))


@benchmark
def float64_model(enabled: bool = True) -> Task:
    return make_offset_task(lambda: CenteredMlp().double(), enabled, torch.float64)


@benchmark
def float64_inputs(enabled: bool = True) -> Task:
    return make_offset_task(CenteredMlp, enabled, torch.float32)


class ReducedPrecisionMlp(Mlp):
    def __init__(self):
        super().__init__()
        self.hidden.requires_grad_(False).to(torch.bfloat16)

    def encode(self, inputs):
        return super().encode(inputs.to(torch.bfloat16)).float()


@benchmark
def bfloat16_backbone() -> Task:
    """The exported weights of the frozen backbone must stay bfloat16."""
    return make_regression_task(ReducedPrecisionMlp)


class AutocastMlp(Mlp):
    def encode(self, inputs):
        with torch.autocast(inputs.device.type, torch.bfloat16):
            features = functional.linear(inputs, torch.eye(FEATURE_COUNT, device=inputs.device))
        return super().encode(features.float() + self.enabled * 100 * (inputs - features.float()))


@benchmark
def autocast_region(enabled: bool = True) -> Task:
    """The rounding error of the region is scaled by 100, so that ignoring `autocast` changes the result."""
    return make_regression_task(lambda: AutocastMlp(enabled))
