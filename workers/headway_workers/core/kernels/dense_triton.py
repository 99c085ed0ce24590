"""Triton kernels for the three matrix products of a stack's linear layer. Importing this module imports Triton.

Parameters keep the stack's layout: [run, output, input] and [run, output]. Activations and deltas are padded to
multiples of 16, as [run, sample, unit] or, if transposed, as [run, unit, sample]. The first padding unit of an
activation is 1, so the weight gradient's product also yields the bias gradient. Padding deltas are 0.

A TF32 tensor core reads its right operand from shared memory with a contiguous inner axis, and can read its left
operand from registers in any layout. The weights are therefore the left operand, where the look-ahead point is computed
in registers, and activations are stored in both layouts.

The input count is passed as `input_group_count` * ALIGNMENT, which proves its divisibility to the compiler without a
binary for each layer. `weights` and `biases` point to theta and, with LOOKAHEAD, to the look-ahead direction.
"""

# mypy: disable-error-code="no-untyped-def,untyped-decorator,import-untyped"

import triton
import triton.language as tl

from headway_workers.core.kernels.triton_math import compute_tanh, round_operand

ACTIVATION_NAMES = ("Identity", "Sigmoid", "Tanh", "ReLU")
_TILE_DEPTH = tl.constexpr(32)
_UNSPECIALIZED = ["input_group_count", "output_count", "sample_count"]


@triton.jit
def _activate(z, ACTIVATION: tl.constexpr):
    if ACTIVATION == "Sigmoid":
        z = tl.sigmoid(z)
    elif ACTIVATION == "Tanh":
        z = compute_tanh(z)
    elif ACTIVATION == "ReLU":
        z = tl.where(z < 0, 0.0, z)  # preserves NaN
    return z


@triton.jit
def _backpropagate_activation(delta, output, ACTIVATION: tl.constexpr):
    if ACTIVATION == "Sigmoid":
        delta *= output * (1 - output)
    elif ACTIVATION == "Tanh":
        delta *= 1 - output * output
    elif ACTIVATION == "ReLU":
        delta = tl.where(output <= 0, 0.0, delta)
    return delta


@triton.jit
def _get_tile_indices(TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr):
    rows = tl.program_id(1) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    columns = tl.program_id(0) * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    return tl.program_id(2).to(tl.int64), rows[:, None], columns[None, :]


@triton.jit
def _load_distance(distances, run):
    """Return a [1, 1] tensor. With a scalar, the compiler converts the weights' layout through shared memory twice."""
    return tl.load(distances + run + tl.zeros((1, 1), tl.int32))


@triton.jit
def _load_point(tensors, start, offsets, mask, distance, LOOKAHEAD: tl.constexpr):
    """Return theta + distance * direction. A run whose `distance` is 0 does not read the direction."""
    point = tl.load(tensors[0] + start + offsets, mask, 0.0)
    if LOOKAHEAD:
        point += distance * tl.load(tensors[1] + start + offsets, mask & (distance != 0), 0.0)
    return point


@triton.jit
def _multiply_weights(
    initial, weights, run, distance, rows, row_count, row_stride, depth, depth_stride,
    operand, samples, padded_samples, padded_depth, LOOKAHEAD: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Return a tile of `initial` + point @ operand^T, for the weights' point [row, depth] and [sample, depth]."""
    product = initial + tl.zeros((rows.shape[0], samples.shape[1]), tl.float32)
    for start in range(0, depth, _TILE_DEPTH):
        k = start + tl.arange(0, _TILE_DEPTH)
        offsets, mask = rows * row_stride + k[None, :] * depth_stride, (rows < row_count) & (k[None, :] < depth)
        left = _load_point(weights, run * row_count * depth, offsets, mask, distance, LOOKAHEAD)
        operand_mask = (samples < padded_samples) & (k[:, None] < padded_depth)
        right = tl.load(operand + (samples * padded_depth + k[:, None]), operand_mask, 0.0)
        product = tl.dot(round_operand(left, PRECISION), right, product, input_precision=PRECISION)
    return product


@triton.jit(do_not_specialize=_UNSPECIALIZED)
def compute_forward(
    weights, biases, distances, inputs, input_indices, outputs, transposed_outputs, targets, target_indices,
    loss_scale, sample_count, input_group_count, output_count, padded_samples, padded_inputs, padded_outputs,
    ACTIVATION: tl.constexpr, LOSS_GRADIENT: tl.constexpr, LOOKAHEAD: tl.constexpr, PRECISION: tl.constexpr,
    ALIGNMENT: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr,
):  # fmt: skip
    """Store the layer's activations in both layouts or, with LOSS_GRADIENT, the loss's delta in `outputs`.

    `input_indices` and `target_indices` map a run to its index in `inputs` and `targets`.
    """
    run, units, samples = _get_tile_indices(TILE_ROWS, TILE_COLUMNS)
    input_count = input_group_count * ALIGNMENT
    distance = _load_distance(distances, run) if LOOKAHEAD else 0.0
    inputs += tl.load(input_indices + run) * padded_samples * padded_inputs
    # Triton 3.6 expands a load of shape [unit, 1] to one load per element of the tile.
    bias_units = tl.program_id(1) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    bias_distance = tl.load(distances + run + tl.zeros((1,), tl.int32)) if LOOKAHEAD else 0.0
    bias = _load_point(biases, run * output_count, bias_units, bias_units < output_count, bias_distance, LOOKAHEAD)
    z = _multiply_weights(
        bias[:, None], weights, run, distance, units, output_count, input_count, input_count, 1,
        inputs, samples, padded_samples, padded_inputs, LOOKAHEAD, PRECISION,
    )  # fmt: skip
    size, offsets = padded_samples * padded_outputs, samples * padded_outputs + units
    mask = (units < padded_outputs) & (samples < padded_samples)
    if LOSS_GRADIENT is None:
        result = tl.where(units == output_count, 1.0, _activate(z, ACTIVATION))
        tl.store(transposed_outputs + run * size + (units * padded_samples + samples), result, mask)
    else:
        target = tl.load(targets + tl.load(target_indices + run) * size + offsets, mask)
        is_valid = (units < output_count) & (samples < sample_count)
        result = tl.where(is_valid, LOSS_GRADIENT(z, target) * loss_scale, 0.0)
    tl.store(outputs + run * size + offsets, round_operand(result, PRECISION), mask)


@triton.jit(do_not_specialize=_UNSPECIALIZED[:2])
def compute_backward(
    weights, distances, deltas, transposed_inputs, input_deltas,
    input_group_count, output_count, padded_samples, padded_inputs, padded_outputs,
    ACTIVATION: tl.constexpr, LOOKAHEAD: tl.constexpr, PRECISION: tl.constexpr,
    ALIGNMENT: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr,
):  # fmt: skip
    """Store the deltas of the previous layer, whose activation function is ACTIVATION."""
    run, units, samples = _get_tile_indices(TILE_ROWS, TILE_COLUMNS)
    input_count = input_group_count * ALIGNMENT
    distance = _load_distance(distances, run) if LOOKAHEAD else 0.0
    delta = _multiply_weights(
        0.0, weights, run, distance, units, input_count, 1, output_count, input_count,
        deltas + run * padded_samples * padded_outputs, samples, padded_samples, padded_outputs, LOOKAHEAD, PRECISION,
    )  # fmt: skip
    start, mask = run * padded_samples * padded_inputs, (units < padded_inputs) & (samples < padded_samples)
    activation = tl.load(transposed_inputs + start + (units * padded_samples + samples), mask)
    delta = round_operand(_backpropagate_activation(delta, activation, ACTIVATION), PRECISION)
    tl.store(input_deltas + start + (samples * padded_inputs + units), delta, mask)


@triton.jit(do_not_specialize=_UNSPECIALIZED[:2])
def update_layer(
    weight_tensors, weight_coefficients, bias_tensors, bias_coefficients, deltas, transposed_inputs, input_indices,
    input_group_count, output_count, padded_samples, padded_inputs, padded_outputs,
    RULE: tl.constexpr, PRECISION: tl.constexpr,
    ALIGNMENT: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_COLUMNS: tl.constexpr,
):  # fmt: skip
    """Compute a tile of the layer's gradient, and apply RULE to it without storing it."""
    run, rows, columns = _get_tile_indices(TILE_ROWS, TILE_COLUMNS)
    input_count = input_group_count * ALIGNMENT
    deltas += run * padded_samples * padded_outputs
    transposed_inputs += tl.load(input_indices + run) * padded_samples * padded_inputs
    gradient = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.float32)
    for start in range(0, padded_samples, _TILE_DEPTH):
        k = start + tl.arange(0, _TILE_DEPTH)
        left_mask = (rows < padded_outputs) & (k[None, :] < padded_samples)
        left = tl.load(deltas + (k[None, :] * padded_outputs + rows), left_mask, 0.0)
        right_mask = (columns < padded_inputs) & (k[:, None] < padded_samples)
        right = tl.load(transposed_inputs + (columns * padded_samples + k[:, None]), right_mask, 0.0)
        # The rounding also keeps `left` in registers, which avoids its transposition through shared memory.
        gradient = tl.dot(round_operand(left, PRECISION), right, gradient, input_precision=PRECISION)
    if tl.program_id(0) == input_count // TILE_COLUMNS:
        bias_gradient = tl.sum(tl.where(columns == input_count, gradient, 0.0), 1, keep_dims=True)
        RULE(bias_gradient, bias_tensors, run * output_count, rows, rows < output_count, bias_coefficients, run)
    offsets, mask = rows * input_count + columns, (rows < output_count) & (columns < input_count)
    RULE(gradient, weight_tensors, run * output_count * input_count, offsets, mask, weight_coefficients, run)
