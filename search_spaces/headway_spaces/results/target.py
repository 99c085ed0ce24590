"""Computes the metric `updates_to_target`."""

from collections.abc import Iterable
from typing import Protocol

from headway_spaces.spec.target import UPDATES_TO_TARGET, Target
from headway_workers.benchmarks.base import GOAL_SIGNS
from headway_workers.runtime.messages import Point


class RankingSettings(Protocol):
    """The fields that a resolved spec and a result share."""

    @property
    def metric(self) -> str | None: ...
    @property
    def goal(self) -> str | None: ...
    @property
    def target(self) -> Target | None: ...


def get_curve_objective(settings: RankingSettings) -> tuple[str, str]:
    """Return the metric and the goal of the learning curves. `updates_to_target` has no curve, so use the target's."""
    source = settings.target if settings.target and settings.metric == UPDATES_TO_TARGET else settings
    return str(source.metric), str(source.goal)


def find_target_update(points: Iterable[Point], target: Target) -> int | None:
    """Return the update of the first point that is at least as good as `target.value`, or None."""
    sign = GOAL_SIGNS[str(target.goal)]
    for point in points:
        value = point.values.get(str(target.metric))
        if value is not None and sign * value <= sign * target.value:
            return point.update
    return None
