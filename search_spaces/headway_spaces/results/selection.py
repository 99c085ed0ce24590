"""Selects the points of a run's curve that determine its metrics. A trial's point may have only some metrics."""

from collections import defaultdict
from collections.abc import Sequence

from headway_spaces.results.statistics import compute_optional_mean
from headway_spaces.results.target import find_target_update, get_curve_objective
from headway_spaces.spec.model import Spec
from headway_spaces.spec.target import UPDATES_TO_TARGET
from headway_workers.benchmarks.base import GOAL_SIGNS
from headway_workers.runtime.messages import Point

_HYPERPARAMETER_CURVES = ("mu", "epsilon", "damping")  # recorded with the metrics, but not results
_CUMULATIVE_METRICS = ("cg_steps", "cg_cases")


Metrics = dict[str, float | None]  # None where a metric is undefined


def get_metrics(point: Point) -> Metrics:
    return {name: value for name, value in point.values.items() if name not in _HYPERPARAMETER_CURVES}


def get_latest_metrics(curve: Sequence[Point], spec: Spec) -> Metrics:
    """Return the last value of each metric in `curve`."""
    values = {name: value for point in curve for name, value in point.values.items()}
    return {name: value for name, value in values.items() if name not in _HYPERPARAMETER_CURVES or name == spec.metric}


def _compute_window_means(points: Sequence[Point], spec: Spec, window_size: int) -> Metrics:
    """Return the mean of the last `window_size` values of each metric."""
    series = defaultdict(list)
    for point in points:
        for name, value in point.values.items():
            series[name].append(value)
    return {
        name: last_value if name in _CUMULATIVE_METRICS else compute_optional_mean(series[name][-window_size:])
        for name, last_value in get_latest_metrics(points, spec).items()
    }


def find_best_index(points: Sequence[Point], metric: str, goal: str) -> int:
    """Return the index of the first point with the best defined value of `metric`, or 0 if there is none."""
    values = (point.values.get(metric) for point in points)
    scores = {index: GOAL_SIGNS[goal] * value for index, value in enumerate(values) if value is not None}
    return min(scores, key=scores.__getitem__, default=0)


def select_metrics(
    curve: Sequence[Point], spec: Spec, before_finish: int | None, diagnostic_point: int | None
) -> Metrics:
    """Return a finished run's metrics at the points that `spec.select` specifies.

    A metric that is absent from the selected point has its last earlier value. Under `mean_of_last`, a metric that is
    undefined at any of the points is undefined.
    """
    points = [point for point in curve if point.update != diagnostic_point]
    if spec.select == "best":
        metrics = get_latest_metrics(points[: find_best_index(points, *get_curve_objective(spec)) + 1], spec)
    elif isinstance(spec.select, dict):
        metrics = _compute_window_means(points, spec, spec.select["mean_of_last"])
    else:
        metrics = get_latest_metrics(points, spec)
    for point in curve:
        if point.update == before_finish:
            metrics |= {f"{name}_before_finish": value for name, value in get_metrics(point).items()}
    if spec.target:
        metrics[UPDATES_TO_TARGET] = find_target_update(points, spec.target)
    return metrics
