"""The entry point of a trial's fork server, which loads the trial from its files or from its snapshot."""

import atexit
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path

from headway_workers.plugin_error import PluginError
from headway_workers.plugins.importing import PickledFunction, load_declaration, load_snapshot_declaration
from headway_workers.plugins.snapshot import SCRATCH_VARIABLE, PluginAddress, Snapshot, install_snapshot
from headway_workers.plugins.tracebacks import format_traceback
from headway_workers.redaction import redact_secrets
from headway_workers.trials import fork_server
from headway_workers.trials.declaration import TrialDeclaration
from headway_workers.trials.fork_server import PreloadLevel, RunRequest
from headway_workers.trials.function_runner import call_function, describe_function
from headway_workers.trials.import_hooks import ImportHooks
from headway_workers.trials.launcher import ForkServer, build_environment
from headway_workers.trials.reporting import get_channel
from headway_workers.trials.script_runner import run_script
from headway_workers.trials.settings import TrialSettings
from headway_workers.trials.watchdog import start_watchdog

_ENTRY_MODULE = "headway_workers.plugins.trial_main"
_MAX_ERROR_LENGTH = 5000  # characters, so that the message fits in one line of the channel


@dataclass(frozen=True)
class TrialSource:
    """Where a trial is loaded from. `archive` is None at submission, which reads the original files."""

    address: PluginAddress
    settings: TrialSettings
    archive: bytes | None = None
    pickled: PickledFunction | None = None


def start_fork_server(
    source: TrialSource, thread_count: int, check_abort: Callable[[], None], use_gpu: bool = True
) -> ForkServer:
    environment = build_environment(thread_count) | ({} if use_gpu else {"CUDA_VISIBLE_DEVICES": ""})
    # The zygote's libraries have one thread.
    can_preload_torch = thread_count == 1 and source.settings.can_preload_torch
    return ForkServer(
        _ENTRY_MODULE, source, environment, os.environ.get(SCRATCH_VARIABLE), check_abort, can_preload_torch
    )


class _TrialHost:
    """One trial in the fork server and in the processes of its runs."""

    def __init__(self, source: TrialSource, directory: Path) -> None:
        self._source, self._hooks = source, ImportHooks(directory / fork_server.IMPORT_LOG)
        self._snapshot = None if source.archive is None else Snapshot(source.address, source.archive)
        self._tree = install_snapshot(self._snapshot) if self._snapshot else None
        atexit.unregister(shutil.rmtree)  # the first run to exit would delete the snapshot; the watchdog does so later
        self._hooks.install()
        self.load_function = cache(self._load_function)
        working_directory = Path(source.address.working_dir)
        if self._tree and not working_directory.is_dir():  # it exists only on the node of the submission
            (working_directory := self._tree.get_path(str(working_directory))).mkdir(parents=True, exist_ok=True)
        os.chdir(working_directory)

    def _load_function(self) -> TrialDeclaration:
        address = self._source.address
        self._hooks.seed_generators(0)  # data that the module generates on import is then the same in every run
        if self._snapshot:
            declaration = load_snapshot_declaration(self._snapshot)
        else:
            declaration = load_declaration(address, self._source.pickled)
        self._hooks.flush_record()
        if not isinstance(declaration, TrialDeclaration):
            raise PluginError(f"{address.function} is not a trial. Decorate it with @headway.trial.")
        return declaration

    def _find_source(self, path: str) -> Path:
        original_path = os.path.normpath(os.path.join(self._source.address.working_dir, path))
        copy = self._tree and self._tree.get_path(original_path)
        return copy if copy and copy.is_file() else Path(original_path)

    def start_run(self, request: RunRequest) -> int:
        """Run the trial in this process, and return the exit code."""
        channel, settings = get_channel(), self._source.settings
        assert channel
        os.environ["HEADWAY_SEED"] = str(seed := request.values["seed"])
        try:
            if settings.script:
                self._hooks.seed_generators(seed)
                return run_script(settings.script, request, self._find_source, settings.uses_wandb)
            declaration = self.load_function()
            self._hooks.seed_generators(seed)
            try:
                call_function(declaration, request)
            except SystemExit as error:
                if error.code:
                    raise
            channel.send_message({"has_returned": True})
            return 0
        except BaseException as error:
            message = format_traceback(error)
            is_long, half_length = len(message) > _MAX_ERROR_LENGTH, _MAX_ERROR_LENGTH // 2
            message = redact_secrets(message)
            channel.send_message(
                {"error": f"{message[:half_length]}\n...\n{message[-half_length:]}" if is_long else message}
            )
            return 1
        finally:
            self._hooks.flush_record()


def run_fork_server() -> None:
    """Serve the connection and use the directory that `sys.argv` names."""
    descriptor, directory = int(sys.argv[1]), Path(sys.argv[2])
    start_watchdog(directory)
    os.set_inheritable(descriptor, False)
    os.environ[SCRATCH_VARIABLE] = str(directory)
    connection = Connection(descriptor)
    source, level = connection.recv()
    try:
        host = _TrialHost(source, directory)
        has_function = level is PreloadLevel.USER_MODULE and source.settings.script is None
        description = describe_function(host.load_function()) if has_function else {}
        fork_server.preload_modules(source.settings.preloaded_modules if level else ())
        fork_server.send_response(connection, description=description)
    except BaseException as error:
        fork_server.send_response(connection, error=format_traceback(error))
        os._exit(1)
    with suppress(EOFError, ConnectionError):
        fork_server.serve_runs(connection, directory, level, host.start_run)
    os._exit(0)
