"""The zygote process, which forks once for each connection of `zygote.client`.

Each line of its standard input is a JSON list of import statements to execute. Once that input is closed, the zygote
accepts no more connections, and exits after its last child.
"""

import fcntl
import gc
import importlib
import json
import os
import resource
import runpy
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from headway_workers.process_tree import exit_with_parent, fork_process, is_fork_safe, kill_session
from headway_workers.zygote.client import MAX_DESCRIPTOR_COUNT, MAX_REQUEST_BYTES, OOM_SCORE_FILE

# An interpreter reads these only when it starts, so a request with other values needs a new interpreter.
_STARTUP_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONWARNINGS", "LD_LIBRARY_PATH", "LD_PRELOAD")

library_packages: set[str] = set()  # the top-level packages that were imported on behalf of a plug-in


class _Request(NamedTuple):
    fields: dict[str, Any]
    descriptors: list[int]  # to be renumbered to `fields["descriptors"]`


class _Child(NamedTuple):
    pid: int
    connection: socket.socket


def list_packages() -> set[str]:
    """Return the top-level packages that this process has imported."""
    return {module.partition(".")[0] for module in sys.modules}


class _Zygote:
    def __init__(self, listener: socket.socket) -> None:
        self._listener, self._children = listener, list[_Child]()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._socket_path, self._is_accepting, self._pending_input = listener.getsockname(), True, b""

    def _get_sockets(self) -> list[socket.socket]:
        connections = (child.connection for child in self._children)
        return [self._listener, self._wakeup_reader, self._wakeup_writer, *connections]

    def serve_requests(self) -> _Request:
        """Return only in a forked process."""
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: self._stop_accepting())
        while self._is_accepting or self._children:
            poller = select.poll()
            sources = [self._wakeup_reader, *(child.connection for child in self._children)]
            for source in (*sources, *((sys.stdin, self._listener) if self._is_accepting else ())):
                poller.register(source, select.POLLIN)
            ready_descriptors = dict(poller.poll())
            if self._wakeup_reader.fileno() in ready_descriptors:
                self._wakeup_reader.recv(1024)
            self._reap_children(ready_descriptors)
            if self._is_accepting and 0 in ready_descriptors:
                self._read_input()
            elif self._listener.fileno() in ready_descriptors and (request := self._accept_request()):
                return request
        with suppress(OSError):
            os.rmdir(os.path.dirname(self._socket_path))
        os._exit(0)

    def _stop_accepting(self) -> None:
        if self._is_accepting:
            self._is_accepting = False
            self._listener.close()
            with suppress(OSError):
                os.unlink(self._socket_path)

    def _read_input(self) -> None:
        if not (content := os.read(0, 2**16)):
            self._stop_accepting()
        *lines, self._pending_input = (self._pending_input + content).split(b"\n")
        previous_packages, handler = list_packages(), signal.getsignal(signal.SIGTERM)
        if not self._children:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a stop need not wait for the imports
        for statement in (statement for line in lines for statement in json.loads(line)):
            with suppress(Exception):  # the forked process repeats the import, and reports the error
                exec(statement, {})
        signal.signal(signal.SIGTERM, handler)
        library_packages.update(list_packages() - previous_packages)

    def _reap_children(self, ready_descriptors: dict[int, int]) -> None:
        """Kill the session of each child that has exited or whose client has, and report the exit code."""
        for child in list(self._children):
            has_exited = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if has_exited or child.connection.fileno() in ready_descriptors:
                os.kill(child.pid, signal.SIGKILL)  # it may not have created its session yet
                kill_session(child.pid)
                exit_code = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
                with child.connection, suppress(OSError):
                    child.connection.send(b"%d" % exit_code)
                self._children.remove(child)

    def _accept_request(self) -> _Request | None:
        """Return the request in the forked process. Closing the connection instead makes the client run by itself."""
        descriptors: list[int] = []
        with suppress(OSError, ValueError):
            own_descriptors = {item.fileno() for item in self._get_sockets()}
            is_safe = is_fork_safe(own_descriptors)
            with self._listener.accept()[0] as connection:
                message, descriptors, _, _ = socket.recv_fds(connection, MAX_REQUEST_BYTES, MAX_DESCRIPTOR_COUNT)
                fields = json.loads(message)
                environment = fields["environment"]
                if is_safe and all(environment.get(name, "") == os.getenv(name, "") for name in _STARTUP_VARIABLES):
                    gc.freeze()  # a garbage collection in the child would otherwise copy every page
                    if not (pid := fork_process()):
                        signal.set_wakeup_fd(-1)
                        for item in self._get_sockets():
                            item.close()
                        return _Request(fields, descriptors)
                    self._children.append(_Child(pid, connection.dup()))
                    connection.send(b"\n")
        for descriptor in descriptors:
            os.close(descriptor)
        return None


def _apply_request(request: _Request) -> None:
    """Give this forked process the state that it would have inherited from the client."""
    fields, numbers = request.fields, request.fields["descriptors"]
    os.setsid()
    exit_with_parent()
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, tuple(fields["file_limit"]))
        os.setpriority(os.PRIO_PROCESS, 0, fields["niceness"])
    for signal_number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_DFL)
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in request.descriptors]
    for descriptor in request.descriptors:
        os.close(descriptor)
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
        os.close(copy)
    os.environ.clear()
    os.environ.update(fields["environment"])
    os.chdir(fields["directory"])
    with suppress(OSError), open(OOM_SCORE_FILE, "w") as file:
        file.write(fields["oom_score"])
    sys.argv = [fields["module"], *fields["arguments"]]
    sys.dont_write_bytecode = bool(os.getenv("PYTHONDONTWRITEBYTECODE"))
    importlib.invalidate_caches()  # a package may have been installed since the zygote started
    gc.enable()


def run_zygote(listener_descriptor: int, module_names: list[str]) -> None:
    """Import the modules and serve requests. Only a forked process returns, after it has run the requested module."""
    gc.disable()  # imports create almost no garbage, and the collections take a fifth of their time
    for name in module_names:
        importlib.import_module(name)
    request = _Zygote(socket.socket(fileno=listener_descriptor)).serve_requests()
    _apply_request(request)
    runpy.run_module(request.fields["module"], run_name="__main__", alter_sys=True)
