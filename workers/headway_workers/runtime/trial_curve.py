"""Builds the curve of a trial from its reports: merges repeated updates, skips replayed ones, and bounds its size."""

import math
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from headway_workers.runtime.messages import Point
from headway_workers.trials.report_reader import Report

_DENSE_VALUE_COUNT = 4096  # per metric. After these, 512 values are kept for each doubling of the count.
_STRIDE_BITS = 10
_TAIL_POINT_COUNT = 100  # the last points are always kept, for `select: {mean_of_last: N}`


@dataclass
class CurveState:
    """What a curve needs to continue in a later process.

    Attributes:
        source: The highest `Source` that the loop has used.
        complete_names: The metrics of the last point that had the default metric.
        value_counts: The number of points that have had each metric, including omitted points.
        last_values: The values of the last point.
    """

    source: int
    complete_names: list[str]
    value_counts: dict[str, int] = field(default_factory=dict)
    last_values: dict[str, float | None] = field(default_factory=dict)
    initial_metrics: dict[str, float | None] | None = None


class Curve:
    """The points of one run after `start_update`, which is the last update in the database."""

    def __init__(self, state: CurveState, goals: Mapping[str, str], start_update: int, points: list[Point]) -> None:
        self.state, self._goals, self._default_metric = state, goals, next(iter(goals))
        self._reset_points(start_update, points)

    def _reset_points(self, start_update: int, points: list[Point]) -> None:
        self._kept_points = {point.update: point for point in points}
        self._tail = deque[Point](maxlen=_TAIL_POINT_COUNT)
        self._last_points: dict[str, Point] = {}  # by metric
        self._best_points: dict[str, tuple[float, Point]] = {}  # by declared metric
        self._restored_update = self.update = points[-1].update if points else start_update
        self._late_values: dict[str, float | None] = {}

    def add_report(self, report: Report, seconds: float) -> bool:
        """Add `report`, and return whether it belongs to a new point, rather than being replayed or initial."""
        if report.source != self.state.source:
            if report.source < self.state.source:
                return False
            if not self._restored_update:
                self._reset_points(0, [])
                self.state.value_counts, self.state.initial_metrics = {}, None
            self.state.source = report.source
        values = {name: float(value) if math.isfinite(value) else None for name, value in report.values.items()}
        if report.update <= self._restored_update:
            if not self._restored_update:
                self.state.initial_metrics = (self.state.initial_metrics or {}) | values
            elif report.update == self._restored_update:
                self._late_values |= {name: values[name] for name in values.keys() - self.state.last_values.keys()}
            return False
        if report.update > self.update:
            if self._tail and self._default_metric in self._tail[-1].values:
                self.state.complete_names = list(self._tail[-1].values)
            self._tail.append(Point(report.update, int(time.time() * 1000), {}, seconds))
            self.update, self.state.last_values = report.update, self._tail[-1].values
        for name, value in values.items():
            self._add_value(self._tail[-1], name, value)
        return True

    def _add_value(self, point: Point, name: str, value: float | None) -> None:
        if name not in point.values:
            count = self.state.value_counts[name] = self.state.value_counts.get(name, 0) + 1
            if count <= _DENSE_VALUE_COUNT or not count % (1 << (count.bit_length() - _STRIDE_BITS)):
                self._kept_points[point.update] = point
        point.values[name], self._last_points[name] = value, point
        if value is not None and name in self._goals:
            score = -value if self._goals[name] == "maximize" else value
            if name not in self._best_points or score < self._best_points[name][0]:
                self._best_points[name] = score, point

    @property
    def is_point_complete(self) -> bool:
        """Whether the last point is new and has every metric that is expected at its update."""
        return bool(self._tail) and self._tail[-1].values.keys() >= set(self.state.complete_names)

    def list_points(self) -> list[Point]:
        extra_points = (*self._tail, *self._last_points.values(), *(point for _, point in self._best_points.values()))
        points = self._kept_points | {point.update: point for point in extra_points}
        return [points[update] for update in sorted(points)]

    def finish(self, max_update: int, seconds: float) -> None:
        """Keep the values that have no point: those of a loop that only reported 0, or that followed a pause."""
        values = self._late_values and self.state.last_values | self._late_values
        if not self.update:
            values, self.state.initial_metrics = self.state.initial_metrics or {}, None
        if not values or self._tail:
            return
        if self.update in self._kept_points:
            self._kept_points[self.update].values.update(values)
        elif self.update < max_update:  # the point at `start_update` is stored, and cannot be amended
            self.update += 1
            self._kept_points[self.update] = Point(self.update, int(time.time() * 1000), values, seconds)
        self.state.value_counts |= dict.fromkeys(values.keys() - self.state.value_counts.keys(), 1)

    def to_document(self, has_points: bool) -> dict[str, Any]:
        points = self.list_points() if has_points else []
        return {"state": vars(self.state), "points": [list(vars(point).values()) for point in points]}
