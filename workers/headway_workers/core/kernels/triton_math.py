"""Elementwise Triton functions that several kernels share. Importing this module imports Triton."""

# mypy: disable-error-code="no-untyped-def,untyped-decorator,import-untyped"

import triton
import triton.language as tl


@triton.jit
def round_operand(x, PRECISION: tl.constexpr):
    """Round to the nearest TF32 value. A tensor core truncates, and that bias would accumulate over the layers."""
    if PRECISION == "tf32":
        # Adding half a unit to the integer representation instead would turn a NaN into 0.
        power_of_two = (x.to(tl.int32, bitcast=True) & -(2**23)).to(tl.float32, bitcast=True)
        x = ((x + power_of_two * 0.00048828125).to(tl.int32, bitcast=True) & -(2**13)).to(tl.float32, bitcast=True)
    return x


@triton.jit
def compute_tanh(z):
    """Return tanh to float32 precision. The exponential form cancels near 0, where a Taylor series replaces it."""
    square = z * z
    series = z + z * square * (-1 / 3 + square * (2 / 15 - square * (17 / 315)))
    return tl.where(square < 0.04, series, 1 - 2 / (tl.exp(2 * z) + 1))
