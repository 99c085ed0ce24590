"""`are_equal_tensors` on tensors that are large enough to be compared as 64-bit words."""

import pytest
import torch

from headway_workers.core.state.contents import are_equal_tensors
from headway_workers.core.state.copy_on_write import clone_lazily, is_copy_on_write


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.complex64])
@pytest.mark.parametrize("view", [slice(None), slice(1, None), slice(1, -3), slice(None, None, 2)])
def test_values_are_compared_with_nans_equal(dtype, view):
    first, second = (torch.ones(2**17, dtype=dtype)[view] for _ in range(2))
    cases = [(1, 1, True), (1, 2, False), (0.0, -0.0, True), (torch.nan, -torch.nan, True), (torch.nan, 1, False)]
    for first[-1], second[-1], is_equal in cases:
        assert are_equal_tensors(first, second) == are_equal_tensors(second, first) == is_equal


def test_comparison_allocates_no_private_copy():
    original = torch.ones(2**17)
    clone = clone_lazily(original)
    assert are_equal_tensors(clone, torch.ones(2**17))
    assert not are_equal_tensors(clone, torch.zeros(2**17))
    assert is_copy_on_write(clone)
