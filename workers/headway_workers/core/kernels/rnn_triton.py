"""Backpropagation through time for a stack of tanh RNNs, as two persistent Triton kernels. Imports Triton.

One program owns one run and `BLOCK` samples, keeps the run's weights on chip, and loops over all steps. `states` and
`deltas` are [run, step + 1, sample, STRIDE], in the layout of `models.rnn`. No argument depends on the run count, so
one binary serves every stack width.
"""

# mypy: disable-error-code="no-untyped-def,untyped-decorator,import-untyped"

import triton
import triton.language as tl

from headway_workers.core.kernels.triton_math import compute_tanh, round_operand

NARROW = tl.constexpr(16)  # the padded input and output size; the smallest dimension that `tl.dot` accepts


@triton.jit
def approximate_tanh(z):
    """Return tanh to TF32 precision, in one instruction."""
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [z], tl.float32, True, 1)


@triton.jit
def forward_kernel(
    recurrent_weight, input_weight, input_bias, output_weight, output_bias, inputs, seed_indices, states, outputs,
    step_count, first_output, sample_count,
    INPUTS: tl.constexpr, UNITS: tl.constexpr, OUTPUTS: tl.constexpr, WIDTH: tl.constexpr, STRIDE: tl.constexpr,
    BLOCK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Write `states`, and `outputs` as [run, step - first_output, sample, output], from [seed, step, sample, input]."""
    run = tl.program_id(0).to(tl.int64)
    samples = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[:, None]
    units, narrow = tl.arange(0, WIDTH)[None, :], tl.arange(0, NARROW)[None, :]
    unit_rows, narrow_rows = tl.arange(0, WIDTH)[:, None], tl.arange(0, NARROW)[:, None]
    is_sample, is_unit = samples < sample_count, units < UNITS

    # The transposed weights, zero-padded. Row INPUTS of `w_input` is the bias.
    w_hidden = tl.load(recurrent_weight + (run * UNITS + units) * UNITS + unit_rows, is_unit & (unit_rows < UNITS), 0.0)
    w_input = tl.load(
        input_weight + (run * UNITS + units) * INPUTS + narrow_rows, is_unit & (narrow_rows < INPUTS), 0.0
    )
    w_input = tl.where(narrow_rows == INPUTS, tl.load(input_bias + run * UNITS + units, is_unit, 0.0), w_input)
    output_rows = run * OUTPUTS + narrow
    w_output = tl.load(output_weight + output_rows * UNITS + unit_rows, (narrow < OUTPUTS) & (unit_rows < UNITS), 0.0)
    b_output = tl.load(output_bias + output_rows, narrow < OUTPUTS, 0.0)
    w_hidden, w_input = round_operand(w_hidden, PRECISION), round_operand(w_input, PRECISION)
    w_output = round_operand(w_output, PRECISION)

    inputs += tl.load(seed_indices + run) * step_count * sample_count * INPUTS
    states += run * (step_count + 1) * sample_count * STRIDE
    outputs += run * (step_count - first_output) * sample_count * OUTPUTS
    is_input, is_tail = is_sample & (narrow < INPUTS), is_sample & (narrow < STRIDE - UNITS)
    hidden = tl.zeros((BLOCK, WIDTH), tl.float32)
    tl.store(states + (samples * STRIDE + units), hidden, is_sample & is_unit)
    x = tl.load(inputs + (samples * INPUTS + narrow), is_input, 0.0)
    for step in range(step_count):
        inputs += sample_count * INPUTS
        has_next = samples < (step_count - 1 - step) * sample_count
        next_x = tl.load(inputs + (samples * INPUTS + narrow), is_input & has_next, 0.0)  # hides the load's latency
        x = tl.where(narrow == INPUTS, 1.0, x)
        tl.store(states + (samples * STRIDE + UNITS + narrow), x, is_tail)
        z = tl.dot(round_operand(x, PRECISION), w_input, input_precision=PRECISION)
        z = tl.dot(hidden, w_hidden, z, input_precision=PRECISION)
        hidden = approximate_tanh(z) if PRECISION == "tf32" else compute_tanh(z)
        states += sample_count * STRIDE
        tl.store(states + (samples * STRIDE + units), hidden, is_sample & is_unit)
        hidden, x = round_operand(hidden, PRECISION), next_x
        if step >= first_output:
            y = tl.dot(hidden, w_output, input_precision=PRECISION) + b_output
            tl.store(outputs + (samples * OUTPUTS + narrow), y, is_sample & (narrow < OUTPUTS))
            outputs += sample_count * OUTPUTS
    tl.store(states + (samples * STRIDE + UNITS + narrow), tl.where(narrow == INPUTS, 1.0, x), is_tail)


@triton.jit
def backward_kernel(
    recurrent_weight, output_weight, states, output_gradients, deltas, scale, step_count, first_output, sample_count,
    UNITS: tl.constexpr, OUTPUTS: tl.constexpr, WIDTH: tl.constexpr, STRIDE: tl.constexpr,
    BLOCK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Write `deltas`, from `scale` times `output_gradients`, which has the shape of the forward kernel's `outputs`."""
    run = tl.program_id(0).to(tl.int64)
    samples = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[:, None]
    units, narrow = tl.arange(0, WIDTH)[None, :], tl.arange(0, NARROW)[None, :]
    unit_rows, narrow_rows = tl.arange(0, WIDTH)[:, None], tl.arange(0, NARROW)[:, None]
    is_sample, is_unit = samples < sample_count, units < UNITS

    # `recurrent_weight` is transposed in memory, since TF32 tensor cores need a contiguous inner axis.
    w_hidden = tl.load(recurrent_weight + (run * UNITS + units) * UNITS + unit_rows, is_unit & (unit_rows < UNITS), 0.0)
    output_rows = run * OUTPUTS + narrow_rows
    w_output = tl.load(output_weight + output_rows * UNITS + units, (narrow_rows < OUTPUTS) & is_unit, 0.0)
    w_hidden, w_output = round_operand(w_hidden, PRECISION), round_operand(w_output, PRECISION)

    last_row = (run * (step_count + 1) + step_count) * sample_count
    states += last_row * STRIDE
    deltas += last_row * STRIDE
    output_count = step_count - first_output
    output_gradients += ((run + 1) * output_count - 1) * sample_count * OUTPUTS
    is_output, is_tail = is_sample & (narrow < OUTPUTS), is_sample & (narrow < STRIDE - UNITS)
    dz = tl.zeros((BLOCK, WIDTH), tl.float32)
    tl.store(deltas + (samples * STRIDE + units), dz, is_sample & is_unit)
    dy = tl.load(output_gradients + (samples * OUTPUTS + narrow), is_output, 0.0)
    for index in range(step_count):
        hidden = tl.load(states + (samples * STRIDE + units), is_sample & is_unit, 0.0)
        output_gradients -= sample_count * OUTPUTS
        has_next = samples < (output_count - 1 - index) * sample_count
        next_dy = tl.load(output_gradients + (samples * OUTPUTS + narrow), is_output & has_next, 0.0)
        dy *= scale
        tl.store(deltas + (samples * STRIDE + UNITS + narrow), dy, is_tail)
        dh = tl.dot(round_operand(dy, PRECISION), w_output, input_precision=PRECISION)
        dh = tl.dot(dz, w_hidden, dh, input_precision=PRECISION)
        dz, dy = round_operand(dh * (1 - hidden * hidden), PRECISION), next_dy
        states -= sample_count * STRIDE
        deltas -= sample_count * STRIDE
        tl.store(deltas + (samples * STRIDE + units), dz, is_sample & is_unit)
    tl.store(deltas + (samples * STRIDE + UNITS + narrow), tl.zeros((BLOCK, NARROW), tl.float32), is_tail)
