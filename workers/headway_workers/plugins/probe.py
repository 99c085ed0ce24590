"""The subprocess that loads and tests plug-ins, so that the server imports neither user code nor torch.

Each command-line argument is the file descriptor of a connection. With several, the process forks once for each after
importing torch, so that plug-ins share that import and no other state.

A request is the name of a `PluginInspector` method and its arguments. The response is the result as JSON, because
unpickling would let a plug-in run code in the server. A string response is an error message, and an integer is the
exit status of a forked process. Either ends the connection.
"""

import base64
import json
import os
import resource
import sys
import warnings
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from headway_workers.core.process_setup import prepare_process
from headway_workers.plugins.inspector import PluginInspector
from headway_workers.plugins.tracebacks import format_traceback
from headway_workers.zygote.server import library_packages, list_packages

_MAX_MEMORY_FRACTION = 0.75  # of physical memory, so an oversized model raises instead of exhausting the host


def _convert_to_json(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    # `defaults` may contain any object. The server validates them, and names the field of an invalid one.
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, range) else str(value)


def _send_response(pipe: Connection, response: object) -> None:
    pipe.send_bytes(json.dumps(response, default=_convert_to_json).encode())


def _serve_requests(connection: Connection, inspector: PluginInspector) -> None:
    try:
        while True:
            method_name, *arguments = connection.recv()
            _send_response(connection, getattr(inspector, method_name)(*arguments))
    except (Exception, SystemExit) as error:
        _send_response(connection, format_traceback(error))


def _serve_in_forks(descriptors: list[int], inspector: PluginInspector) -> None:
    """Serve each connection in a child process, and report the exit status of each child on its connection."""
    import_module("torch._dynamo")  # otherwise the first optimizer of each child imports it, which takes seconds
    descriptors_by_pid = {}
    for descriptor in descriptors:
        if not (pid := os.fork()):
            try:
                for other_descriptor in set(descriptors) - {descriptor}:
                    os.close(other_descriptor)
                _serve_requests(Connection(descriptor), inspector)
            finally:
                os._exit(0)
        descriptors_by_pid[pid] = descriptor
    while descriptors_by_pid:
        pid, status = os.wait()
        with suppress(OSError, KeyError), Connection(descriptors_by_pid.pop(pid)) as connection:
            _send_response(connection, os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    max_memory_bytes = int(_MAX_MEMORY_FRACTION * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (max_memory_bytes, resource.RLIM_INFINITY))
    warnings.filterwarnings("ignore", "There is a performance drop")
    prepare_process(threads=1)
    plugin_inspector = PluginInspector(list_packages() - library_packages)
    if len(sys.argv) > 2:
        _serve_in_forks(list(map(int, sys.argv[1:])), plugin_inspector)
    else:
        _serve_requests(Connection(int(sys.argv[1])), plugin_inspector)
