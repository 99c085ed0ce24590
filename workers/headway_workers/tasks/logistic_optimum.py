"""The optimum of L2-penalized logistic regression, which is the baseline of the excess risk."""

from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from headway_workers.core.kernels.matmul import matmul
from headway_workers.core.losses import CrossEntropy
from headway_workers.core.task import Params

_CLASS_COUNT = 10
_CURVATURE = 0.01  # a typical p (1 - p) near the optimum; affects only the convergence rate of L-BFGS


def find_logistic_optimum(iter_chunks: Callable[[], Iterable[tuple[Tensor, Tensor]]], weight_decay: float) -> Params:
    """Minimize with L-BFGS, in preconditioned coordinates with centered inputs and nearly isotropic curvature."""
    from scipy.optimize import minimize

    subset = torch.cat([inputs for inputs, _ in islice(iter_chunks(), 4)])
    mean = subset.mean(0)
    centered_inputs = (subset - mean)[None]
    covariance = matmul(centered_inputs.mT, centered_inputs)[0].double() / len(subset)
    hessian = _CURVATURE * covariance + weight_decay * torch.eye(len(mean), device=mean.device)
    cholesky_factor = torch.linalg.cholesky(hessian)
    loss = CrossEntropy()

    def unpack_parameters(point: NDArray[np.float64]) -> tuple[Tensor, Tensor]:
        u = torch.from_numpy(point).to(mean.device).view(_CLASS_COUNT, -1)
        weight = torch.linalg.solve_triangular(cholesky_factor, u[:, 1:], upper=False, left=False)
        return weight, u[:, 0] / _CURVATURE**0.5 - weight @ mean.double()

    def compute_objective(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        weight, bias = unpack_parameters(point)
        stacked_weight, stacked_bias = weight.to(mean.dtype)[None], bias.to(mean.dtype)[None]
        total_loss, sample_count = bias.new_zeros(()), 0
        g_weight, g_bias = torch.zeros_like(weight), torch.zeros_like(bias)
        for inputs, labels in iter_chunks():
            logits = matmul(inputs[None], stacked_weight.mT, stacked_bias)
            total_loss += len(inputs) * loss(logits[0].double(), labels)
            delta = loss.compute_gradient(logits, labels[None])
            g_weight += matmul(delta.mT, inputs[None])[0]
            g_bias += delta[0].sum(0)
            sample_count += len(inputs)
        g_bias /= sample_count
        g_weight = g_weight / sample_count + weight_decay * weight - g_bias[:, None] * mean
        g_u = torch.linalg.solve_triangular(cholesky_factor.mT, g_weight, upper=True, left=False)
        value = total_loss / sample_count + weight_decay / 2 * weight.square().sum()
        return float(value), torch.cat([g_bias[:, None] / _CURVATURE**0.5, g_u], 1).cpu().numpy().ravel()

    initial_point = np.zeros(_CLASS_COUNT * (len(mean) + 1))
    options = {"ftol": 2e-8, "gtol": 0, "maxiter": 2000}
    result = minimize(compute_objective, initial_point, jac=True, method="L-BFGS-B", options=options)
    weight, bias = unpack_parameters(result.x)
    return {"0.weight": weight.to(mean.dtype), "0.bias": bias.to(mean.dtype)}
