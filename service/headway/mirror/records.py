"""Converts sweeps and runs to MLflow names, tags, params and metrics."""

import json
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from headway.db.tables import Run, Sweep
from headway.reports.formatting import format_label
from headway_spaces.planning.configurations import split_cell_values
from headway_spaces.planning.grid import CellValues
from headway_spaces.results.cell_fields import omit_unused_momentum
from headway_spaces.results.selection import Metrics
from headway_spaces.spec.model import Spec
from headway_spaces.spec.target import UPDATES_TO_TARGET
from headway_spaces.states import RunState, SweepState
from headway_workers.runtime.messages import Point

KEY_TAG = "headway.key"  # idempotency key: identifies a created run if the response was lost
BEST_TAG, SWEEP_TAG = "headway.best", "headway.sweep"
MAX_VALUE_LENGTH = 5000  # of a param or a tag
_MAX_NAME_LENGTH = 250  # of a run, a param or a metric
_KEY_PATTERN = re.compile(r"[\w\- :][\w.\- :]*(/[\w\- :][\w.\- :]*)*")  # MLflow requires a normalized relative path

_MLFLOW_STATUSES: dict[str, str] = {
    **dict.fromkeys((RunState.FINISHED, SweepState.SUCCEEDED), "FINISHED"),
    **dict.fromkeys((RunState.DIVERGED, RunState.FAILED), "FAILED"),
    **dict.fromkeys((RunState.STOPPED, RunState.CANCELLED), "KILLED"),
}


def get_mlflow_status(state: str) -> str:
    return _MLFLOW_STATUSES.get(state, "RUNNING")


def _format_value(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:MAX_VALUE_LENGTH]


@lru_cache(maxsize=4096)
def _format_key(name: str) -> str:
    """Return a param or metric name that MLflow accepts. A changed name gets a checksum, so that it stays unique."""
    if len(name) <= _MAX_NAME_LENGTH and _KEY_PATTERN.fullmatch(name):
        return name
    return f"{re.sub(r'\W', '_', name)[: _MAX_NAME_LENGTH - 9]}_{zlib.crc32(ascii(name).encode()):08x}"


def build_identity_tags(sweep: Sweep, run: Run | None = None) -> dict[str, str]:
    """Return the tags that a run is created with."""
    tags = sweep.spec["tags"] | {SWEEP_TAG: sweep.id, "mlflow.user": sweep.owner, "mlflow.source.name": "headway"}
    if run is None:
        return tags | {KEY_TAG: sweep.id}
    if run.fresh:
        tags["headway.fresh"] = "true"
    return tags | {KEY_TAG: f"{sweep.id}-{run.id}", "mlflow.parentRunId": str(sweep.mlflow_run_id)}


@dataclass(frozen=True)
class CellDescription:
    """What the MLflow runs of one cell share."""

    label: str
    values: CellValues  # without the mu_max of an optimizer that has no momentum
    metric_names: list[str]  # that the benchmark declares
    is_trial: bool


def describe_cells(spec: Spec, cells: Sequence[CellValues]) -> Iterator[CellDescription]:
    """Yield a description of each of `cells`, which must be all the cells of the sweep."""
    benchmarks = spec.benchmarks.items()
    metric_names = {
        name: [m.name for m in benchmark.get_metrics(spec.validation > 0)] for name, benchmark in benchmarks
    }
    for values, (configuration, tuned_values) in zip(cells, split_cell_values(cells, spec.tune), strict=True):
        yield CellDescription(
            label=format_label(omit_unused_momentum(spec, values, configuration | tuned_values)),
            values=omit_unused_momentum(spec, values, values),
            metric_names=metric_names[values["benchmark"]],
            is_trial=spec.benchmarks[values["benchmark"]].trial_fields is not None,
        )


def format_run_name(run: Run, cell: CellDescription) -> str:
    suffix = f", seed {run.seed}"
    return cell.label[: _MAX_NAME_LENGTH - len(suffix)] + suffix


def build_run_params(run: Run, cell: CellDescription) -> list[Param]:
    params = cell.values | {"seed": run.seed} | ({} if cell.is_trial else {"updates": run.length})
    return [Param(_format_key(key), _format_value(value)) for key, value in params.items()]


def build_sweep_params(sweep: Sweep) -> list[Param]:
    fields = ("benchmark", "metric", "goal", "select", "search", "seeds")
    return [Param(field, _format_value(sweep.spec[field])) for field in fields]


def build_state_tags(row: Run | Sweep) -> list[RunTag]:
    tags = {"headway.state": row.state.value}
    if row.error or row.mlflow_state == "failed":
        tags["headway.error"] = _format_value(row.error or "")
    if isinstance(row, Run) and row.best:
        tags[BEST_TAG] = "true"
    return [RunTag(key, value) for key, value in tags.items()]


def has_new_state_tags(run: Run) -> bool:
    """Return whether MLflow may lack any of the tags of `build_state_tags`."""
    return run.sending or bool(run.error) or run.mlflow_state != run.state or run.best != run.mlflow_best


def build_warnings_tag(warnings: Sequence[str]) -> RunTag:
    """Return the tag even if `warnings` is empty, to overwrite the warnings from before a resume or an extension."""
    return RunTag("headway.warnings", _format_value(" ".join(warnings)))


def has_new_metrics(run: Run) -> bool:
    """Return whether `run` has unsent points, or has ended since the last send. A trial may end without a new point."""
    has_ended = run.state in (RunState.FINISHED, RunState.DIVERGED)
    return run.updates > run.mlflow_updates or (has_ended and run.mlflow_state != run.state)


def _build_final_values(sweep: Sweep, run: Run, cell: CellDescription, curve: Sequence[Point]) -> Metrics:
    """Return the values to log at the last point of an ended run. MLflow displays and sorts by the last value."""
    latest_values = {name: value for point in curve for name, value in point.values.items()}
    if run.state is RunState.DIVERGED:  # NaN sorts last in both directions
        names = [*cell.metric_names, *(name for name in latest_values if cell.is_trial or name.startswith("ema_"))]
        return dict.fromkeys([*names, *([UPDATES_TO_TARGET] if "target" in sweep.spec else [])])
    if run.state is not RunState.FINISHED:
        return {}
    final_values: Metrics = {name: None for name, value in latest_values.items() if value is None}
    final_values |= {name: value for name, value in run.metrics.items() if name not in latest_values}
    if sweep.spec["select"] != "last":
        final_values[f"selected_{sweep.spec['metric']}"] = run.metrics.get(sweep.spec["metric"])
    return final_values


def build_new_metrics(sweep: Sweep, run: Run, cell: CellDescription, curve: Sequence[Point]) -> list[Metric]:
    """Return the metrics of the points in `curve` that have not been sent."""
    if not has_new_metrics(run) or not (curve := [point for point in curve if point.update <= run.updates]):
        return []
    omitted_names = () if cell.is_trial or "mu_max" in cell.values else ("mu",)
    entries = [
        (point, name, value)
        for point in curve
        if point.update > run.mlflow_updates
        for name, value in ({"seconds": point.seconds} | point.values).items()
        if value is not None and name not in omitted_names
    ]
    final_values = _build_final_values(sweep, run, cell, curve)
    entries += [(curve[-1], name, math.nan if value is None else value) for name, value in final_values.items()]
    return [Metric(_format_key(name), value, point.timestamp, point.update) for point, name, value in entries]
