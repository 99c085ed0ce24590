"""Layers from [row, WIDTH] to [row, WIDTH], which the property test composes into models."""

import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

WIDTH = 8


class Wrapper(nn.Module):
    """Computes `function(self, inputs)`, which may call `self.inner`."""

    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function, self.step_count = inner, function, 0

    def forward(self, inputs):
        return self.function(self, inputs)


class RunningCenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.center = torch.zeros(WIDTH)

    def forward(self, inputs):
        if self.training:
            self.center = self.center.lerp(inputs.detach().mean(0), 0.2)
        return inputs - self.center


def build_dense_layer(transform=lambda linear: linear):
    return nn.Sequential(transform(nn.Linear(WIDTH, WIDTH)), nn.Tanh())


def apply_without_gradient(wrapper, inputs):
    with torch.no_grad():
        outputs = wrapper.inner(inputs)
    return inputs + outputs


def apply_layer_drop(wrapper, inputs):
    return inputs if wrapper.training and torch.rand([]) < 0.2 else wrapper.inner(inputs)


def apply_after_warmup(wrapper, inputs):
    wrapper.step_count += wrapper.training
    return wrapper.inner(inputs) if wrapper.step_count > 12 else inputs


def scale_parameter_gradients(module):
    for parameter in module.parameters():
        if parameter.requires_grad:
            parameter.register_hook(lambda gradient: 0.3 * gradient)
    return module


def scale_outputs(module):
    module.register_forward_hook(lambda module, inputs, outputs: 0.7 * outputs)
    return module


# Pure functions of the parameters and buffers, which the stacked backend supports.
PLAIN_LAYERS = {
    "dense": build_dense_layer,
    "gated": lambda: nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GLU()),
    "layer_norm": lambda: nn.LayerNorm(WIDTH),
    "batch_norm": lambda: nn.BatchNorm1d(WIDTH),
    "dropout": lambda: nn.Dropout(0.1),
    "convolution": lambda: nn.Sequential(nn.Unflatten(1, (2, -1)), nn.Conv1d(2, 2, 3, padding=1), nn.Flatten()),
    "weight_norm": lambda: build_dense_layer(parametrizations.weight_norm),
}
PLAIN_WRAPPERS = {
    "residual": lambda inner: Wrapper(inner, lambda wrapper, inputs: (inputs + wrapper.inner(inputs)) / 2),
    "repeated": lambda inner: Wrapper(inner, lambda wrapper, inputs: wrapper.inner(wrapper.inner(inputs))),
    "frozen": lambda inner: inner.requires_grad_(False),
}
LAYERS = PLAIN_LAYERS | {
    "spectral_norm": lambda: build_dense_layer(parametrizations.spectral_norm),
    "pruned": lambda: build_dense_layer(lambda linear: prune.random_unstructured(linear, "weight", amount=0.3)),
    "running_center": RunningCenter,
    "gru_cell": lambda: nn.GRUCell(WIDTH, WIDTH),
}
WRAPPERS = PLAIN_WRAPPERS | {
    "shared": lambda inner: nn.Sequential(inner, nn.Tanh(), inner),
    "eval_mode": lambda inner: inner.eval(),
    "no_grad": lambda inner: Wrapper(inner, apply_without_gradient),
    "layer_drop": lambda inner: Wrapper(inner, apply_layer_drop),
    "warmup": lambda inner: Wrapper(inner, apply_after_warmup),
    "gradient_hook": scale_parameter_gradients,
    "forward_hook": scale_outputs,
    "checkpoint": lambda inner: Wrapper(
        inner, lambda wrapper, inputs: checkpoint(wrapper.inner, inputs, use_reentrant=False)
    ),
}


def build_block(names):
    """Return the layer `names[-1]` inside the wrappers `names[:-1]`, outermost first."""
    return WRAPPERS[names[0]](build_block(names[1:])) if len(names) > 1 else LAYERS[names[0]]()


def build_model(feature_count, blocks):
    return nn.Sequential(nn.Linear(feature_count, WIDTH), *map(build_block, blocks), nn.Tanh(), nn.Linear(WIDTH, 1))
