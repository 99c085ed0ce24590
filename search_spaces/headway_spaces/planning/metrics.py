"""Resolves the `metric`, `goal` and `target` of a spec."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from headway_spaces.errors import SpecError
from headway_spaces.planning.grid import Subgrid
from headway_spaces.spec.fields import find_field_name
from headway_spaces.spec.model import Spec
from headway_spaces.spec.target import UPDATES_TO_TARGET, Target
from headway_spaces.spec.validators import parse_choice
from headway_workers.benchmarks.base import Metric

_EMA_PREFIX = "ema_"


def resolve_metrics(spec: Spec, subgrids: Sequence[Subgrid]) -> tuple[Spec, Metric]:
    """Return `spec` with `metric`, `goal` and `target` resolved, and the metric whose curve selects the winners."""
    has_ema = all(None not in subgrid.axes.get("ema", [None]) for subgrid in subgrids)
    if not (metrics := _find_common_metrics(spec, spec.validation > 0, has_ema)):
        raise SpecError("benchmark", f"{', '.join(spec.benchmarks)} have no metric in common. Use separate sweeps.")
    target = spec.target
    if spec.metric and find_field_name(spec.metric, [UPDATES_TO_TARGET]):
        if target is None:
            raise SpecError("metric", f"{UPDATES_TO_TARGET} requires target. Add a value, such as target: 0.5.")
        if spec.goal == "maximize":
            hint = "Remove goal. To set the direction of the target's metric, write target: {value: ..., goal: ...}."
            raise SpecError("goal", f"{UPDATES_TO_TARGET} is always minimized. {hint}")
        metric = _select_metric("target.metric", target.metric, metrics, spec)
        target = Target(target.value, metric.name, target.goal or metric.goal)
        return replace(spec, metric=UPDATES_TO_TARGET, goal="minimize", target=target), metric
    metric = _select_metric("metric", spec.metric, metrics, spec)
    goal = spec.goal or metric.goal
    if target:
        target_metric = _select_metric("target.metric", target.metric or metric.name, metrics, spec)
        default_goal = goal if target_metric == metric else target_metric.goal
        target = Target(target.value, target_metric.name, target.goal or default_goal)
    return replace(spec, metric=metric.name, goal=goal, target=target), metric


def _find_common_metrics(spec: Spec, has_validation: bool, has_ema: bool) -> dict[str, Metric]:
    first, *rest = (benchmark.get_metrics(has_validation) for benchmark in spec.benchmarks.values())
    other_names = [{metric.name for metric in metrics} for metrics in rest]
    metrics = [metric for metric in first if all(metric.name in names for names in other_names)]
    ema_metrics = [replace(metric, name=_EMA_PREFIX + metric.name) for metric in metrics if has_ema]
    return {metric.name: metric for metric in (*metrics, *ema_metrics)}


def _select_metric(field: str, name: str | None, metrics: Mapping[str, Metric], spec: Spec) -> Metric:
    """Return the metric `name`, by default the first. If it needs another spec field, the error names that field."""
    if name is None:
        return next(iter(metrics.values()))
    if not find_field_name(name, metrics) and not spec.has_trial:
        if find_field_name(name, _find_common_metrics(spec, spec.validation > 0, has_ema=True)):
            raise SpecError(field, f"{name} requires a weight average in every cell. Add ema: 0.999.")
        if find_field_name(name, _find_common_metrics(spec, has_validation=True, has_ema=True)):
            raise SpecError(field, f"{name} requires held-out data. Add validation: 0.1.")
    return metrics[parse_choice(field, name, metrics)]
