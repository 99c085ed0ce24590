"""Preconditioned conjugate gradients, with the stopping rule of Martens (2010)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Solution:
    """The iterates that are candidates for backtracking, and the step count."""

    iterates: list[Tensor]  # at steps ceil(5 x 1.3^j), and at the last step
    values: list[float]  # q at each iterate
    step_count: int


def minimize_quadratic(
    multiply_matrix: Callable[[Tensor], Tensor], g: Tensor, start: Tensor, preconditioner: Tensor, max_steps: int
) -> Solution:
    """Minimize q(d) = d'Bd / 2 + g'd. `multiply_matrix` computes Bv, and `preconditioner` approximates diag(B)."""
    d = start
    residual = multiply_matrix(d) + g
    values = [float(d @ (residual + g)) / 2]
    z = residual / preconditioner
    direction, rz = -z, float(residual @ z)
    iterates: dict[int, Tensor] = {}
    next_saved_step, step_count = 5.0, 0
    while step_count < max_steps:
        curvature_product = multiply_matrix(direction)
        curvature = float(direction @ curvature_product)
        step_count += 1
        if not curvature > 0 or rz == 0:
            break
        d = d.add(direction, alpha=rz / curvature)
        residual = residual.add(curvature_product, alpha=rz / curvature)
        values.append(float(d @ (residual + g)) / 2)
        if step_count == math.ceil(next_saved_step):
            iterates[step_count] = d
            next_saved_step *= 1.3
        k = max(10, math.ceil(step_count / 10))
        if step_count > k and values[-1 - k] < 0 and values[-1] - values[-1 - k] > 0.0005 * k * values[-1]:
            break
        z = residual / preconditioner
        rz, previous_rz = float(residual @ z), rz
        direction = direction.mul_(rz / previous_rz).sub_(z)
    iterates[len(values) - 1] = d
    return Solution(list(iterates.values()), [values[step] for step in iterates], step_count)
