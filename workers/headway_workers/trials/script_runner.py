"""Runs a script in a forked process, as `python script.py` would."""

import atexit
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from headway_workers.plugin_error import PluginError
from headway_workers.trials import wandb_module
from headway_workers.trials.fork_server import RunRequest
from headway_workers.trials.reporting import Channel, get_channel
from headway_workers.trials.script import ScriptDefinition


class _SynchronizedOutput(io.TextIOWrapper):
    """Stdout. For a script that checkpoints, a line that may hold a metric blocks as `report` does."""

    def __init__(self, channel: Channel) -> None:
        file = io.FileIO(1, "w", closefd=False)
        super().__init__(io.BufferedWriter(file), sys.stdout.encoding, sys.stdout.errors, line_buffering=True)
        self._channel, self._has_metric = channel, False

    def write(self, text: str) -> int:
        length = super().write(text)
        if self._channel.is_synchronous:
            self._has_metric |= "=" in text or "{" in text
            if self._has_metric and text.endswith("\n"):
                self._has_metric = False
                self._channel.send_message({}, should_block=True)
        return length


def _execute_as_main(arguments: list[str], source_file: Path) -> int:
    """Execute `source_file` as the module `__main__`, and return the exit code."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    original_file = os.path.abspath(arguments[0])  # files that the script writes next to itself then persist
    module.__file__ = original_file if os.path.isfile(original_file) else str(source_file)
    sys.argv = arguments
    sys.path.insert(0, str(source_file.parent))
    sys.path.append(os.path.dirname(original_file))  # for a sibling that only some runs import, by a computed name
    exit_code: Any = 0
    try:
        exec(compile(source_file.read_bytes(), source_file, "exec", dont_inherit=True), vars(module))
    except SystemExit as error:
        exit_code = error.code or 0
    except BaseException as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        return 1
    if not isinstance(exit_code, int):
        print(exit_code, file=sys.stderr)
        return 1
    threading._shutdown()  # type: ignore[attr-defined]  # joins the non-daemon threads
    atexit._run_exitfuncs()
    return exit_code % 256


def run_script(
    script: ScriptDefinition, request: RunRequest, find_source: Callable[[str], Path], uses_wandb: bool
) -> int:
    """Run the command of `script`, and return its exit code. `find_source` maps a path to its copy in the snapshot."""
    config = script.build_config(request.values)
    arguments = script.build_command(config, Path(request.directory, "config.json"))
    script_arguments = arguments[2:] if arguments[1:2] == ["-u"] else arguments[1:]
    if arguments[0] == sys.executable and script_arguments[:1] and script_arguments[0].endswith(".py"):
        channel = get_channel()
        assert channel
        sys.stdout = _SynchronizedOutput(channel)
        if uses_wandb:
            wandb_module.install_module(config, channel)
        return _execute_as_main(script_arguments, find_source(script_arguments[0]))
    for signal_number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which exec would preserve
        signal.signal(signal_number, signal.SIG_DFL)
    arguments = [str(find_source(item)) if item == script.program else item for item in arguments]
    try:
        os.execvp(arguments[0], arguments)
    except OSError as error:
        raise PluginError(f"Cannot run {arguments[0]}: {error.strerror}. Correct command in the sweep file.") from None
