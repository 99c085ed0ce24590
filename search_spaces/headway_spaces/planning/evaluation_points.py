"""Selects the updates at which a run is evaluated. The result depends on the spec, not on hardware or slicing."""

import math

from headway_spaces import limits
from headway_spaces.errors import SpecError
from headway_spaces.spec.model import Spec
from headway_spaces.spec.target import UPDATES_TO_TARGET
from headway_workers.configs import BestPoint, Evaluation

# Evaluated samples per training sample. Evaluating a sample takes a third of the operations, at lower efficiency.
_EVAL_FRACTION = 0.03
_MIN_SAMPLES, _MIN_SAMPLES_WITH_EVAL_EVERY = 100, 1000


def plan_evaluation(
    spec: Spec, updates: int, eval_every: int | None, samples_per_update: int, before_finish: int | None
) -> Evaluation:
    """Return the evaluation points of a run. `before_finish` is an additional update to evaluate on the full splits."""
    explicit_points = {update for update in spec.eval_at or [] if update <= updates}
    point_count = (updates // eval_every if eval_every else 0) + len(explicit_points)
    if point_count > limits.MAX_CURVE_POINTS:
        message = f"{point_count:,} is over the limit of {limits.MAX_CURVE_POINTS:,} points per curve."
        raise SpecError("eval_every" if eval_every else "eval_at", f"{message} Use fewer evaluation points.")
    periodic_points = set(range(eval_every, updates, eval_every)) if eval_every else set()
    if not eval_every and not spec.eval_at:
        interval_count = min(max(updates // 1000, 20), 200)
        periodic_points = {math.ceil(index * updates / interval_count) for index in range(1, interval_count)}
    full_points = explicit_points | {updates}
    points = sorted(periodic_points | full_points)

    # The points that select the winner are evaluated on the full splits.
    target = spec.target if spec.metric == UPDATES_TO_TARGET else None
    if spec.select == "best" or target:
        full_points = set(points)
    elif isinstance(spec.select, dict):
        if (window_size := spec.select["mean_of_last"]) > len(points):
            raise SpecError("select.mean_of_last", f"{window_size} exceeds the {len(points)} points of a curve.")
        full_points |= set(points[-window_size:])

    split_count = 3 if spec.validation else 2
    sample_budget = int(_EVAL_FRACTION * updates * samples_per_update / (split_count * len(points)))
    sample_count = spec.eval_cases or max(sample_budget, _MIN_SAMPLES_WITH_EVAL_EVERY if eval_every else _MIN_SAMPLES)
    diagnostic_point = before_finish if before_finish not in points else None
    if before_finish:
        points = sorted({*points, before_finish})
        full_points.add(before_finish)
    criterion = target or spec
    best_point = BestPoint(str(criterion.metric), str(criterion.goal)) if spec.select == "best" else None
    return Evaluation(tuple(points), tuple(sorted(full_points)), sample_count, diagnostic_point, best_point)
