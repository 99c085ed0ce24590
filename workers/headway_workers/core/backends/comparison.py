"""Compares a fast backend's tensors with the reference backend's, allowing for rounding."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from headway_workers.core.backends.base import PARAM, Backend
from headway_workers.core.context import TrainingContext
from headway_workers.core.task import Params

_SENSITIVITY_FACTOR = 3


class Tolerances(NamedTuple):
    relative: float  # to a tensor's norm
    noise_floor: float  # relative to the total gradient norm; a bias before normalization has only a noise gradient
    perturbation: float  # relative; above the rounding error of the precision


DEFAULT_TOLERANCES = Tolerances(1e-3, 1e-6, 1e-5)
TF32_TOLERANCES = Tolerances(2e-2, 1e-4, 2**-9)
BFLOAT16_TOLERANCES = Tolerances(3e-2, 2**-8, 2**-8)


def get_tolerances(backend: Backend) -> Tolerances:
    """Return the tolerances without TF32. A single bfloat16 run uses the reference backend's kernels and rounding."""
    is_rounding_different = backend.context.workload.precision == "bfloat16" and len(backend.runs) > 1
    return BFLOAT16_TOLERANCES if is_rounding_different else DEFAULT_TOLERANCES


@contextmanager
def disable_tf32(context: TrainingContext) -> Iterator[None]:
    """Disable TF32 temporarily, since its rounding error is close to the tolerance and would mask a difference."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        context.activate()


def slice_row(tensors: Params, row: int) -> Params:
    """Return one run of [run, ...] tensors, as views of shape [1, ...]."""
    return {name: tensor[row : row + 1] for name, tensor in tensors.items()}


def compute_distance(first: Tensor, second: Tensor | float) -> float:
    """Return the Euclidean distance. Equal infinities, as in an attention mask, contribute zero."""
    difference = (first.double() - second).where(first != second, 0)
    return float(difference.nan_to_num(math.inf).norm())


def compute_finite_norm(tensor: Tensor) -> float:
    """Return the Euclidean norm of the finite elements."""
    return float(tensor.double().nan_to_num(0, 0, 0).norm())


def find_mismatch(
    actual: Params, expected: Params, relative: float, floors: Mapping[str, float], perturbed_results: Iterable[Params]
) -> str | None:
    """Return the name of a tensor that differs by more than `relative` times its norm plus its entry in `floors`.

    Near an optimum or a ReLU's discontinuous derivative, rounding alone can exceed that tolerance. A difference is
    therefore accepted if one of `perturbed_results`, the expected tensors after a small perturbation of the parameters,
    has a comparable difference. They are consumed only as far as needed.
    """
    excesses = {}
    for name, tensor in expected.items():
        tolerance = relative * compute_finite_norm(tensor) + floors[name]
        if (distance := compute_distance(actual[name], tensor)) > tolerance:
            excesses[name] = distance - tolerance
    for tensors in perturbed_results if excesses else ():
        sensitivities = {name: compute_distance(tensors[name], expected[name]) for name in excesses}
        excesses = {name: x for name, x in excesses.items() if x > _SENSITIVITY_FACTOR * sensitivities[name]}
        if not excesses:
            break
    return next(iter(excesses), None)


def iter_perturbed_checkpoints(checkpoint: Params, perturbation: float) -> Iterator[Params]:
    """Yield four versions of `checkpoint`, whose parameters have relative noise of the scale `perturbation`."""
    params = {name: tensor for name, tensor in checkpoint.items() if name.startswith(PARAM)}
    generator = torch.Generator().manual_seed(0)
    for _ in range(2):
        noise = {name: torch.randn(p.shape, generator=generator).to(p) for name, p in params.items()}
        for sign in (1, -1):
            yield checkpoint | {name: p * (1 + sign * perturbation * noise[name]) for name, p in params.items()}
