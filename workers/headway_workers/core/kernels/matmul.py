"""Batched matrix products, dispatched to the fastest library on this CPU.

`torch.matmul` calls MKL, which on AMD processors has less than half the throughput of oneDNN (also bundled with torch)
and of NumPy's OpenBLAS. oneDNN has a higher per-call overhead and copies a transposed left operand, so the library is
selected per shape class.
"""

import itertools
import time
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

MatmulKernel = Callable[..., Tensor]

_MIN_LARGE_MULTIPLICATIONS = 3_000_000
_MIN_SMALL_MULTIPLICATIONS = 50_000
_MAX_UNPACKED_MULTIPLICATIONS = 1_000_000  # OpenBLAS on AVX-512 skips packing up to this size, and is 20% faster
_MAX_THIN_ELEMENTS = 128 * 128  # in the result


def _add_bias(output: Tensor, bias: Tensor | None) -> Tensor:
    return output if bias is None else output.add_(bias[:, None])


def _multiply_torch(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return _add_bias(a @ b, bias)


def _multiply_numpy(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return _add_bias(torch.from_numpy(np.matmul(a.numpy(), b.numpy())), bias)


def _multiply_numpy_tiled(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Sum the products of tiles that are small enough to skip packing. For a long inner axis and a small result."""
    tile_size = _MAX_UNPACKED_MULTIPLICATIONS // (a.shape[1] * b.shape[2])
    end = a.shape[2] // tile_size * tile_size
    a_tiles, b_tiles = a[..., :end].unflatten(2, (-1, tile_size)), b[:, :end].unflatten(1, (-1, tile_size))
    tile_sum = _multiply_numpy(a_tiles.transpose(1, 2), b_tiles).sum(1)
    return _add_bias(tile_sum.add_(_multiply_numpy(a[..., end:], b[:, end:])), bias)


def _multiply_onednn(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    linear, weights = torch.ops.mkldnn._linear_pointwise.default, b.mT.unbind()
    if not (weights[0].is_contiguous() or weights[0].mT.is_contiguous()):  # other strides use a much slower kernel
        weights = b.contiguous().mT.unbind()
    if a.shape[0] == len(weights) == 1:
        return linear(a, weights[0], None if bias is None else bias[0], "none", [], "")
    pairs = zip(itertools.cycle(a), itertools.cycle(weights), range(max(len(a), len(b))))
    return _add_bias(torch.stack([linear(x, weight, None, "none", [], "") for x, weight, _ in pairs]), bias)


_OPERAND_FACTORIES: dict[str, Callable[[], tuple[Tensor, Tensor]]] = {
    "small": lambda: (torch.ones(1, 100, 100), torch.ones(1, 100, 100)),
    "large": lambda: (torch.ones(1, 256, 512), torch.ones(1, 512, 512)),
    "transposed": lambda: (torch.ones(1, 256, 512).mT, torch.ones(1, 256, 512)),
    "long": lambda: (torch.ones(1, 8000, 101).mT, torch.ones(1, 8000, 103)),
}


@cache
def _find_fastest_kernel(shape_class: str) -> MatmulKernel:
    """Time the kernels once per process. A 10% margin keeps the selection, and thus the rounding, reproducible."""
    candidates: list[MatmulKernel] = [_multiply_torch, _multiply_numpy]
    has_onednn = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    if has_onednn and shape_class != "small":
        candidates.insert(1, _multiply_onednn)
    if shape_class == "long":
        candidates.append(_multiply_numpy_tiled)
    a, b = _OPERAND_FACTORIES[shape_class]()
    durations = dict.fromkeys(candidates, float("inf"))
    for kernel in candidates * (60 if shape_class == "small" else 8):
        start = time.perf_counter()
        kernel(a, b)
        durations[kernel] = min(durations[kernel], time.perf_counter() - start)
    fastest_kernel = candidates[0]
    for kernel in candidates:
        if 1.1 * durations[kernel] < durations[fastest_kernel]:
            fastest_kernel = kernel
    return fastest_kernel


def is_host_tensor(tensor: Tensor) -> bool:
    """Return whether NumPy can access the memory of `tensor`, which must be on the CPU and not being traced."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def _select_kernel(a: Tensor, b: Tensor) -> MatmulKernel:
    element_count = a.shape[-2] * b.shape[2]
    multiplication_count = element_count * b.shape[1]
    if not is_host_tensor(a) or multiplication_count < _MIN_SMALL_MULTIPLICATIONS or a.dtype != torch.float32:
        return _multiply_torch
    if multiplication_count < _MIN_LARGE_MULTIPLICATIONS:
        return _find_fastest_kernel("small")
    shape_class = "large" if a.stride(-1) == 1 else "transposed" if element_count > _MAX_THIN_ELEMENTS else "long"
    return _find_fastest_kernel(shape_class)


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return a @ b + bias for a [run or 1, m, k], b [run or 1, k, n] and bias [run, n]. Does not support autograd."""
    return _select_kernel(a, b)(a, b, bias)


def build_step_matmul(sources: Tensor, b: Tensor, targets: Tensor) -> Callable[[int], object]:
    """Return a function of t that sets targets[:, t] = sources[:, t] @ b, with low per-call overhead."""
    kernel = _select_kernel(sources, b)
    if kernel is _multiply_numpy:
        row_count = sources.shape[2]
        max_rows = _MAX_UNPACKED_MULTIPLICATIONS // b[0].numel()
        tile_count = next((n for n in (1, 2, 4) if row_count % n == 0 and row_count // n <= max_rows), 1)
        left, out = (list(x.unflatten(2, (tile_count, -1)).numpy().swapaxes(0, 1)) for x in (sources, targets))
        right = b[:, None].numpy()
        return lambda t: np.matmul(left[t], right, out=out[t])
    source_steps, target_steps = sources.unbind(1), targets.unbind(1)
    if kernel is _multiply_torch:
        return lambda t: torch.bmm(source_steps[t], b, out=target_steps[t])
    return lambda t: target_steps[t].copy_(kernel(source_steps[t], b))
