"""Activations for the specialized stacked models: applied in place, and differentiated from their outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from headway_workers.core.kernels.matmul import is_host_tensor


@dataclass(frozen=True)
class Activation:
    """An in-place activation function and its backward pass."""

    apply: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]  # (output gradient, output) -> input gradient, in place


def tanh_(z: Tensor) -> Tensor:
    """Apply tanh in place. NumPy's vectorized tanh is as accurate as torch's, and ten times as fast on AMD CPUs."""
    if not is_host_tensor(z):
        return z.tanh_()
    array = z.numpy()
    np.tanh(array, out=array)
    return z


def build_step_tanh(states: Tensor) -> Callable[[int], object]:
    """Return a function of t that applies tanh to states[:, t] in place, with low per-call overhead."""
    if not is_host_tensor(states):
        return lambda t: states[:, t].tanh_()
    arrays = list(states.numpy().swapaxes(0, 1))
    return lambda t: np.tanh(arrays[t], out=arrays[t])


def _make_inplace_backward(backward: Any, *constants: float) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda gradient, output: backward.grad_input(gradient, output, *constants, grad_input=gradient)


ACTIVATIONS: dict[type, Activation] = {
    nn.Sigmoid: Activation(torch.sigmoid_, _make_inplace_backward(torch.ops.aten.sigmoid_backward)),
    nn.Tanh: Activation(tanh_, _make_inplace_backward(torch.ops.aten.tanh_backward)),
    nn.ReLU: Activation(torch.relu_, _make_inplace_backward(torch.ops.aten.threshold_backward, 0)),
}
