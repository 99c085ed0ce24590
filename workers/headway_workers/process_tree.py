"""Forks processes safely, and ends all processes of a tree or a session."""

import ctypes
import os
import signal
import stat
import sys
import time
import warnings
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_KILL_RETRY_INTERVAL_S, _MAX_KILL_ATTEMPTS = 0.005, 400
_FORK_SAFE_THREAD_NAME = "jemalloc_bg_thd"  # PyArrow's allocator, which has fork handlers


def adopt_orphans() -> None:
    """Make this process the parent of each descendant whose own parent exits. Only Linux supports this."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def exit_with_parent() -> None:
    """Have Linux kill this process when its parent exits."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def has_children() -> bool:
    """Reap the children that have exited, and return whether any is still running."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def kill_descendants() -> None:
    """Kill and reap all descendants of this process."""
    while has_children():
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        time.sleep(_KILL_RETRY_INTERVAL_S)


def kill_session(session_id: int) -> None:
    """Kill a session's processes, except the caller, and wait for their exit. Ray's workers leave the process group."""
    for _ in range(_MAX_KILL_ATTEMPTS):
        has_live_process = False
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                is_target = pid != os.getpid() and os.getsid(pid) == session_id
                if is_target and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    os.kill(pid, signal.SIGKILL)
                    has_live_process = True
        if not has_live_process:
            return
        time.sleep(_KILL_RETRY_INTERVAL_S)


def fork_process() -> int:
    """Call `os.fork` without its warning about threads, which `is_fork_safe` rules out."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def _has_shared_descriptor(own_descriptors: Container[int]) -> bool:
    """Return whether a file, a socket or the CUDA driver is open. Forks would share its offset or its state."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # the descriptor of the listing is closed by now
            mode, path = os.fstat(descriptor).st_mode, os.readlink(f"/proc/self/fd/{descriptor}")
            is_stateful = stat.S_ISREG(mode) or stat.S_ISSOCK(mode) or path == "/dev/nvidia-uvm"
            if is_stateful and descriptor > 2 and descriptor not in own_descriptors:
                return True
    return False


def is_fork_safe(own_descriptors: Container[int]) -> bool:
    """Return False if there is a thread, such as OpenMP's or CUDA's, or an open file outside `own_descriptors`."""
    if sys.platform != "linux" or _has_shared_descriptor(own_descriptors):
        return False

    def count_threads() -> int:
        names = (path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm"))
        return sum(name != _FORK_SAFE_THREAD_NAME for name in names)

    with suppress(OSError):  # a thread may exit during the listing
        if count_threads() > 1:
            os.waitpid(fork_process() or os._exit(0), 0)  # OpenBLAS's fork handler stops its thread pool
        return count_threads() == 1
    return False
