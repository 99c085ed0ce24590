"""Axis limits and ticks that are robust to the extreme values of diverging runs."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

_MIN_LOG_SCALE_RATIO = 8  # of the upper limit to the lower limit
MAX_PLOTTED_VALUE = 1e100  # Matplotlib's tick computation overflows far below the float64 maximum


def is_logarithmic(low: float, high: float) -> bool:
    """Return whether an axis from `low` to `high` should use a log scale."""
    return low > 0 and high / low >= _MIN_LOG_SCALE_RATIO


def compute_axis_limits(values: Sequence[float], max_value: float | None = None) -> tuple[float, float]:
    """Return the range of `values`, capped at `max_value` and padded if it would have zero width."""
    low, high = (float(bound) for bound in np.clip([min(values), max(values)], -MAX_PLOTTED_VALUE, MAX_PLOTTED_VALUE))
    high = high if max_value is None else min(high, max(max_value, low))
    low = max(low, 1 / MAX_PLOTTED_VALUE) if low > 0 else low
    padding = 0.0 if high > low + 1e-9 * abs(low) else abs(low) * 0.05 or 1.0
    return low - padding, max(high, low) + padding


def set_plain_ticks(axis: Axis, low: float, high: float) -> None:
    """Format tick labels as plain numbers, and add intermediate ticks to a short log axis."""
    if axis.get_scale() == "log":
        decade_count = math.log10(high / low)
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if decade_count < 2.2 else (1,), numticks=9))
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.6g}"))
