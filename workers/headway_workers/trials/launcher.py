"""The worker's side of a fork server and of its runs. The probe at submission also uses it."""

import json
import os
import re
import selectors
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from headway_workers.environment import THREAD_VARIABLES, build_plugin_environment
from headway_workers.plugin_error import PluginError
from headway_workers.redaction import redact_secrets
from headway_workers.trials.fork_server import IMPORT_LOG, STDERR_PIPE, STDOUT_PIPE, PreloadLevel, RunRequest
from headway_workers.trials.output_parser import LineSplitter
from headway_workers.trials.reporting import CHECKPOINT_DIRECTORY, MESSAGE_PIPE, REPLY_PIPE
from headway_workers.zygote.client import build_command

POLL_INTERVAL_S = 0.1
_BATCH_DELAY_S = 0.001  # lets the messages of a fast loop accumulate, so that one read takes many
_READ_BYTES = 2**20
_TAIL_BYTES, _TAIL_LENGTH = 2**16, 2000  # the bytes are redacted before truncation, which could split a secret
_FIXED_VARIABLES = {
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",  # the iteration order of a set of strings is then the same on every worker
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # torch.cuda.is_available() then does not initialize CUDA
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
}
_SNAPSHOT_ROOT = re.compile(r"/[^\s\"']*/headway-trial-\w+/headway-plugin-\w+")


def build_environment(thread_count: int) -> dict[str, str]:
    """Return the environment of a run, which has none of the server's secrets."""
    return build_plugin_environment() | dict.fromkeys(THREAD_VARIABLES, str(thread_count)) | _FIXED_VARIABLES


def format_output_tail(output: bytes | bytearray) -> str:
    """Return the redacted end of `output`, with the original paths of the snapshot's files."""
    lines = output[-_TAIL_BYTES:].decode(errors="replace").replace("\0", "").split("\n")
    text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)  # a progress bar's last state
    return redact_secrets(_SNAPSHOT_ROOT.sub("", text))[-_TAIL_LENGTH:].strip()


class ForkServer:
    """Starts runs of one trial, one at a time. Raises `PluginError` if the trial cannot be imported.

    Args:
        entry_module: The module that runs in the new process.
        setup_request: That module's first request.
        check_abort: Called while waiting for the process, and may raise to end the wait.
        can_preload_torch: Whether the trial behaves the same if torch is imported before it.
    """

    def __init__(
        self,
        entry_module: str,
        setup_request: object,
        environment: dict[str, str],
        scratch_directory: str | None,
        check_abort: Callable[[], None],
        can_preload_torch: bool,
    ) -> None:
        self._can_preload_torch = can_preload_torch
        self._entry_module, self._setup_request, self._environment = entry_module, setup_request, environment
        self._scratch_directory, self.check_abort = scratch_directory, check_abort
        self._level, self._resources = PreloadLevel.USER_MODULE, ExitStack()
        self._start_process()

    @property
    def import_log(self) -> Path:
        return self._directory / IMPORT_LOG

    def _start_process(self) -> None:
        self.close()
        self._last_run: RunProcess | None = None
        self._directory = Path(tempfile.mkdtemp(prefix="headway-trial-", dir=self._scratch_directory)).resolve()
        self._resources.callback(shutil.rmtree, self._directory, ignore_errors=True)
        try:
            self.import_log.touch()
            self._connection, child_connection = Pipe()
            self._resources.enter_context(self._connection)
            self._output = self._resources.enter_context(open(self._directory / "output", "ab+"))  # noqa: SIM115
            command = build_command(self._entry_module, self._can_preload_torch and bool(self._level))
            with child_connection:
                process = subprocess.Popen(
                    [*command, str(child_connection.fileno()), str(self._directory)],
                    env=self._environment,
                    stdin=subprocess.PIPE,
                    stdout=self._output,
                    stderr=subprocess.STDOUT,
                    pass_fds=[child_connection.fileno()],
                    process_group=0,
                )
            self._resources.callback(process.communicate, b"\n")  # triggers the watchdog, and waits for it
            self.description: dict[str, Any] = self._send_request((self._setup_request, self._level))["description"]
        except BaseException:
            self.close()
            raise

    def _send_request(self, request: object) -> dict[str, Any]:
        try:
            self._connection.send(request)
            while not self._connection.poll(POLL_INTERVAL_S):
                self.check_abort()
            response: dict[str, Any] = json.loads(self._connection.recv_bytes())
        except (EOFError, ConnectionError):
            self._output.seek(max(self._output.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            tail = format_output_tail(self._output.read())
            raise PluginError(f"The process that imports the trial exited.\n{tail}".rstrip()) from None
        if "error" in response:
            raise PluginError(redact_secrets(response["error"]))
        return response

    def start_run(
        self, values: dict[str, Any], data_dir: Path, prepare_directory: Callable[[Path], None]
    ) -> "RunProcess":
        """Start a run, after calling `prepare_directory` with its empty checkpoint directory."""
        if self._last_run and self._last_run.is_server_lost:
            self._start_process()
        while True:
            with ExitStack() as stack:
                run = self._last_run = RunProcess(self._directory / "run", self._connection)
                stack.callback(run.close)
                prepare_directory(run.checkpoint_directory)
                response = self._send_request(RunRequest(str(run.directory), values, str(data_dir)))
                if "pid" in response:
                    run.pid = response["pid"]
                    stack.pop_all()
                    return run
            self._level = PreloadLevel(self._level - 1)
            self._start_process()

    def close(self) -> None:
        """Kill the fork server and all its descendants, and delete its files."""
        self._resources.close()


class RunProcess:
    """One process of a run, and the worker's end of its pipes."""

    def __init__(self, directory: Path, connection: Connection) -> None:
        self.directory, self.checkpoint_directory = directory, directory / CHECKPOINT_DIRECTORY
        self.pid: int | None = None
        self.exit_code: int | None = None
        self.is_server_lost = self._has_blocked = False
        self.checkpoint_directory.mkdir(parents=True, exist_ok=True)
        self._connection, self._selector, self._pipes = connection, selectors.DefaultSelector(), dict[str, int]()
        self._splitters = {name: LineSplitter() for name in (STDOUT_PIPE, STDERR_PIPE, MESSAGE_PIPE)}
        self._tails = {STDOUT_PIPE: bytearray(), STDERR_PIPE: bytearray()}
        for name in (*self._splitters, REPLY_PIPE):
            os.mkfifo(directory / name)
            self._pipes[name] = os.open(directory / name, os.O_RDWR | os.O_NONBLOCK)
        for name in self._splitters:
            self._selector.register(self._pipes[name], selectors.EVENT_READ)
        self._selector.register(connection, selectors.EVENT_READ)

    def _read_pipe(self, name: str) -> list[str]:
        """Return the complete lines that the pipe holds. One read empties a pipe of the default capacity."""
        try:
            content = os.read(self._pipes[name], _READ_BYTES)
        except BlockingIOError:
            content = b""
        if name in self._tails:
            self._tails[name] += content
            del self._tails[name][:-_TAIL_BYTES]
        return self._splitters[name].split_lines(content, is_final=self.exit_code is not None)

    def _receive_exit_code(self) -> None:
        try:
            self.exit_code = int(json.loads(self._connection.recv_bytes())["exit_code"])
        except (EOFError, OSError):
            self.exit_code, self.is_server_lost = -signal.SIGKILL, True

    def iter_lines(self) -> Iterator[tuple[str, str]]:
        """Poll for `POLL_INTERVAL_S`, and yield (pipe name, line) for each new line. Set `exit_code` at the end."""
        if not self._has_blocked:
            time.sleep(_BATCH_DELAY_S)
        if any(key.fileobj is self._connection for key, _ in self._selector.select(POLL_INTERVAL_S)):
            self._receive_exit_code()
        messages = self._read_pipe(MESSAGE_PIPE)  # read first and yielded last, so all earlier output precedes them
        for name in self._tails:
            yield from ((name, line) for line in self._read_pipe(name))
        yield from ((MESSAGE_PIPE, line) for line in messages)

    def resume(self) -> None:
        """Reply to a blocking message."""
        self._has_blocked = True
        os.write(self._pipes[REPLY_PIPE], b"\n")

    def format_output(self, name: str) -> str:
        return format_output_tail(self._tails[name])

    def close(self) -> None:
        """Kill the run if it is still running, and delete its directory."""
        if self.pid and self.exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            self._receive_exit_code()
        self._selector.close()
        while self._pipes:
            os.close(self._pipes.popitem()[1])
        shutil.rmtree(self.directory, ignore_errors=True)
