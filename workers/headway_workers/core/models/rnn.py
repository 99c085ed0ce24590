"""A specialized stacked model for `TanhRNN`, with explicit backpropagation through time.

Row t of `states` is [h_(t-1), x_t, 1], and row t of `deltas` is [dz_t, dy_(t-1)]. Each step is therefore one matrix
product per direction, and every gradient is a submatrix of one product over all steps. On a GPU both rows are padded,
and the padding is multiplied by zero weights.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from headway_workers.core.kernels.activations import build_step_tanh
from headway_workers.core.kernels.matmul import build_step_matmul, matmul
from headway_workers.core.layers import TanhRNN
from headway_workers.core.losses import Loss
from headway_workers.core.models.base import Batch, StackedModel
from headway_workers.core.task import Params

_ALIGNMENT_ELEMENTS = 4  # the fast cuBLAS kernels require rows of a multiple of 16 bytes


def _concatenate_rows(matrices: list[Tensor]) -> Tensor:
    """Concatenate weight matrices [run, row, unit] along the row axis, with padding on a GPU."""
    weights = torch.cat(matrices, 1)
    return weights if weights.is_cpu else pad(weights, (0, 0, 0, -weights.shape[1] % _ALIGNMENT_ELEMENTS))


def compute_weight_gradients(
    states: Tensor, deltas: Tensor, input_size: int, hidden_size: int, output_size: int
) -> Params:
    """Return the gradient of each parameter, from `states` and `deltas` as [run, step, sample, column]."""
    bias_column, output_end = hidden_size + input_size, hidden_size + output_size
    gradients = matmul(deltas.flatten(1, 2).mT, states.flatten(1, 2))
    hidden, output, _ = gradients.tensor_split([hidden_size, output_end], 1)
    return {
        "recurrent.weight": hidden[..., :hidden_size],
        "input.weight": hidden[..., hidden_size:bias_column],
        "input.bias": hidden[..., bias_column],
        "output.weight": output[..., :hidden_size],
        "output.bias": output[..., bias_column],
    }


class RnnModel(StackedModel):
    """A stacked `TanhRNN`."""

    is_fast_to_compile = False  # every step would be unrolled

    def __init__(self, model: TanhRNN, loss: Loss) -> None:
        self._first_output, self._hidden_size, self._loss = model.first_output, model.recurrent.out_features, loss

    def _run_forward(self, params: Params, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the states as [run, step, sample, column] and the outputs as [run, sample, step, output]."""
        hidden_size, (_, sample_count, step_count, input_size) = self._hidden_size, inputs.shape
        matrices = [params["recurrent.weight"].mT, params["input.weight"].mT, params["input.bias"][:, None]]
        weights, bias_column = _concatenate_rows(matrices), hidden_size + input_size
        states = inputs.new_empty(len(weights), step_count + 1, sample_count, weights.shape[1])
        states[:, 0, :, :hidden_size].zero_()
        states[:, :-1, :, hidden_size:bias_column].copy_(inputs.transpose(1, 2))
        states[:, -1, :, hidden_size:bias_column].zero_()
        states[..., bias_column:].fill_(1)
        h = states[:, 1:, :, :hidden_size]
        multiply_step, activate_step = build_step_matmul(states, weights, h), build_step_tanh(h)
        for t in range(step_count):
            multiply_step(t)
            activate_step(t)
        readout = pad(params["output.weight"], (0, states.shape[3] - hidden_size))
        y = matmul(states[:, self._first_output + 1 :].flatten(1, 2), readout.mT, params["output.bias"])
        return states, y.unflatten(1, (-1, sample_count)).transpose(1, 2)

    def compute_outputs(self, params: Params, buffers: Params, inputs: Tensor) -> Tensor:
        return self._run_forward(params, inputs[None])[1]

    def compute_gradient(self, params: Params, buffers: Params, batch: Batch, scale: float) -> Params:
        states, y = self._run_forward(params, batch.expand_to_runs(batch.inputs))
        hidden_size, output_start = self._hidden_size, self._first_output + 1
        output_end = hidden_size + y.shape[3]
        weights = _concatenate_rows([params["recurrent.weight"], params["output.weight"]])
        dy = self._loss.compute_gradient(y, batch.expand_to_runs(batch.targets)).mul_(scale / y.shape[1])
        deltas = states.new_empty(*states.shape[:3], weights.shape[1])
        deltas[:, -1, :, :hidden_size].zero_()
        deltas[:, :output_start, :, hidden_size:].zero_()
        deltas[:, output_start:, :, hidden_size:output_end].copy_(dy.transpose(1, 2))
        deltas[:, output_start:, :, output_end:].zero_()
        dz = deltas[:, :-1, :, :hidden_size]
        backpropagate_step = build_step_matmul(deltas[:, 1:], weights, dz)
        steps = list(enumerate(zip(dz.unbind(1), states[:, 1:, :, :hidden_size].unbind(1), strict=True)))
        for t, (delta, h) in reversed(steps):
            backpropagate_step(t)
            torch.ops.aten.tanh_backward.grad_input(delta, h, grad_input=delta)
        return compute_weight_gradients(states, deltas, batch.inputs.shape[3], hidden_size, y.shape[3])
