"""Modules of the built-in benchmarks that differ from those of `torch.nn` in definition or in speed."""

from typing import Any

import torch
from torch import Tensor, nn

from headway_workers.core.kernels.matmul import is_host_tensor, matmul


class TanhRNN(nn.Module):
    """h_t = tanh(W_x x_t + b + W_h h_(t-1)) from h = 0, with outputs W_y h_t + c from step `first_output` on.

    Inputs are [sample, step, feature]. `torch.nn.RNN` has two hidden biases, which doubles the bias's learning rate.
    """

    def __init__(self, input_size: int, hidden_size: int, output_bias: Tensor, first_output: int = 0) -> None:
        super().__init__()
        self.input = nn.Linear(input_size, hidden_size)
        self.recurrent = nn.Linear(hidden_size, hidden_size, bias=False)
        self.output = nn.Linear(hidden_size, len(output_bias))
        self.target_mean = output_bias.tolist()
        self.first_output = first_output

    def forward(self, x: Tensor) -> Tensor:
        states: list[Tensor] = []
        for projected_input in self.input(x).unbind(1):
            states.append(torch.tanh(projected_input + self.recurrent(states[-1]) if states else projected_input))
        return self.output(torch.stack(states[self.first_output :], 1))


def _multiply_matrices(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a.detach()[None], b.detach()[None])[0]


class _LinearFunction(torch.autograd.Function):
    """inputs @ weight^T for two matrices, with `matmul` in both passes."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _multiply_matrices(inputs, weight.T)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        if torch.is_grad_enabled():  # create_graph=True, as for a Hessian-vector product; `matmul` has no derivative
            return output_gradient @ weight, output_gradient.T @ inputs
        return _multiply_matrices(output_gradient, weight), _multiply_matrices(output_gradient.T, inputs)


class DispatchedLinear(nn.Linear):
    """A linear layer without a bias that uses the fastest matrix library of the CPU.

    On a GPU, under autocast and under a `torch.func` transform, it is `nn.Linear`.
    """

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__(input_size, output_size, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        if not is_host_tensor(input) or torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active():
            return super().forward(input)
        return _LinearFunction.apply(input.flatten(0, -2), self.weight).unflatten(0, input.shape[:-1])
