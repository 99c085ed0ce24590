"""The update of a stacked MLP in three Triton kernels per layer. Importing this module imports Triton."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from headway_workers.core.candidates import CandidateError
from headway_workers.core.kernels.activations import ACTIVATIONS
from headway_workers.core.kernels.dense_triton import ACTIVATION_NAMES
from headway_workers.core.kernels.epilogues import has_lookahead, trace_loss_gradient, trace_rule
from headway_workers.core.kernels.fused_layer import FusedLayer, KernelOptions, PaddedMatrices, ParameterOperands
from headway_workers.core.kernels.triton_launch import build_device_function
from headway_workers.core.models.base import Batch
from headway_workers.core.models.dense import DenseModel
from headway_workers.core.steppers.base import Schedule, StackState, StackUpdate
from headway_workers.core.steppers.first_order import FirstOrderStepper


@cache
def _get_priority_streams(device: torch.device) -> tuple[torch.cuda.Stream, torch.cuda.Stream]:
    return torch.cuda.Stream(device, priority=-1), torch.cuda.Stream(device, priority=-1)


class FusedDenseUpdate(StackUpdate):
    """Updates the stack's own tensors in place. Neither the gradient nor the look-ahead point is stored.

    The kernels always include weight decay and the rule's look-ahead, with coefficients of 0 where a run has none. They
    are therefore the same for every subset of a sweep's runs.
    """

    def __init__(self, stack: StackState, stepper: FirstOrderStepper, model: DenseModel) -> None:
        self._stack, self._stepper, self._model = stack, stepper, model
        self._epilogue, loss_source = trace_rule(stepper.rule), trace_loss_gradient(model.loss)
        self._loss_gradient = loss_source and build_device_function(loss_source)
        precision = "tf32" if stack.context.workload.allow_tf32 else "tf32x3"
        rule = build_device_function(self._epilogue.source)
        self._options = KernelOptions(rule, has_lookahead(stepper.rule), precision)
        self._zeros = stack.build_column([0.0] * len(stack.runs))
        self._layers: list[FusedLayer] = []
        self._targets: PaddedMatrices | None = None

    def _build_layers(self, batch: Batch) -> None:
        if batch.inputs.ndim != 3:
            raise CandidateError(f"a sample has shape {tuple(batch.inputs.shape[2:])}, and the kernels need a vector")
        seed_count, sample_count, input_count = batch.inputs.shape
        self._inputs = PaddedMatrices((seed_count, sample_count, input_count), batch.seed_indices)
        names = {activation: module_type.__name__ for module_type, activation in ACTIVATIONS.items()}
        for layer in self._model.layers:
            activation = names[layer.activation] if layer.activation else "Identity"
            if activation not in ACTIVATION_NAMES:
                raise CandidateError(f"the kernels do not implement nn.{activation}")
            previous = self._layers[-1] if self._layers else self._inputs
            loss_gradient = self._loss_gradient if layer is self._model.layers[-1] else None
            weight_shape = self._stack.params[layer.weight].shape
            self._layers.append(FusedLayer(previous, weight_shape, activation, self._options, loss_gradient))
        if self._loss_gradient is not None:
            shape = (seed_count, sample_count, self._layers[-1].deltas.unit_count)
            self._targets = PaddedMatrices(shape, batch.seed_indices, has_transpose=False)

    def _collect_operands(self, schedule: Schedule) -> dict[str, ParameterOperands]:
        stepper, operands = self._stepper, {}
        defaults = {"lookahead": self._zeros} if self._options.has_lookahead else {}
        for name, coefficients in stepper.compute_coefficients(*schedule, defaults).items():
            theta, slots, weight_decay = self._stack.params[name], stepper.slots[name], stepper.weight_decays.get(name)
            columns = {**coefficients, "weight_decay": self._zeros if weight_decay is None else weight_decay}
            arguments = tuple(self._expand_column(columns[key]) for key in self._epilogue.coefficient_names)
            point: tuple[Tensor, ...] = (theta,)
            distance = None
            if self._options.has_lookahead:
                direction, column = stepper.rule.get_lookahead(slots, coefficients)
                point, distance = (theta, direction), self._expand_column(column)
            operands[name] = ParameterOperands((theta, *slots.values()), arguments, point, distance)
        return operands

    def _expand_column(self, column: Tensor) -> Tensor:
        return column.expand_as(self._zeros).contiguous()

    def apply(self, schedule: Schedule, next_schedule: Schedule, draws: Sequence[Tensor]) -> None:
        batch, is_first_call = self._stack.build_batch(draws), not self._layers
        if is_first_call:
            self._build_layers(batch)
        operands_by_name = self._collect_operands(schedule)
        operands = [(operands_by_name[layer.weight], operands_by_name[layer.bias]) for layer in self._model.layers]
        self._compute_output_deltas(batch, operands)
        if self._stack.context.is_cuda and not is_first_call:  # the first call times tiles, so nothing may overlap
            self._update_concurrently(operands)
            return
        for layer, (weight, bias) in zip(self._layers[::-1], operands[::-1], strict=True):
            layer.propagate_deltas(weight)
            layer.update_parameters(weight, bias)

    def _compute_output_deltas(self, batch: Batch, operands: list[tuple[ParameterOperands, ParameterOperands]]) -> None:
        last_layer, scale = self._layers[-1], self._stack.context.loss_scale / batch.inputs.shape[1]
        self._inputs.set_values(batch.inputs)
        if self._targets:
            self._targets.set_values(batch.targets)
        for layer, (weight, bias) in zip(self._layers, operands, strict=True):
            layer.compute_outputs(weight, bias, self._targets if layer is last_layer else None, scale)
        if self._loss_gradient is None:
            outputs, targets = last_layer.outputs.get_transposed_values(), batch.expand_to_runs(batch.targets)
            last_layer.deltas.set_values(self._model.loss.compute_gradient(outputs, targets).mul_(scale))

    def _update_concurrently(self, operands: list[tuple[ParameterOperands, ParameterOperands]]) -> None:
        """Run backpropagation and the narrow layers' updates, which leave most SMs idle, beside the wide updates."""
        device = self._stack.context.device
        main_stream = torch.cuda.current_stream(device)
        backward_stream, narrow_stream = _get_priority_streams(device)
        for stream in (backward_stream, narrow_stream):
            stream.wait_stream(main_stream)
        for layer, (weight, bias) in zip(self._layers[::-1], operands[::-1], strict=True):
            with torch.cuda.stream(backward_stream):
                layer.propagate_deltas(weight)
            update_stream = main_stream if layer.is_wide else narrow_stream
            update_stream.wait_stream(backward_stream)
            with torch.cuda.stream(update_stream):
                layer.update_parameters(weight, bias)
        for stream in (backward_stream, narrow_stream):
            main_stream.wait_stream(stream)
