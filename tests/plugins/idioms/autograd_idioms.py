"""Custom gradients, module and tensor hooks, and data-dependent control flow."""

import torch
from idiom_tasks import (
    FEATURE_COUNT,
    VALIDATION_ROW_COUNT,
    WIDTH,
    Mlp,
    make_regression_data,
    make_regression_task,
    make_task,
)
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from headway import Task, benchmark


class ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, inputs, scale):
        ctx.scale = scale
        return inputs.view_as(inputs)

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.scale * gradient, None


class ClipGradient(torch.autograd.Function):
    """Supports `torch.func`, unlike `ReverseGradient`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(inputs):
        return inputs.clone()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.01, 0.01)


def make_encoder_task(transform, enabled):
    """Return a regression task that applies `transform(model, features)` to the hidden features, if `enabled`."""

    class TransformedMlp(Mlp):
        def encode(self, inputs):
            features = super().encode(inputs)
            return transform(self, features) if self.enabled else features

    return make_regression_task(lambda: TransformedMlp(enabled))


def make_hooked_task(register_hook, enabled):
    """Return a regression task that calls `register_hook(model)` on each new model, if `enabled`."""

    def build_model():
        model = Mlp()
        if enabled:
            register_hook(model)
        return model

    return make_regression_task(build_model)


@benchmark
def gradient_reversal(enabled: bool = True) -> Task:
    return make_encoder_task(lambda model, features: ReverseGradient.apply(features, 0.1), enabled)


@benchmark
def vmappable_function(enabled: bool = True) -> Task:
    return make_encoder_task(lambda model, features: ClipGradient.apply(features), enabled)


@benchmark
def straight_through_estimator(enabled: bool = True) -> Task:
    return make_encoder_task(lambda model, features: features + ((3 * features).tanh() - features).detach(), enabled)


@benchmark
def detached_features(enabled: bool = True) -> Task:
    return make_encoder_task(lambda model, features: features.detach(), enabled)


@benchmark
def activation_gradient_hook(enabled: bool = True) -> Task:
    def scale_gradient(model, features):
        if features.requires_grad:
            features.register_hook(lambda gradient: 0.1 * gradient)
        return features

    return make_encoder_task(scale_gradient, enabled)


@benchmark
def forward_hook(enabled: bool = True) -> Task:
    return make_hooked_task(
        lambda model: model.hidden.register_forward_hook(lambda module, inputs, outputs: 2 * outputs), enabled
    )


@benchmark
def root_forward_pre_hook(enabled: bool = True) -> Task:
    return make_hooked_task(
        lambda model: model.register_forward_pre_hook(lambda module, inputs: (inputs[0].tanh(),)), enabled
    )


@benchmark
def full_backward_hook(enabled: bool = True) -> Task:
    def scale_input_gradient(module, input_gradients, output_gradients):
        return (0.1 * input_gradients[0],)

    return make_hooked_task(lambda model: model.head.register_full_backward_hook(scale_input_gradient), enabled)


@benchmark
def full_backward_pre_hook(enabled: bool = True) -> Task:
    def clip_output_gradient(module, output_gradients):
        return (output_gradients[0].clamp(-0.05, 0.05),)

    return make_hooked_task(lambda model: model.head.register_full_backward_pre_hook(clip_output_gradient), enabled)


@benchmark
def post_accumulate_hook(enabled: bool = True) -> Task:
    def centralize_gradient(parameter):
        parameter.grad.sub_(parameter.grad.mean(1, keepdim=True))

    return make_hooked_task(
        lambda model: model.hidden.weight.register_post_accumulate_grad_hook(centralize_gradient), enabled
    )


@benchmark
def gradient_noise_hook(enabled: bool = True) -> Task:
    return make_hooked_task(
        lambda model: model.head.weight.register_hook(lambda gradient: gradient + torch.randn_like(gradient)), enabled
    )


class FeatureHookMlp(Mlp):
    """Reads an intermediate activation that a hook stores in a dictionary."""

    def __init__(self, enabled):
        super().__init__(enabled)
        self.activations = {}
        self.hidden.register_forward_hook(lambda module, inputs, outputs: self.activations.update(hidden=outputs))

    def forward(self, inputs):
        outputs = super().forward(inputs)
        return outputs + self.enabled * self.activations["hidden"].mean(1, keepdim=True)


@benchmark
def feature_extraction_hook(enabled: bool = True) -> Task:
    return make_regression_task(lambda: FeatureHookMlp(enabled))


class ReentrantCheckpointMlp(Mlp):
    """The recomputation must repeat the dropout mask, and updates the running statistics a second time."""

    def __init__(self, enabled):
        super().__init__(enabled)
        self.block = nn.Sequential(
            nn.Linear(WIDTH, WIDTH, bias=False), nn.BatchNorm1d(WIDTH, momentum=0.02), nn.Dropout(0.2)
        )

    def encode(self, inputs):
        features = super().encode(inputs)
        if self.enabled and self.training:
            return checkpoint(self.block, features, use_reentrant=True)
        return self.block(features)


@benchmark
def reentrant_checkpointing(enabled: bool = True) -> Task:
    return make_regression_task(lambda: ReentrantCheckpointMlp(enabled))


class InputGradientMlp(Mlp):
    """Differentiates with respect to its inputs, as a physics-informed network or a gradient penalty does."""

    def forward(self, inputs):
        with torch.enable_grad():
            inputs = inputs.detach().requires_grad_()
            outputs = super().forward(inputs)
            (gradient,) = torch.autograd.grad(
                outputs.sum(), inputs, retain_graph=True, create_graph=self.training and self.enabled
            )
        return outputs + gradient[:, :1]


@benchmark
def double_backward(enabled: bool = True) -> Task:
    return make_regression_task(lambda: InputGradientMlp(enabled))


class FixedPointMlp(Mlp):
    """Iterates without gradients, then takes one differentiable step, as a deep equilibrium model does."""

    def encode(self, inputs):
        state = inputs.new_zeros(len(inputs), WIDTH)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.enabled):
            for _ in range(3):
                state = (self.hidden(inputs) + 0.5 * state).tanh()
        return (self.hidden(inputs) + 0.5 * state).tanh()


@benchmark
def no_grad_iterations(enabled: bool = True) -> Task:
    return make_regression_task(lambda: FixedPointMlp(enabled))


class MixtureOfExperts(nn.Module):
    """Top-1 routing by a feature. An expert that receives no row has no gradient in that update."""

    def __init__(self, should_skip_unused):
        super().__init__()
        self.should_skip_unused = should_skip_unused
        self.gate = nn.Linear(FEATURE_COUNT, 3)
        self.experts = nn.ModuleList(nn.Linear(FEATURE_COUNT, 1) for _ in range(3))

    def forward(self, inputs):
        expert_indices = (inputs[:, 0] > 0).long() + (inputs[:, 0] > 1.6).long()
        weights, outputs = self.gate(inputs).softmax(1), inputs.new_zeros(len(inputs), 1)
        for index, expert in enumerate(self.experts):
            (row_indices,) = torch.where(expert_indices == index)
            if len(row_indices) or not self.should_skip_unused:
                outputs.index_add_(0, row_indices, 3 * weights[row_indices, index, None] * expert(inputs[row_indices]))
        return outputs


@benchmark
def mixture_of_experts(enabled: bool = True) -> Task:
    return make_regression_task(lambda: MixtureOfExperts(enabled))


def make_outlier_task(model):
    """Return a task of 640 training rows with one outlier, which 40 batches of 16 contain exactly once."""
    inputs, targets = make_regression_data(640 + VALIDATION_ROW_COUNT)
    inputs[411, 3], targets[411] = 50.0, 30.0
    return make_task(model, nn.MSELoss(), inputs, targets)


class OutlierBranchMlp(Mlp):
    def forward(self, inputs):
        outputs = super().forward(inputs)
        if self.enabled and inputs.abs().max() > 20:
            return outputs + 30 * (inputs[:, 3:] > 20)
        return outputs


@benchmark
def rare_input_branch(enabled: bool = True) -> Task:
    return make_outlier_task(lambda: OutlierBranchMlp(enabled))


@benchmark
def rarely_active_hook(enabled: bool = True) -> Task:
    """The gradient hook is the identity except in the batch with the outlier."""

    def build_model():
        model = nn.Linear(FEATURE_COUNT, 1)
        if enabled:
            model.weight.register_hook(lambda gradient: gradient.clamp(-8, 8))
        return model

    return make_outlier_task(build_model)


class InPlaceInputMlp(Mlp):
    """Modifies its input in place, which must change neither the stored data nor the batch of another run."""

    def forward(self, inputs):
        return super().forward(functional.leaky_relu(inputs.mul_(1.5), 0.5, inplace=True))


@benchmark
def in_place_input() -> Task:
    return make_regression_task(InPlaceInputMlp)
