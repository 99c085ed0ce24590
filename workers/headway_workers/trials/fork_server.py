"""The process that imports a trial's modules once, and forks each run from that state.

Every request is a `RunRequest`. Every response is JSON, because unpickling would let user code run in the server:

- at startup: `{"description": ...}`, or `{"error": ...}` if the import fails;
- for each request: `{"pid": ...}` and then `{"exit_code": ...}`, or only `{"is_fork_unsafe": true}`.
"""

import gc
import importlib
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from headway_workers.process_tree import adopt_orphans, fork_process, has_children, is_fork_safe, kill_descendants
from headway_workers.trials.import_hooks import read_import_records
from headway_workers.trials.reporting import CHANNEL_VARIABLE, has_temporary_directory

IMPORT_LOG, STDOUT_PIPE, STDERR_PIPE = "imports", "stdout", "stderr"


class PreloadLevel(IntEnum):
    """What the fork server imports. A lower level is used if a higher one leaves state that a fork would break."""

    NOTHING = 0
    LIBRARIES = 1
    USER_MODULE = 2


@dataclass(frozen=True)
class RunRequest:
    """One start of a run. `values` are keyed by spec field, by "seed", or by "benchmark." and an option's name."""

    directory: str
    values: dict[str, Any]
    data_dir: str


def send_response(connection: Connection, **response: Any) -> None:
    def convert_to_json(value: Any) -> Any:  # `defaults` may contain any object, which the server then validates
        return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, range) else str(value)

    connection.send_bytes(json.dumps(response, default=convert_to_json).encode())


def preload_modules(names: Iterable[str]) -> None:
    for name in names:
        with suppress(Exception):  # the run repeats the import, and reports the error
            if name not in sys.modules:
                importlib.import_module(name)


def _close_open_files() -> None:
    """Flush the files that the run left open, wrappers first. The fork server's objects are frozen, so not listed."""
    files = [item for item in gc.get_objects() if issubclass(type(item), io.IOBase)]
    layers = (io.FileIO, (io.BufferedWriter, io.BufferedRandom), io.BufferedIOBase)
    for file in sorted(files, key=lambda file: [isinstance(file, layer) for layer in layers]):
        with suppress(Exception):
            file.close()


def _execute_run(request: RunRequest, start_run: Callable[[RunRequest], int]) -> NoReturn:
    """Run in the forked process. It skips the interpreter's finalization, which takes 0.3 s after importing torch."""
    exit_code = 1
    try:
        os.environ[CHANNEL_VARIABLE] = request.directory
        for descriptor, name in ((1, STDOUT_PIPE), (2, STDERR_PIPE)):
            pipe = os.open(os.path.join(request.directory, name), os.O_WRONLY)
            os.dup2(pipe, descriptor)
            os.close(pipe)
        exit_code = start_run(request)
        _close_open_files()
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        os._exit(exit_code)


def serve_runs(
    connection: Connection, directory: Path, level: PreloadLevel, start_run: Callable[[RunRequest], int]
) -> NoReturn:
    """Fork a process for each request, in which `start_run` returns the exit code."""
    adopt_orphans()
    import_log = directory / IMPORT_LOG
    log_offset = import_log.stat().st_size
    while True:
        request = connection.recv()
        if level:  # also preload what the previous run imported later than the run at submission
            preload_modules(
                [record.name for record in read_import_records(import_log, log_offset) if record.is_preloadable]
            )
            log_offset = import_log.stat().st_size
            if has_children() or has_temporary_directory() or not is_fork_safe({connection.fileno()}):
                send_response(connection, is_fork_unsafe=True)
                continue
        gc.freeze()  # a garbage collection in the run would otherwise copy every page
        if not (pid := fork_process()):
            os.setpgid(0, 0)
            send_response(connection, pid=os.getpid())
            connection.close()
            _execute_run(request, start_run)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        kill_descendants()
        send_response(connection, exit_code=exit_code)
