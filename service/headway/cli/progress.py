"""Displays a sweep's progress on stderr."""

import time
from collections.abc import Callable

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from headway.cli.output import create_console
from headway.schemas import Status
from headway.transports.base import Transport
from headway.transports.polling import MIN_POLL_INTERVAL_S, poll_statuses

_LOG_INTERVAL_S = 30  # between progress lines, if stderr is not a terminal


def show_progress(
    transport: Transport, sweep_id: str, should_stop: Callable[[Status], bool], interval_s: float = MIN_POLL_INTERVAL_S
) -> Status:
    """Poll at least `interval_s` apart and display the progress. Return the first status that meets `should_stop`."""
    console, last_log_time = create_console(stderr=True), time.monotonic()
    columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
    progress = Progress(*columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal)
    with progress:
        task_id = progress.add_task("", total=1)
        for status, message in poll_statuses(transport, sweep_id, interval_s):
            if should_stop(status):
                break
            progress.update(task_id, completed=status.progress, description=message, refresh=True)
            if not console.is_terminal and time.monotonic() - last_log_time > _LOG_INTERVAL_S:
                console.print(f"{status.progress:.0%}: {message}")
                last_log_time = time.monotonic()
    return status
