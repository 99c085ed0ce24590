"""The state of a cell at one rung of a race."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from headway_spaces.results.alignment import align_curves
from headway_spaces.results.statistics import compute_mean
from headway_spaces.searches.base import Curve, RunHistory
from headway_spaces.searches.forecast import LogCurve
from headway_spaces.states import OPEN_RUN_STATES, RunState


@dataclass(frozen=True)
class Bracket:
    """The settings that the competing cells share."""

    updates: Sequence[int] | None  # the evaluation points common to all cells; None for trials, which choose their own
    rungs: Sequence[int]
    log_weight: float
    window_size: int  # the number of final points whose mean is a finished run's score
    diagnostic_point: int | None  # excluded from that window
    is_step_proportional: bool  # whether the step size is known to be proportional to epsilon

    @property
    def length(self) -> int:
        return self.rungs[-1]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A cell at one rung. Later points are ignored, even if the cell's runs have been trained further."""

    bracket: Bracket
    series: str  # equal for cells that differ only in epsilon
    epsilon: float
    runs: Sequence[RunHistory]
    run_curves: Sequence[Curve]  # lower is better
    has_diverged_extra_run: bool  # whether a run that `confirm` added to the finished cell has diverged
    update: int

    @cached_property
    def is_finished(self) -> bool:
        """Whether every run ends at or before the rung. A trial's loop may return before the bracket's length."""
        return self.update == self.bracket.length or all(run.length <= self.update for run in self.runs)

    @cached_property
    def has_failed(self) -> bool:
        has_diverged = any(run.state is RunState.DIVERGED and run.updates <= self.update for run in self.runs)
        has_error = any(run.state is RunState.FAILED and run.updates < self.update for run in self.runs)
        return has_diverged or has_error or (self.has_diverged_extra_run and self.is_finished)

    def get_targets(self) -> dict[int, int]:
        """Return the target update, by run id, of each run that has not reached the rung."""
        pending_runs = (run for run in self.runs if run.state in OPEN_RUN_STATES and run.updates < self.update)
        return {} if self.has_failed else {run.id: self.update for run in pending_runs}

    @cached_property
    def _visible_curves(self) -> list[Curve]:
        """Each run's curve up to the rung."""
        if self.bracket.updates is None:
            return [{t: value for t, value in curve.items() if t <= self.update} for curve in self.run_curves]
        updates = [update for update in self.bracket.updates if update <= self.update]
        return [{update: curve.get(update) for update in updates} for curve in self.run_curves]

    @cached_property
    def _mean_curve(self) -> Curve:
        if self.bracket.updates is None:
            updates, values = align_curves(self._visible_curves)
            return dict(zip(updates, map(_compute_finite_mean, values.tolist()), strict=True))
        curves = self._visible_curves
        return {update: _compute_finite_mean([curve[update] for curve in curves]) for update in curves[0]}

    @cached_property
    def score(self) -> float | None:
        """The mean over seeds at the rung or, once finished, the deciding value. None if any term is undefined."""
        if not self.is_finished:
            return next(reversed(list(self._mean_curve.values())), None)
        run_scores = []
        for curve in self._visible_curves:
            values = [value for update, value in curve.items() if update != self.bracket.diagnostic_point]
            run_scores.append(_compute_finite_mean(values[-self.bracket.window_size :]))
        return _compute_finite_mean(run_scores)

    @cached_property
    def curve(self) -> LogCurve:
        """The log curve without the final point, which uses the full split while paused cells use a subset."""
        curve = LogCurve.from_values(list(self._mean_curve), list(self._mean_curve.values()), self.bracket.log_weight)
        return curve.drop_last_point() if self.is_finished else curve


def _compute_finite_mean(values: Sequence[float | None]) -> float | None:
    finite_values = [value for value in values if value is not None and math.isfinite(value)]
    return compute_mean(finite_values) if values and len(finite_values) == len(values) else None
