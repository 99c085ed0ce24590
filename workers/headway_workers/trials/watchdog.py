"""Ends every process of a run, including those that left its process group, when its worker ends."""

import os
import shutil
import signal
from pathlib import Path

from headway_workers.process_tree import adopt_orphans, kill_descendants


def start_watchdog(directory: Path) -> None:
    """Return in a descendant of a watchdog process, which kills it and deletes `directory` once stdin is readable.

    Stdin becomes readable when the worker writes to it or dies. The watchdog is a grandchild of the worker, because Ray
    kills a worker's direct children with SIGKILL. It has its own session, because a stopping node kills its session.
    """
    if watchdog_pid := os.fork():
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.waitpid(watchdog_pid, 0)
        os._exit(0)
    adopt_orphans()
    if os.fork():
        os.setsid()
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.read(0, 1)
        try:
            kill_descendants()
            shutil.rmtree(directory, ignore_errors=True)
        finally:
            os._exit(0)
    with open(os.devnull, "rb") as null_device:
        os.dup2(null_device.fileno(), 0)
