"""The checks of `support.triton_kernels` can fail."""

import pytest
import torch

from support.triton_kernels import compile_kernels, interpret_kernels, triton

tl = triton.language


@triton.jit
def sum_sigmoids(source, target, SIZE: tl.constexpr):
    tl.store(target, tl.sigmoid(tl.load(source + tl.arange(0, SIZE))).sum(0))


def test_the_interpreter_executes_a_kernel_and_detects_an_out_of_bounds_load():
    source, target = torch.linspace(-1, 2, 16), torch.zeros(1)
    with interpret_kernels():
        sum_sigmoids[(1,)](source, target, 16)
        assert target.item() == pytest.approx(source.sigmoid().sum().item())
        with pytest.raises(triton.InterpreterError, match="out of bounds"):
            sum_sigmoids[(1,)](source, target, 32)


@pytest.mark.slow
def test_compilation_detects_excess_shared_memory(monkeypatch):
    monkeypatch.setattr("support.triton_kernels.MAX_SHARED_BYTES", {90: 0})
    with compile_kernels(90), pytest.raises(AssertionError, match="shared bytes; sm_90 has 0"):
        sum_sigmoids[(1,)](torch.zeros(256), torch.zeros(1), 256)
