"""The buffers and kernel launches of one linear layer of a stack. Importing this module imports Triton."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from headway_workers.core.kernels import dense_triton
from headway_workers.core.kernels.triton_launch import Tile, TiledLaunch

# The first tile of each list fits the 99 KiB of shared memory that every GPU since sm_80 has.
PROPAGATION_TILES = (Tile(64, 128, 4, 3), Tile(128, 128, 8, 3), Tile(128, 256, 8, 3))
UPDATE_TILES = (Tile(64, 64, 8, 3), Tile(128, 64, 8, 3), Tile(64, 64, 4, 3))
NARROW_TILES = (Tile(64, 32, 4, 3),)  # a narrow layer is bound by latency, so it uses many small programs
_MIN_WIDE_UNITS, _PADDING, _VECTOR_SIZE = 100, 16, 4
_MAX_ELEMENTS = 2**31 - 1  # offsets within one run's matrix are int32


def _pad_count(count: int) -> int:
    return -(-count // _PADDING) * _PADDING


class PaddedMatrices:
    """One [sample, unit] matrix per run or per seed, in the padded layouts of `dense_triton`."""

    def __init__(self, shape: tuple[int, int, int], indices: Tensor, has_transpose: bool = True) -> None:
        """`indices` maps each run to its matrix."""
        matrix_count, self.sample_count, self.unit_count = shape
        padded_shape = (matrix_count, _pad_count(self.sample_count), _pad_count(self.unit_count + 1))
        if padded_shape[2] * padded_shape[1] > _MAX_ELEMENTS:
            raise ValueError(f"A batch of shape {shape[1:]} exceeds the limit of {_MAX_ELEMENTS} elements.")
        self.indices, self.padded = indices, torch.zeros(padded_shape, dtype=torch.float32, device=indices.device)
        self.transposed = self.padded.mT.contiguous() if has_transpose else None
        if self.transposed is not None:
            self.transposed[:, self.unit_count] = 1

    def get_transposed_values(self) -> Tensor:
        """Return a view of `transposed` without the padding, as [matrix, sample, unit]."""
        assert self.transposed is not None
        return self.transposed.mT[:, : self.sample_count, : self.unit_count]

    def set_values(self, values: Tensor) -> None:
        self.padded[:, : self.sample_count, : self.unit_count] = values
        if self.transposed is not None:
            self.get_transposed_values().copy_(values)


@dataclass(frozen=True)
class KernelOptions:
    """The compile-time arguments that all layers share."""

    rule: Any  # a Triton function
    has_lookahead: bool
    precision: str  # `input_precision` of `tl.dot`


@dataclass(frozen=True)
class ParameterOperands:
    """The kernel arguments of one parameter in one update."""

    tensors: tuple[Tensor, ...]  # theta and the rule's slots
    coefficients: tuple[Tensor, ...]  # each [run, 1], in the order of `RuleEpilogue.coefficient_names`
    point: tuple[Tensor, ...]  # theta and any look-ahead direction
    distance: Tensor | None  # [run, 1], along that direction


class FusedLayer:
    """A linear layer that follows `previous`, or the batch. With `loss_gradient`, `forward` stores `deltas`."""

    def __init__(
        self,
        previous: "FusedLayer | PaddedMatrices",
        weight_shape: torch.Size,
        activation: str,
        options: KernelOptions,
        loss_gradient: Any = None,
    ) -> None:
        if weight_shape[1:].numel() > _MAX_ELEMENTS:
            raise ValueError(f"A weight of shape {weight_shape[1:]} exceeds the limit of {_MAX_ELEMENTS} elements.")
        run_count, output_count, input_count = weight_shape
        self._previous = previous if isinstance(previous, FusedLayer) else None
        self._inputs: PaddedMatrices = previous.outputs if isinstance(previous, FusedLayer) else previous
        shape = (run_count, self._inputs.sample_count, output_count)
        indices = torch.arange(run_count, device=self._inputs.indices.device)
        self.activation, self.deltas = activation, PaddedMatrices(shape, indices, has_transpose=False)
        self.outputs: PaddedMatrices = PaddedMatrices(shape, indices) if loss_gradient is None else self.deltas
        self.is_wide = min(input_count, output_count) >= _MIN_WIDE_UNITS
        alignment = _VECTOR_SIZE if input_count >= _MIN_WIDE_UNITS and input_count % _VECTOR_SIZE == 0 else 1
        (_, padded_samples, padded_inputs), padded_outputs = self._inputs.padded.shape, self.deltas.padded.shape[2]
        self._sizes = (input_count // alignment, output_count, padded_samples, padded_inputs, padded_outputs)
        tiles, update_tiles = (PROPAGATION_TILES, UPDATE_TILES) if self.is_wide else (NARROW_TILES, NARROW_TILES)
        constants = {"PRECISION": options.precision, "ALIGNMENT": alignment}
        update_shape = (run_count, output_count, input_count + 1)
        self._update = TiledLaunch(
            dense_triton.update_layer, update_shape, update_tiles, RULE=options.rule, **constants
        )
        constants["LOOKAHEAD"] = options.has_lookahead
        self._forward = TiledLaunch(
            dense_triton.compute_forward,
            (run_count, padded_outputs, padded_samples),
            tiles,
            ACTIVATION=activation,
            LOSS_GRADIENT=loss_gradient,
            **constants,
        )
        if self._previous:
            constants["ACTIVATION"] = self._previous.activation
            backward_shape = (run_count, padded_inputs, padded_samples)
            self._backward = TiledLaunch(dense_triton.compute_backward, backward_shape, tiles, **constants)

    def compute_outputs(
        self, weight: ParameterOperands, bias: ParameterOperands, targets: PaddedMatrices | None, loss_scale: float
    ) -> None:
        """Store `outputs`. `targets` and `loss_scale` are used only with `loss_gradient`."""
        inputs, outputs = self._inputs, self.outputs
        self._forward(
            *(weight.point, bias.point, weight.distance, inputs.padded, inputs.indices),
            *(outputs.padded, outputs.transposed, targets and targets.padded, targets and targets.indices),
            *(loss_scale, inputs.sample_count, *self._sizes),
        )

    def propagate_deltas(self, weight: ParameterOperands) -> None:
        """Store the `deltas` of the previous layer, if there is one. Must precede `update_parameters`."""
        if self._previous:
            tensors = (self.deltas.padded, self._inputs.transposed, self._previous.deltas.padded)
            self._backward(weight.point, weight.distance, *tensors, *self._sizes)

    def update_parameters(self, weight: ParameterOperands, bias: ParameterOperands) -> None:
        tensors = (self.deltas.padded, self._inputs.transposed, self._inputs.indices)
        self._update(weight.tensors, weight.coefficients, bias.tensors, bias.coefficients, *tensors, *self._sizes)
