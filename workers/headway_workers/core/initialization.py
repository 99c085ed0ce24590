"""Weight initialization. Weights are drawn on the CPU from the seed, and are therefore equal on every device."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from headway_workers.core.layers import TanhRNN
from headway_workers.core.seeding import RngStream, make_generator, seed_globals
from headway_workers.options import ComponentConfig
from headway_workers.plugin_error import PluginError

_WEIGHT_LAYER_TYPES = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def build_initialized_model(
    build_model: Callable[[], nn.Module], init: ComponentConfig, seed: int, dtype: torch.dtype | None
) -> nn.Module:
    """Return a run's model in its training modes. If `dtype` is None, the tensors are not cast."""
    seed_globals(seed, RngStream.INIT)
    if not isinstance(model := build_model(), nn.Module):
        raise PluginError(f"Task.model() must return a torch.nn.Module, got {type(model).__name__}.")
    model = cast_module(model, dtype)
    eval_modules = _find_eval_modules(model)
    model.train()  # an overridden `train` may also leave submodules in evaluation mode
    for module in eval_modules:
        module.training = False
    if init.name != "torch":
        with torch.no_grad():
            frozen_parameters = [(p, p.clone()) for p in model.parameters() if not p.requires_grad]
            _INITIALIZERS[init.name](model, make_generator(seed, RngStream.INIT), **init.options)
            for parameter, pretrained_values in frozen_parameters:
                parameter.copy_(pretrained_values)
    return model


def _find_eval_modules(model: nn.Module) -> set[nn.Module]:
    """Return the submodules that keep the evaluation mode in which the factory left them.

    `from_pretrained` returns a Hugging Face model in evaluation mode. It is switched to training if it has trainable
    parameters, also inside a wrapper such as peft's.
    """
    eval_modules = {module for module in model.modules() if model.training and not module.training}
    pretrained_models = [module for module in eval_modules if hasattr(type(module), "save_pretrained")]
    fine_tuned_models = [module for module in pretrained_models if any(p.requires_grad for p in module.parameters())]
    return eval_modules.difference(*(module.modules() for module in fine_tuned_models))


def cast_module(module: nn.Module, dtype: torch.dtype | None) -> nn.Module:
    """Cast the real floating-point tensors in place. `Module.to` would also drop the imaginary part of complex ones."""
    return module if dtype is None else module.double() if dtype == torch.float64 else module.float()


def get_named_tensors(model: nn.Module) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the trainable parameters, and the frozen parameters together with the dense buffers."""
    parameters: dict[str, Tensor] = dict(model.named_parameters())
    params = {name: p for name, p in parameters.items() if p.requires_grad}
    tensors = parameters | dict(model.named_buffers())
    return params, {name: t for name, t in tensors.items() if name not in params and t.layout is torch.strided}


@torch.no_grad()
def scale_matrices(parameters: Iterable[Tensor], scale: float) -> None:
    """Multiply the parameters of two or more dimensions by `scale` (the spec's `init_scale`), in place."""
    for parameter in parameters:
        if parameter.ndim > 1 and scale != 1:
            parameter.mul_(scale)


def _iter_weight_layers(model: nn.Module) -> Iterator[nn.Linear]:
    return (module for module in model.modules() if isinstance(module, _WEIGHT_LAYER_TYPES))  # type: ignore[misc]


def _assign_layer(layer: nn.Linear, weight: NDArray[np.float64], bias: float | list[float] = 0.0) -> None:
    layer.weight.copy_(torch.from_numpy(weight).view_as(layer.weight))
    if layer.bias is not None:
        layer.bias.copy_(torch.tensor(bias, dtype=torch.float64))


def _draw_sparse_weights(layer: nn.Linear, rng: np.random.Generator, fan_in: int) -> NDArray[np.float64]:
    weights = np.zeros((len(layer.weight), layer.weight[0].numel()))
    nonzero_count = min(fan_in, weights.shape[1])
    columns = np.argpartition(rng.random(weights.shape), nonzero_count - 1, axis=1)[:, :nonzero_count]
    np.put_along_axis(weights, np.sort(columns), rng.standard_normal(columns.shape), axis=1)
    return weights


def _find_layers_before_tanh(model: nn.Module) -> list[nn.Module]:
    if isinstance(model, TanhRNN):
        return [model.input, model.recurrent]
    return [layer for layer, successor in pairwise(model.modules()) if isinstance(successor, nn.Tanh)]


def _initialize_sparse(model: nn.Module, rng: np.random.Generator, fan_in: int) -> None:
    """Martens (2010), with the change for tanh units of Sutskever et al. (2013)."""
    tanh_layers = _find_layers_before_tanh(model)
    for layer in _iter_weight_layers(model):
        scale, bias = (0.25, 0.5) if layer in tanh_layers else (1.0, 0.0)
        _assign_layer(layer, scale * _draw_sparse_weights(layer, rng, fan_in), bias)


def _initialize_echo_state(
    model: TanhRNN, rng: np.random.Generator, fan_in: int, spectral_radius: float, input_scale: float
) -> None:
    recurrent = _draw_sparse_weights(model.recurrent, rng, fan_in)
    _assign_layer(model.recurrent, recurrent * spectral_radius / np.abs(np.linalg.eigvals(recurrent)).max())
    _assign_layer(model.input, input_scale * rng.standard_normal(tuple(model.input.weight.shape)))
    _assign_layer(model.output, 0.1 * rng.standard_normal(tuple(model.output.weight.shape)), model.target_mean)


def _initialize_glorot(model: nn.Module, rng: np.random.Generator) -> None:
    for layer in _iter_weight_layers(model):
        nn.init.xavier_uniform_(layer.weight)
        if layer.bias is not None:
            layer.bias.zero_()


def _initialize_zeros(model: nn.Module, rng: np.random.Generator) -> None:
    for parameter in model.parameters():
        parameter.zero_()


_INITIALIZERS: dict[str, Callable[..., None]] = {
    "sparse": _initialize_sparse,
    "echo-state": _initialize_echo_state,
    "glorot": _initialize_glorot,
    "zeros": _initialize_zeros,
}
