"""Measures a sweep's throughput over a sliding window."""

from collections import deque

_WINDOW_S = 60.0
_MIN_WINDOW_S = 0.5


class ThroughputMeter:
    """Measures estimated core seconds per second. Only the ratios between the estimates need to be accurate."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque()  # time and cumulative cost

    @property
    def has_samples(self) -> bool:
        return bool(self._samples)

    def add_sample(self, now: float, cost: float) -> None:
        self._samples.append((now, cost + (self._samples[-1][1] if self._samples else 0)))
        while len(self._samples) > 2 and now - self._samples[1][0] > _WINDOW_S:
            self._samples.popleft()

    def get_rate(self) -> float | None:
        """Return the cost per second, or None if the window is too short or contains no progress."""
        if not self._samples:
            return None
        (start_time, start_cost), (end_time, end_cost) = self._samples[0], self._samples[-1]
        duration_s, cost = end_time - start_time, end_cost - start_cost
        return cost / duration_s if duration_s > _MIN_WINDOW_S and cost > 0 else None
