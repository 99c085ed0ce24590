"""A stacked `TanhRNN` for GPUs, whose passes through time are two persistent Triton kernels."""

from typing import NamedTuple

import torch

from headway_workers.core.layers import TanhRNN
from headway_workers.core.losses import Loss
from headway_workers.core.models.base import Batch, StackedModel
from headway_workers.core.models.rnn import RnnModel, compute_weight_gradients
from headway_workers.core.task import Params

_MAX_HIDDEN_SIZE = 128  # the recurrent weights stay in shared memory
_ROW_ALIGNMENT = 8  # elements; one memory sector
_MAX_EXTRA_COLUMNS = 9  # inputs with the bias, or outputs; with the row's padding, they fill at most 16 columns
_MIN_WIDTH = 16  # the smallest dimension that `tl.dot` accepts


class Tile(NamedTuple):
    """A launch configuration of both kernels."""

    sample_count: int  # per program
    warp_count: int


# Large tiles suit wide stacks, and small ones spread a narrow stack over more multiprocessors.
TF32_TILES = (Tile(128, 8), Tile(64, 4), Tile(16, 4))
FLOAT32_TILES = (Tile(16, 8),)


def list_persistent_models(model: TanhRNN, loss: Loss, allow_tf32: bool) -> dict[str, StackedModel]:
    """Return a model for each tile, or none if the kernels do not support the sizes of `model`."""
    extra_column_count = max(model.input.in_features + 1, model.output.out_features)
    if model.recurrent.out_features > _MAX_HIDDEN_SIZE or extra_column_count > _MAX_EXTRA_COLUMNS:
        return {}
    return {
        f"persistent RNN kernels ({tile.sample_count} samples)": PersistentRnnModel(model, loss, tile, allow_tf32)
        for tile in (TF32_TILES if allow_tf32 else FLOAT32_TILES)
    }


class PersistentRnnModel(RnnModel):
    """Computes float32 gradients with the kernels. Evaluation is inherited, and does not use them."""

    def __init__(self, model: TanhRNN, loss: Loss, tile: Tile, allow_tf32: bool) -> None:
        super().__init__(model, loss)
        self._tile, self._precision = tile, "tf32" if allow_tf32 else "ieee"

    def compute_gradient(self, params: Params, buffers: Params, batch: Batch, scale: float) -> Params:
        from headway_workers.core.kernels import rnn_triton  # Triton is optional, and slow to import

        names = ("recurrent.weight", "input.weight", "input.bias", "output.weight", "output.bias")
        weights = {name: params[name].contiguous() for name in names}
        inputs, hidden_size = batch.inputs.transpose(1, 2).contiguous(), self._hidden_size
        (run_count, output_size), (_, step_count, sample_count, input_size) = params["output.bias"].shape, inputs.shape
        stride = -(-(hidden_size + max(input_size + 1, output_size)) // _ROW_ALIGNMENT) * _ROW_ALIGNMENT
        states = inputs.new_empty(run_count, step_count + 1, sample_count, stride)
        outputs = inputs.new_empty(run_count, step_count - self._first_output, sample_count, output_size)
        grid = (run_count, -(-sample_count // self._tile.sample_count))
        sizes = (step_count, self._first_output, sample_count)
        options = {
            "UNITS": hidden_size,
            "OUTPUTS": output_size,
            "WIDTH": max(_MIN_WIDTH, 1 << (hidden_size - 1).bit_length()),
            "STRIDE": stride,
            "BLOCK": self._tile.sample_count,
            "PRECISION": self._precision,
            "num_warps": self._tile.warp_count,
            "num_stages": 1,
            "enable_fp_fusion": True,
        }
        rnn_triton.forward_kernel[grid](
            *weights.values(), inputs, batch.seed_indices, states, outputs, *sizes, INPUTS=input_size, **options
        )
        dy = self._loss.compute_gradient(outputs.transpose(1, 2), batch.expand_to_runs(batch.targets))
        deltas = torch.empty_like(states)
        rnn_triton.backward_kernel[grid](
            weights["recurrent.weight"].mT.contiguous(),
            weights["output.weight"],
            states,
            dy.transpose(1, 2).contiguous(),
            deltas,
            scale / sample_count,
            *sizes,
            **options,
        )
        return compute_weight_gradients(states, deltas, input_size, hidden_size, output_size)
