"""Child processes for gpu.py. A CUDA error is fatal to its process, so only children use the GPU."""

import multiprocessing
import os
import signal
import time
import traceback
from contextlib import suppress


class ChildError(Exception):
    """A function raised an exception in a child process, or the process exited or timed out."""


def _serve_calls(connection):
    os.setpgid(0, 0)  # so that `Child.kill` also reaches the compiler's subprocesses
    with suppress(EOFError):
        while True:
            function, arguments = connection.recv()
            try:
                connection.send(function(*arguments))
            except Exception:
                connection.send(ChildError(traceback.format_exc(limit=-6)))


class Child:
    """A forked process that calls functions on request. The parent must not have initialized CUDA."""

    def __init__(self):
        self.connection, child_connection = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(target=_serve_calls, args=(child_connection,))
        self._process.start()
        child_connection.close()

    def start_call(self, function, *arguments):
        with suppress(BrokenPipeError):  # `wait_for_result` reports the exit
            self.connection.send((function, arguments))

    def wait_for_result(self, deadline):
        """Return the result of the last call. Raise `ChildError` if it fails, or at the `time.monotonic` `deadline`."""
        if not self.connection.poll(max(deadline - time.monotonic(), 0)):
            raise ChildError("The process timed out.")
        try:
            result = self.connection.recv()
        except (EOFError, ConnectionResetError):
            self._process.join(5)
            raise ChildError(f"The process exited with status {self._process.exitcode}.") from None
        if isinstance(result, ChildError):
            raise result
        return result

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.connection.close()


def call_in_children(children, deadline, function, *arguments):
    """Call `function` concurrently in `children`, and return the results."""
    for child in children:
        child.start_call(function, *arguments)
    return [child.wait_for_result(deadline) for child in children]


def call_in_new_child(deadline, function, *arguments):
    child = Child()
    try:
        return call_in_children([child], deadline, function, *arguments)[0]
    finally:
        child.kill()
