"""Runs the engine, the mirror, MLflow's UI or a Ray node in separate processes, and restarts them when they exit.

Ray's and MLflow's output is redirected to log files, their crashes are isolated, and they cannot block the API.
"""

import json
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from headway import logs
from headway.filesystem.disk_space import find_disk_full_error
from headway.filesystem.home import create_home
from headway.processes import child
from headway.processes.zygote import OPTIMIZER_IMPORT, create_scratch_directory, open_zygote
from headway.schemas import Status
from headway.settings import Settings
from headway_workers.process_tree import kill_session

ENGINE, MIRROR, MLFLOW_UI, RAY_NODE = "engine", "mirror", "mlflow_ui", "ray_node"

_ROLE_MODULES = {
    ENGINE: "headway.engine",
    MIRROR: "headway.mirror",
    MLFLOW_UI: "headway.mirror.ui_server",
    RAY_NODE: "headway.processes.ray_node",
}
_MIN_HEALTHY_UPTIME_S = 30  # a process that is alive for this long is no longer reported as failing
_MIN_STABLE_UPTIME_S = 60  # a crash after this long does not count as a failed start
_MAX_FAILED_STARTS = 3


def format_resume_hint(sweep_id: str) -> str:
    """Return the last line of an error that stopped the local engine."""
    return f"  The sweep is saved. Fix the cause, then run: headway resume {sweep_id}"


class SupervisedProcess:
    """Runs the process of one role, restarts it with exponential backoff, and copies its output to `log_path`."""

    def __init__(self, role: str, settings: Settings, should_echo: bool, arguments: Sequence[str]) -> None:
        self._role, self._settings, self._arguments = role, settings, arguments
        self.log_path = settings.home / "logs" / f"{role}.log"
        self._handlers = logs.create_handlers(self.log_path, should_echo)
        self.last_error: str | None = None
        self.scratch_directory: Path | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._failed_start_count = 0
        self._started_at: float | None = None
        self._phase: str | None = None  # the last phase that the current process reported
        self._stop_event, self._lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._supervise_process, daemon=True)
        self._thread.start()

    @property
    def is_failing(self) -> bool:
        """Whether the process has repeatedly failed to start, and has not recovered since."""
        started_at = self._started_at
        uptime_s = 0 if started_at is None else time.monotonic() - started_at
        has_recovered = uptime_s > _MIN_HEALTHY_UPTIME_S and self._phase != child.STARTING
        return self._failed_start_count >= _MAX_FAILED_STARTS and not has_recovered

    @property
    def startup_error(self) -> str | None:
        """The last error of a process that has not become ready since, or that fails repeatedly."""
        return self.last_error if self.is_failing or self._phase != child.READY else None

    def describe_failure(self) -> str:
        summary = "failed" if self._phase == child.READY else "cannot start"
        return f"The {self._role} {summary}: {self.last_error}\n  See the log at {self.log_path}."

    def _supervise_process(self) -> None:
        while not self._stop_event.is_set():
            try:
                failure_count = self._run_process()
            except OSError as error:
                failure_count, self.last_error = 1, str(find_disk_full_error(error) or error)
            self._failed_start_count = self._failed_start_count + failure_count if failure_count else 0
            self._stop_event.wait(min(0.2 * 2 ** min(self._failed_start_count, 6), 10))

    def _run_process(self) -> int:
        """Run the process until it exits, and return the failed start count, which is 0 for a kill after startup."""
        with self._lock:
            if self._stop_event.is_set():
                return 0
            self._phase = None
            self._process = process = self._spawn_process()
        self._started_at = started_at = time.monotonic()
        output_thread = threading.Thread(target=self._copy_output, args=(process,), daemon=True)
        output_thread.start()
        process.wait()
        self._started_at = None
        kill_session(process.pid)
        output_thread.join(1)
        shutil.rmtree(str(self.scratch_directory), ignore_errors=True)
        self._close_stdin()
        if process.returncode == child.EXIT_FATAL:
            return _MAX_FAILED_STARTS
        if self._phase == child.STARTING and process.returncode not in (0, child.EXIT_RESTART):
            if process.returncode != child.EXIT_FAILED:  # Ray's native code aborts the process without an exception
                self.last_error = f"The process exited with status {process.returncode} during startup."
            return 1
        return int(process.returncode == child.EXIT_FAILED and time.monotonic() - started_at < _MIN_STABLE_UPTIME_S)

    def _spawn_process(self) -> subprocess.Popen[bytes]:
        self.scratch_directory = create_scratch_directory()
        # MLflow creates its own SQLite file. Workers keep the user's umask, for shared stores and data directories.
        is_mlflow_on_sqlite = self._settings.effective_mlflow_uri.startswith("sqlite")
        return subprocess.Popen(
            [sys.executable, "-P", "-m", _ROLE_MODULES[self._role], str(self.scratch_directory), *self._arguments],
            env=os.environ | self._settings.to_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            umask=0o077 if is_mlflow_on_sqlite and self._role in (MIRROR, MLFLOW_UI) else -1,
            start_new_session=True,  # so that Ctrl-C reaches only the supervisor, which shuts down gracefully
        )

    def _copy_output(self, process: subprocess.Popen[bytes]) -> None:
        """Copy the process's log records unchanged, and wrap other output, such as Ray's, in records."""
        assert process.stdout
        formatter = logs.create_formatter(self._role)
        with process.stdout:
            for line in filter(None, (raw_line.decode(errors="replace").strip() for raw_line in process.stdout)):
                try:
                    self._read_record(json.loads(line))
                except (ValueError, KeyError, TypeError):
                    line = formatter.format(logging.makeLogRecord({"levelname": "INFO", "name": "output", "msg": line}))
                for handler in self._handlers:
                    handler.handle(logging.makeLogRecord({"msg": line}))

    def _read_record(self, record: dict[str, str]) -> None:
        """Track phase and errors. Raise ValueError, KeyError or TypeError if `record` bypassed the redacting logger."""
        if record["process"] != self._role:
            raise ValueError(f"Expected a log record of process {self._role!r}, got {record['process']!r}.")
        self._phase = record.get("phase", self._phase)
        if record["level"] == "ERROR":
            self.last_error = record["message"]
        elif record.get("phase") == child.READY and self._failed_start_count < _MAX_FAILED_STARTS:
            self.last_error = None

    def _close_stdin(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def stop(self) -> None:
        """Request a graceful stop, without blocking."""
        with self._lock:
            self._stop_event.set()
            self._close_stdin()

    def wait(self) -> None:
        """Wait for the process to exit after `stop`, and kill it after the grace period."""
        self._thread.join(child.SHUTDOWN_GRACE_S + 2)
        if self._thread.is_alive() and self._process:
            kill_session(self._process.pid)
            self._thread.join()
        for handler in self._handlers:
            with suppress(OSError):  # flushing to a full disk must not replace the error that reports it
                handler.close()


class Supervisor:
    """Supervises one process per role. If another Headway process holds a role's lock, the child waits for it.

    It runs a zygote for the engine's workers, unless the caller `has_zygote` already.
    """

    def __init__(
        self,
        settings: Settings,
        roles: Sequence[str] = (ENGINE, MIRROR),
        should_echo: bool = False,
        arguments: Sequence[str] = (),
        has_zygote: bool = False,
    ) -> None:
        self._needs_zygote, self._exit_stack = ENGINE in roles and not has_zygote, ExitStack()
        self._settings, self._roles, self._should_echo, self._arguments = settings, roles, should_echo, arguments
        self.children: dict[str, SupervisedProcess] = {}

    def __enter__(self) -> Self:
        create_home(self._settings.home)
        if self._needs_zygote and (zygote := self._exit_stack.enter_context(open_zygote())):
            zygote.preload([OPTIMIZER_IMPORT])
        for role in self._roles:
            self.children[role] = SupervisedProcess(role, self._settings, self._should_echo, self._arguments)
        return self

    def is_mirror_done(self, status: Status) -> bool:
        """Return whether to stop waiting for the mirror: the sweep is fully mirrored, or mirroring is failing."""
        return not status.mlflow_pending or bool(status.mlflow_error) or self.children[MIRROR].is_failing

    def __exit__(self, *exc_info: object) -> None:
        for process in self.children.values():
            process.stop()
        with self._exit_stack:
            for process in self.children.values():
                process.wait()
