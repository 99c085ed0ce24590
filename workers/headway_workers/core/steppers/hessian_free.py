"""One update of Hessian-free optimization, for a stack of one run (Martens, 2010; Sutskever et al., 2013)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from headway_workers.core.steppers.base import StackState
from headway_workers.core.steppers.conjugate_gradients import Solution, minimize_quadratic
from headway_workers.core.steppers.gauss_newton import ChunkSource, Curvature
from headway_workers.optimizers.hessian_free import find_stage

Objective = Callable[[Tensor | float], float]  # as a function of the change in theta

_METRIC_NAMES = ("damping", "cg_steps", "cg_cases", "mu", "epsilon")
# Keeps lambda within the range of float32 during the thousands of updates that may follow convergence.
_DAMPING_RANGE = (1e-15, 1e15)


class HessianFreeStepper:
    """Minimizes a damped Gauss-Newton model of the objective with conjugate gradients at each update."""

    def __init__(self, stack: StackState) -> None:
        self._stack, self._curvature = stack, Curvature(stack)
        self._options = stack.context.workload.rule.options
        decay_masks = {name: torch.full_like(tensor, tensor.ndim > 2) for name, tensor in stack.params.items()}
        self._weight_decay = stack.runs[0].weight_decay * self._curvature.flatten_params(decay_masks)
        self.state = {name: self._weight_decay.new_zeros(1, dtype=torch.float64) for name in _METRIC_NAMES}
        self.state["damping"].fill_(self._options["damping"])
        self.state["iterate"] = torch.zeros_like(self._weight_decay)[None]

    def _select_chunk(self, chunk_count: int, update: int, draws: tuple[Tensor, ...]) -> tuple[ChunkSource, int]:
        """Return the chunk of `update` and its size. For generated data, the chunk is the batch."""
        context = self._stack.context
        if "train" not in context.data.splits:
            inputs, targets = context.data.build_batches(*draws)
            return lambda: [(inputs[0], targets[0])], inputs.shape[1]
        train = context.data.splits["train"]
        chunk_count = min(chunk_count, len(train))
        # Strided, since a dataset may be sorted by subject or class.
        chunk = train[np.arange(update % chunk_count, len(train), chunk_count)]
        return lambda: context.data.iter_chunks(chunk, context.get_chunk_size(1)), len(chunk)

    def step(self, mu: Tensor, epsilon: Tensor, t: Tensor, *draws: Tensor) -> None:
        curvature, state, update = self._curvature, self.state, int(t)
        stage, stage_factor = find_stage(self._options, update)
        decay, damping = stage.weight_decay_factor * self._weight_decay, float(state["damping"])
        momentum, step_size = min(float(mu), stage.mu), float(epsilon) * stage_factor
        batch, _ = self._select_chunk(stage.gradient_chunks, update, draws)
        chunk, chunk_size = self._select_chunk(stage.curvature_chunks, update, draws)
        theta = curvature.flatten_params(self._stack.params)

        def compute_objective(delta: Tensor | float, iter_chunks: ChunkSource) -> float:
            params = theta + delta
            return curvature.compute_loss(params, iter_chunks) + float((decay * params) @ params) / 2

        g = curvature.compute_gradient(theta, batch) + decay * theta
        preconditioner = (curvature.compute_squared_gradient(theta, batch) + damping + decay) ** 0.75
        multiply_curvature, diagonal = curvature.build_gauss_newton_product(theta, chunk), decay + damping
        start = momentum * state["iterate"][0]

        def multiply_damped(v: Tensor) -> Tensor:
            return multiply_curvature(v).addcmul_(diagonal, v)

        solution = minimize_quadratic(multiply_damped, g, start, preconditioner, stage.cg_steps)

        d, q = _select_iterate(solution, lambda delta: compute_objective(delta, batch))
        predicted_change = q - damping * float(d @ d) / 2
        rho = float("nan")
        if predicted_change < 0:
            rho = (compute_objective(d, chunk) - compute_objective(0.0, chunk)) / predicted_change
        # A step that overfits its chunk has a high rho, so with rho alone lambda would decrease until divergence. Near
        # an optimum any step increases the loss of other chunks, so check only while lambda is below its initial value.
        has_other_chunks = stage.gradient_chunks > 1 and "train" in self._stack.context.data.splits
        if has_other_chunks and damping < self._options["damping"]:
            next_chunk, _ = self._select_chunk(stage.gradient_chunks, update + 1, draws)
            rho = rho if compute_objective(step_size * d, next_chunk) <= compute_objective(0.0, next_chunk) else 0.0
        factor = self._options["damping_factor"]
        state["damping"].mul_(factor if rho > 0.75 else 1 if rho >= 0.25 else 1 / factor).clamp_(*_DAMPING_RANGE)
        if stage.has_line_search:
            step_size = _search_step_size(lambda delta: compute_objective(delta, batch), d, float(g @ d), step_size)
        if step_size:
            for name, tensor in curvature.unflatten_params(theta + step_size * d).items():
                self._stack.params[name].copy_(tensor)

        state["iterate"].copy_(solution.iterates[-1])
        state["cg_steps"].add_(solution.step_count)
        state["cg_cases"].add_(solution.step_count * chunk_size)
        state["mu"].fill_(momentum)
        state["epsilon"].fill_(step_size)

    def collect_metrics(self) -> dict[str, Tensor]:
        return {name: self.state[name] for name in _METRIC_NAMES}


def _select_iterate(solution: Solution, compute_objective: Objective) -> tuple[Tensor, float]:
    """Backtrack from the last iterate until the objective increases. Return the selected iterate and its q."""
    index = len(solution.iterates) - 1
    value = compute_objective(solution.iterates[index])
    while index:
        previous_value = compute_objective(solution.iterates[index - 1])
        if previous_value > value:
            break
        index, value = index - 1, previous_value
    return solution.iterates[index], solution.values[index]


def _search_step_size(compute_objective: Objective, d: Tensor, slope: float, step_size: float) -> float:
    """Return the first step size that satisfies the Armijo condition, or 0 after 60 reductions."""
    initial_value = compute_objective(0.0)
    for _ in range(60):
        if compute_objective(step_size * d) <= initial_value + 0.01 * step_size * slope:
            return step_size
        step_size *= 0.8
    return 0.0
