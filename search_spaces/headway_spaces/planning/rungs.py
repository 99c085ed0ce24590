"""Computes the rungs of a race: the updates at which cells are compared."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from headway_spaces.planning.cells import Cell
from headway_spaces.spec.model import Spec
from headway_spaces.spec.target import UPDATES_TO_TARGET
from headway_workers.optimizers import RULES
from headway_workers.schedules import Array

_LOG_TOLERANCE = math.log(1.02)  # a schedule within this factor of its final value is considered converged
_RUNG_FRACTIONS = (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.65, 0.8)  # of the run length
_MAX_FIRST_RUNG_FRACTION = 0.7
_MIN_POINTS = 10
_EMA_HORIZON_COUNT = 4  # after 4 / (1 - decay) updates, the initial weights are under 2% of the weight average


def find_unraceable_reason(cell: Cell, spec: Spec) -> str | None:
    """Return the reason that early metrics do not predict the final result of `cell`, or None if they do."""
    workload = cell.workload
    if not cell.benchmark.steady:
        return f"{workload.benchmark.name} improves abruptly and late in training"
    if not RULES[workload.rule.name].is_first_order:
        return "Hessian-free optimizers adapt their hyperparameters during training"
    if spec.select == "best":
        return "under select: best, any later point of a noisy curve may be the optimum"
    if spec.metric == UPDATES_TO_TARGET:
        return f"{UPDATES_TO_TARGET} has no curve to forecast"
    if (rate := cell.hyperparameters.rate).is_plugin:
        return f"the schedule {rate.schedule.name} is a plug-in, which may change the learning rate late in training"
    if len(get_common_points([cell])) < _MIN_POINTS or len(compute_rungs([cell], spec)) < 2:
        return "the schedules converge too late, or the curves have too few points"
    return None


def _find_convergence_update(t: Array, values: Array) -> float:
    """Return the number of updates after which `values`, sampled at `t`, stay close to their last value."""
    with np.errstate(divide="ignore", invalid="ignore"):
        is_converged = abs(np.log(values / values[-1])) <= _LOG_TOLERANCE
    return float(t[min(int(np.flatnonzero(~is_converged).max(initial=-1)) + 1, len(t) - 1)]) + 1


def _find_steady_state_update(cell: Cell, spec: Spec) -> float:
    """Return the update from which the schedules are approximately constant, except for the final drop in momentum."""
    workload, momentum, rate = cell.workload, cell.hyperparameters.momentum, cell.hyperparameters.rate
    if workload.is_trial:
        return 0  # a trial's schedules, and the unit of its updates, are unknown
    updates = workload.updates
    momentum_t = np.linspace(0, max(updates - momentum.finish - 1, 0), 1001).round()
    rate_t = np.linspace(0, updates - 1, 1001).round()
    horizons = 1 / (1 - momentum.compute_values(momentum_t, updates))
    is_averaged = str(spec.metric).startswith("ema_")
    return max(
        _find_convergence_update(momentum_t, horizons),
        _find_convergence_update(rate_t, rate.compute_values(rate_t, updates)),
        float(horizons[-1]),  # the velocity accumulates over 1 / (1 - mu) updates
        _EMA_HORIZON_COUNT / (1 - workload.ema) if workload.ema and is_averaged else 0,
    )


def get_common_points(cells: Sequence[Cell]) -> Sequence[int]:
    """Return the updates at which every one of `cells` is evaluated, in ascending order. A trial may report at any."""
    if cells[0].workload.is_trial:
        return range(1, cells[0].workload.updates + 1)
    return sorted(set.intersection(*(set(cell.workload.evaluation.points) for cell in cells)))


def compute_rungs(cells: Sequence[Cell], spec: Spec) -> list[int]:
    """Return the evaluation points at which to compare `cells` of equal length, ending with the final update."""
    length, points = cells[0].workload.updates, get_common_points(cells)
    first_target = max(_RUNG_FRACTIONS[0] * length, *(_find_steady_state_update(cell, spec) for cell in cells))
    targets = [first_target, *(fraction * length for fraction in _RUNG_FRACTIONS if fraction * length > first_target)]
    rungs = sorted({points[min(bisect_left(points, target - 1e-6), len(points) - 1)] for target in targets} | {length})
    return rungs if rungs[0] <= _MAX_FIRST_RUNG_FRACTION * length else [length]
