"""Orders sweeps by priority, then by the owner's recent worker time, then by the sweep's recent worker time."""

from collections import defaultdict
from collections.abc import Iterable

from headway.engine.state import InFlightSlice, OpenSweep

_HALF_LIFE_SLICES = 2
_MIN_USAGE_S = 1e-3  # accounts below this usage are dropped


class FairShareScheduler:
    """Accounts for time instead of slice counts, so a sweep with many short slices waits for only one long slice."""

    def __init__(self, slice_seconds: float) -> None:
        self._slice_seconds, self._decayed_at = slice_seconds, 0.0
        self._usage_s: dict[tuple[str, str], float] = {}  # by account

    def _decay_usage(self, now: float) -> None:
        factor = 0.5 ** ((now - self._decayed_at) / (_HALF_LIFE_SLICES * self._slice_seconds))
        self._usage_s = {key: factor * usage for key, usage in self._usage_s.items() if factor * usage > _MIN_USAGE_S}
        self._decayed_at = now

    def record_usage(self, ended_slice: InFlightSlice, now: float) -> None:
        self._decay_usage(now)
        for account in _get_accounts(ended_slice.sweep):
            self._usage_s[account] = self._usage_s.get(account, 0) + now - ended_slice.submitted_at

    def sort_sweeps(self, sweeps: Iterable[OpenSweep], slices: Iterable[InFlightSlice], now: float) -> list[OpenSweep]:
        """Return `sweeps` in scheduling order. The sort is stable. Each of `slices` counts at least a full slice."""
        self._decay_usage(now)
        usage_s = defaultdict(float, self._usage_s)
        for slice_ in slices:
            for account in _get_accounts(slice_.sweep):
                usage_s[account] += max(self._slice_seconds, now - slice_.submitted_at)
        return sorted(sweeps, key=lambda sweep: (-sweep.priority, *(usage_s[key] for key in _get_accounts(sweep))))


def _get_accounts(sweep: OpenSweep) -> tuple[tuple[str, str], ...]:
    return ("owner", sweep.owner), ("sweep", sweep.id)
