"""Caches the charts of recently viewed sweeps."""

import threading
from typing import TYPE_CHECKING

from headway.transports.local import LocalTransport

if TYPE_CHECKING:
    from headway.reports.charts import ChartSet

_MAX_CACHED_RUNS, _MAX_CACHED_SWEEPS = 100_000, 8


class ChartCache:
    """Shares one `ChartSet` between a page and its figures. Building one takes about 1 s for a large sweep."""

    def __init__(self, transport: LocalTransport) -> None:
        self._transport, self._lock = transport, threading.Lock()
        self._entries: dict[tuple[str, str], ChartSet] = {}

    def get_charts(self, sweep_id: str, requested_revision: str | None = None) -> tuple["ChartSet", str]:
        """Return the charts and their revision: `requested_revision` if it is cached, otherwise the current one."""
        current_revision = self._transport.get_revision(sweep_id)
        for revision in (requested_revision or current_revision, current_revision):
            if charts := self._entries.get((sweep_id, revision)):
                return charts, revision
        with self._lock:
            charts = self._entries.get((sweep_id, current_revision)) or self._transport.build_chart_set(sweep_id)
            entries = [*self._entries.items(), ((sweep_id, current_revision), charts)][-_MAX_CACHED_SWEEPS:]
            while len(entries) > 1 and sum(_count_runs(chart_set) for _, chart_set in entries) > _MAX_CACHED_RUNS:
                del entries[0]
            self._entries = dict(entries)  # replaced atomically, because readers do not hold the lock
        return charts, current_revision


def _count_runs(charts: "ChartSet") -> int:
    return sum(len(cell.runs) for cell in charts.result.cells)
