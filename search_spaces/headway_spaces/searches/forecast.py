"""Learning curves on a log scale, with their noise and forecasts.

Every quantity is a difference of logarithms, so multiplying the metric by a positive constant changes none of them.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

ROUNDING_TOLERANCE = 1e-5  # absolute tolerance of log errors, so that rounding does not break ties between accuracies
MIN_NOISE_POINTS = 5
RECENT_FRACTION = 2 / 3  # the recent window of a curve that ends at update t starts at the last point up to 2t / 3
# A maximized metric has no known upper bound, so it cannot be converted to an error rate. Its relative changes are
# multiplied by this weight instead, which equals the error rate's relative change at an accuracy of 5/6.
MAXIMIZE_WEIGHT = 5.0


def get_log_weight(goal: str | None) -> float:
    return MAXIMIZE_WEIGHT if goal == "maximize" else 1.0


@dataclass(frozen=True)
class LogCurve:
    """The log errors of consecutive points whose values have one sign. Lower is better."""

    updates: Sequence[int]
    errors: Sequence[float]
    sign: float  # of the values; curves of different signs are not comparable

    @classmethod
    def from_values(cls, updates: Sequence[int], values: Sequence[float | None], weight: float) -> LogCurve:
        """Keep the points after the last undefined value, zero or change of sign. Lower `values` are better."""
        sign, errors = math.copysign(1, next(reversed(values), None) or 0), []
        for value in reversed(values):
            if value is None or value * sign <= 0:
                break
            errors.append(weight * sign * math.log(abs(value)))
        return cls(updates[len(updates) - len(errors) :], errors[::-1], sign)

    def drop_last_point(self) -> LogCurve:
        return LogCurve(self.updates[:-1], self.errors[:-1], self.sign)

    def get_error(self, update: int) -> float:
        """Return the error at `update`, interpolated if the curve has no point there."""
        return float(np.interp(update, self.updates, self.errors))

    def has_comparable_point(self, other: LogCurve) -> bool:
        """Return whether this curve has a comparable point at the last update of `other`."""
        is_comparable = self.sign == other.sign and bool(self.updates)
        return is_comparable and self.updates[0] <= other.updates[-1] <= self.updates[-1]

    @cached_property
    def _recent_index(self) -> int:
        return max(bisect_right(self.updates, RECENT_FRACTION * self.updates[-1] + 1e-9) - 1, 0)

    @cached_property
    def recent_minimum(self) -> float:
        return min(self.errors[self._recent_index :])

    @cached_property
    def recent_noise(self) -> float:
        return self._compute_noise(self._recent_index)

    @cached_property
    def noise(self) -> float:
        """The noise of the last three quarters of the points; infinite with fewer than `MIN_NOISE_POINTS`."""
        return self._compute_noise((len(self.errors) - 1) // 4) if len(self.errors) >= MIN_NOISE_POINTS else math.inf

    def _compute_noise(self, start_index: int) -> float:
        """Return the root mean square distance of each point from the line through its two neighbors."""
        t, y = self.updates, self.errors
        residuals = [
            y[i] - y[i - 1] - (y[i + 1] - y[i - 1]) * (t[i] - t[i - 1]) / (t[i + 1] - t[i - 1])
            for i in range(max(start_index, 1), len(y) - 1)
        ]
        return math.hypot(*residuals) / math.sqrt(max(len(residuals), 1))

    def extrapolate_power_law(self, update: int) -> float:
        return self._extrapolate_error(update, math.log)

    def extrapolate_exponential(self, update: int) -> float:
        return self._extrapolate_error(update, float)

    def _extrapolate_error(self, update: int, scale: Callable[[int], float]) -> float:
        """Extrapolate the recent window linearly in `scale(update)`, with a slope of at most 0. Requires 2 points."""
        start, end = scale(self.updates[self._recent_index]), scale(self.updates[-1])
        decrease = max(self.errors[self._recent_index] - self.errors[-1], 0)
        return self.errors[-1] - decrease * (scale(update) - end) / (end - start)

    def compute_slowdown(self, slow_curve: LogCurve, rate_ratio: float | None) -> float:
        """Return the ratio, at least 1, of the updates that `slow_curve` and this curve take to reach its last error.

        If this curve had reached that error by its first point, return `rate_ratio` instead, unless it is None.
        """
        update, threshold = slow_curve.updates[-1], slow_curve.errors[-1] + ROUNDING_TOLERANCE
        if rate_ratio and self.errors[0] <= threshold:
            return rate_ratio
        threshold_updates = (t for t, error in zip(self.updates, self.errors, strict=True) if error <= threshold)
        return max(update / next(threshold_updates, update), 1)

    def get_minimum_until(self, update: float) -> float:
        """Return the lowest error up to the first point at or after `update`."""
        return min(self.errors[: bisect_left(self.updates, update) + 1])
