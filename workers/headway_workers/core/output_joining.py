"""Joins a model's per-chunk outputs into its output on all samples, if a probe shows that the result is exact."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from headway_workers.core.splits import Split

# Takes the output of each chunk, and the chunk sizes.
Joiner = Callable[[Sequence[Any], Sequence[int]], Any]

_PROBE_SIZES = (3, 5)
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-3}  # relative to the maximum; float32 covers TF32 and autocast
_LOW_PRECISION_TOLERANCE = 2e-2


def _concatenate_leaves(axis: int, leaves: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    return torch.cat(list(leaves), axis)


def _average_leaves(leaves: Sequence[Tensor], sizes: Sequence[int]) -> Any:
    return sum(leaf * (size / sum(sizes)) for leaf, size in zip(leaves, sizes, strict=True))


def _sum_leaves(leaves: Sequence[Tensor], sizes: Sequence[int]) -> Any:
    return sum(leaves)


def _get_first_leaf(leaves: Sequence[Any], sizes: Sequence[int]) -> Any:
    return leaves[0]


def _is_close(actual: Tensor, expected: Tensor, run_axis_count: int) -> bool:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if not expected.is_floating_point() or not expected.numel():
        return torch.equal(actual, expected)
    row_count = expected.shape[:run_axis_count].numel()
    actual, expected = (tensor.reshape(row_count, -1).nan_to_num(0, 0, 0) for tensor in (actual, expected))
    tolerance = _TOLERANCES.get(expected.dtype, _LOW_PRECISION_TOLERANCE)
    return bool(((actual - expected).abs().amax(1) <= tolerance * expected.abs().amax(1)).all())


def _infer_leaf_joiner(leaves: Sequence[Any], expected: Any, run_axis_count: int) -> Joiner | None:
    if not all(isinstance(leaf, Tensor) for leaf in (*leaves, expected)):
        is_constant = all(isinstance(leaf, int | float | str | None) and leaf == expected for leaf in leaves)
        return _get_first_leaf if is_constant else None
    if any(leaf.ndim != expected.ndim for leaf in leaves):
        return None
    axes = [axis for axis in range(expected.ndim) if any(leaf.shape[axis] != expected.shape[axis] for leaf in leaves)]
    if len(axes) > 1:
        return None
    reductions: list[Joiner] = [_average_leaves, _get_first_leaf, _sum_leaves]
    candidates: list[Joiner] = [partial(_concatenate_leaves, axes[0])] if axes else reductions
    return next((join for join in candidates if _is_close(join(leaves, _PROBE_SIZES), expected, run_axis_count)), None)


def infer_joiner(predict: Callable[[Split], Any], split: Split, run_axis_count: int) -> Joiner | None:
    """Compare `predict` on two small chunks of `split` with `predict` on both together.

    Each output must be a concatenation along some axis, a mean, a sum or a constant; otherwise return None. The joiner
    returns None for chunks whose structures or shapes differ. `run_axis_count` is 1 for a stack.
    """
    if len(split) < sum(_PROBE_SIZES):
        return None
    samples = split[np.linspace(0, len(split) - 1, sum(_PROBE_SIZES)).astype(int)]
    chunks = (samples[: _PROBE_SIZES[0]], samples[_PROBE_SIZES[0] :], samples)
    leaves, structures = zip(*(tree_flatten(predict(chunk)) for chunk in chunks), strict=True)
    if any(structure != structures[0] for structure in structures):
        return None
    joiners = [_infer_leaf_joiner(column, expected, run_axis_count) for *column, expected in zip(*leaves, strict=True)]
    if not all(joiners):
        return None

    def join_outputs(outputs: Sequence[Any], sizes: Sequence[int]) -> Any:
        columns = zip(*(tree_flatten(output)[0] for output in outputs), strict=True)
        try:
            results = [joiner(column, sizes) for joiner, column in zip(joiners, columns, strict=True) if joiner]
        except (RuntimeError, ValueError):  # for instance, each chunk is padded to its longest sequence
            return None
        return tree_unflatten(results, structures[0])

    return join_outputs
