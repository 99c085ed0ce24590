"""Means over seeds, their confidence intervals, and the test for ties. docs/error-bars.md states the methods."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

_ALPHA = 0.05
_MAX_EXPONENT = 700  # math.exp overflows above about 709.8


def compute_mean(values: Sequence[float]) -> float:
    """Return the mean. The result is exact for equal values, and does not overflow for those of a diverging run."""
    return values[0] + math.fsum((value - values[0]) / len(values) for value in values)


def compute_optional_mean(values: Sequence[float | None]) -> float | None:
    """Return None if `values` is empty or contains None: dropping an undefined value would bias the mean."""
    defined_values = [value for value in values if value is not None]
    return compute_mean(defined_values) if defined_values and len(defined_values) == len(values) else None


@lru_cache(maxsize=1024)
def _compute_t_quantile(degrees_of_freedom: int, upper_tail: float) -> float:
    from scipy.special import stdtrit  # deferred: planning does not need SciPy, which is slow to import

    return float(-stdtrit(degrees_of_freedom, upper_tail))


def _compute_half_width(values: Sequence[float]) -> float:
    value_count, mean = len(values), compute_mean(values)
    standard_error = math.hypot(*(value - mean for value in values)) / math.sqrt(value_count * (value_count - 1))
    return _compute_t_quantile(value_count - 1, _ALPHA / 2) * standard_error


def compute_ci95(values: Sequence[float], *, is_minimized: bool = False) -> tuple[float, float] | None:
    """Return a 95% interval for the mean, or None for fewer than two values or on overflow.

    This is Student's t interval. If `is_minimized` and all values are positive, the interval is computed on the log
    scale: mean * exp(+-t * sd(log values) / sqrt(n)). If the smallest value is 0, the lower bound is clamped to 0.
    """
    if len(values) < 2:
        return None
    mean = compute_mean(values)
    if is_minimized and min(values) > 0:
        exponent = _compute_half_width([math.log(value) for value in values])
        factor = math.exp(exponent) if exponent < _MAX_EXPONENT else math.inf
        low, high = mean / factor, mean * factor
    else:
        half_width = _compute_half_width(values)
        low, high = mean - half_width, mean + half_width
        if is_minimized and min(values) == 0:
            low = max(low, 0.0)
    return (low, high) if math.isfinite(low) and math.isfinite(high) else None


def find_tied_rows(scores: Sequence[Sequence[float]], sign: int) -> list[int]:
    """Return the indices of the rows that are not significantly worse than row 0, which is the winner.

    `scores` is [cell, seed]; `sign` is 1 to minimize and -1 to maximize. The variance is pooled over the better
    half of the rows, so that a noisy row cannot tie through its high variance. Each row of the worse half undergoes
    a one-sided t test at 5% / (rows - 1), on the log scale if a minimized metric is positive. The test repeats on the
    remaining rows until none is rejected, so the variance is estimated from rows with similar means. For two rows,
    the procedure is a paired t test.
    """
    values, means = np.array(scores, dtype=float), np.array([compute_mean(row) for row in scores], dtype=float)
    if sign > 0 and values.min() > 0:
        values, means = np.log(values), np.log(means)
    scale = np.abs(values).max() / 1e100  # keeps the squared residuals finite
    if scale > 1:
        values, means = values / scale, means / scale
    differences = sign * (means - means[0])
    order = np.argsort(differences, kind="stable")
    row_count = len(order)
    while row_count > 1:
        better_count = math.ceil(row_count / 2)
        margin = _compute_tie_margin(values[order[: max(2, better_count)]], row_count - 1)
        accepted_count = max(better_count, int((differences[order[:row_count]] <= margin).sum()))
        if accepted_count == row_count:
            break
        row_count = accepted_count
    return [row for row in order[:row_count].tolist() if row]


def _compute_tie_margin(values: np.ndarray, comparison_count: int) -> float:
    """Return the critical difference of two means, from the residuals of the additive model cell + seed."""
    cell_count, seed_count = values.shape
    if seed_count < 2:
        return 0.0
    residuals = values - values.mean(axis=1, keepdims=True)
    residuals -= residuals.mean(axis=0)
    degrees_of_freedom = (cell_count - 1) * (seed_count - 1)
    variance = float(np.square(residuals).sum()) / degrees_of_freedom
    return _compute_t_quantile(degrees_of_freedom, _ALPHA / comparison_count) * math.sqrt(2 * variance / seed_count)
