"""Polls a sweep's status at an adaptive interval, to limit CPU contention with training."""

import time
from collections.abc import Iterator

from headway.reports.summaries import format_progress
from headway.schemas import Status
from headway.transports.base import Transport

MIN_POLL_INTERVAL_S = 0.1
_MAX_POLL_INTERVAL_S = 1


def poll_statuses(
    transport: Transport, sweep_id: str, min_interval_s: float = MIN_POLL_INTERVAL_S
) -> Iterator[tuple[Status, str]]:
    """Yield the latest status and a progress message indefinitely. Retry transient errors after the first request."""
    status, latency_s = transport.get_status(sweep_id), 0.0
    message = format_progress(status)
    while True:
        yield status, message
        interval_s = max(min_interval_s, (status.seconds_left or 0) / 10, 20 * latency_s)
        time.sleep(min(interval_s, _MAX_POLL_INTERVAL_S))
        start_time = time.monotonic()
        try:
            message = format_progress(status := transport.get_status(sweep_id))
        except transport.transient_errors:
            message = "no response; retrying"
        latency_s = time.monotonic() - start_time
