"""Runs a Python module in a process that a zygote forks, and stands in for that process until it exits.

The forked process gets the client's descriptors, environment, directory and limits, and is killed with its session
when the client dies. Without a usable zygote, the client replaces itself with an ordinary interpreter.

Usage: python -m headway_workers.zygote.client SOCKET MODULE [ARGUMENT ...]
"""

import json
import os
import resource
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

SOCKET_VARIABLE = "HEADWAY_ZYGOTE_SOCKET"  # set while this process's supervisor has a zygote
WORKER_SOCKET_VARIABLE = "HEADWAY_WORKER_ZYGOTE_SOCKET"  # of the engine's zygote, which has imported Ray too
MAX_REQUEST_BYTES, MAX_DESCRIPTOR_COUNT = 2**20, 253
OOM_SCORE_FILE = "/proc/self/oom_score_adj"


def build_command(module: str, use_zygote: bool = True) -> list[str]:
    """Return the equivalent of `python -P -m module` that uses the supervisor's zygote if there is one."""
    socket_path = os.environ.get(SOCKET_VARIABLE)
    client_arguments = ["headway_workers.zygote.client", socket_path] if socket_path and use_zygote else []
    return [sys.executable, "-P", "-m", *client_arguments, module]


def _list_inherited_descriptors() -> list[int]:
    descriptors = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # the descriptor of the listing is closed by now
            if os.get_inheritable(descriptor):
                descriptors.append(descriptor)
    return descriptors


def _request_fork(socket_path: str, module: str, arguments: Sequence[str]) -> socket.socket:
    """Return the connection on which the exit code arrives. Raise OSError if the zygote does not fork."""
    descriptors = _list_inherited_descriptors()
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(socket_path)
    with open(OOM_SCORE_FILE) as file:  # Ray raises a worker's score, its niceness and its limit of open files
        request = {
            "module": module,
            "arguments": arguments,
            "descriptors": descriptors,
            "environment": dict(os.environ),
            "directory": os.getcwd(),
            "oom_score": file.read(),
            "niceness": os.getpriority(os.PRIO_PROCESS, 0),
            "file_limit": resource.getrlimit(resource.RLIMIT_NOFILE),
        }
    socket.send_fds(connection, [json.dumps(request).encode()], descriptors)
    if not connection.recv(1):
        raise ConnectionError(f"The zygote at {socket_path} did not fork.")
    os.closerange(3, connection.fileno())  # the forked process's peers must see the end of its pipes
    os.closerange(connection.fileno() + 1, max(descriptors) + 1)
    return connection


def run_module(socket_path: str, module: str, arguments: Sequence[str]) -> NoReturn:
    """Run `module` as `__main__`, and exit with its exit code or its signal."""
    try:
        connection = _request_fork(socket_path, module, arguments)
    except OSError:
        os.execv(sys.executable, [*build_command(module, use_zygote=False), *arguments])
    exit_code = int(connection.recv(16) or -signal.SIGKILL)  # the process is killed if the zygote dies
    if exit_code < 0:
        with suppress(OSError):
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
    os._exit(exit_code)


if __name__ == "__main__":
    run_module(sys.argv[1], sys.argv[2], sys.argv[3:])
