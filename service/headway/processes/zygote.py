"""Starts and stops a zygote, the process that imports torch once and forks the workers and the probes."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from headway_workers.environment import THREAD_VARIABLES, build_plugin_environment
from headway_workers.zygote.client import SOCKET_VARIABLE, WORKER_SOCKET_VARIABLE, build_command

IS_FORK_SUPPORTED = sys.platform == "linux"  # the system libraries of macOS may crash in a forked process
# A `torch.optim.Optimizer` imports this, which takes over a second. Stacks of built-in benchmarks do not need it.
OPTIMIZER_IMPORT = "import torch._dynamo"
PRELOADED_FILE_VARIABLE = "HEADWAY_PRELOADED_PLUGIN_FILE"  # the plug-in file whose libraries the zygotes hold, if any
_BASE_MODULES = ("headway_workers.plugins.inspector",)
# The libraries read these on import. Without thread pools and a CUDA context, the zygote can fork.
_IMPORT_ENVIRONMENT = dict.fromkeys(THREAD_VARIABLES, "1") | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
_INTERPRETER_ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}  # as a trial requires
_MAX_SCRATCH_PATH_LENGTH = 24  # Ray's socket paths add 79 characters, and the limit is 103
_EXIT_TIMEOUT_S = 3


def create_scratch_directory() -> Path:
    """Create a private directory whose path is short enough for a socket."""
    is_path_short = len(tempfile.gettempdir()) <= _MAX_SCRATCH_PATH_LENGTH - len("/hw-12345678")
    return Path(tempfile.mkdtemp(prefix="hw-", dir=None if is_path_short else "/tmp"))


def disable_incompatible_zygotes(plugin_files: Iterable[str | None]) -> None:
    """Make later workers start by themselves, if the zygotes hold the libraries of a file other than `plugin_files`.

    Such a library could shadow one of the plug-in's modules, or miss a variable that the plug-in sets.
    """
    if (preloaded_file := os.environ.get(PRELOADED_FILE_VARIABLE)) and set(plugin_files) - {preloaded_file}:
        for socket_path in filter(None, map(os.environ.get, (SOCKET_VARIABLE, WORKER_SOCKET_VARIABLE))):
            Path(socket_path).unlink(missing_ok=True)


class Zygote:
    """A zygote process that listens in `directory`. It stops accepting clients when this process exits.

    A zygote with `is_nested` is forked from the supervisor's zygote, and so has its modules too.
    """

    def __init__(self, directory: Path, module_names: Sequence[str], is_nested: bool = False) -> None:
        self.socket_path = directory / "zygote"
        environment = build_plugin_environment() | _IMPORT_ENVIRONMENT | _INTERPRETER_ENVIRONMENT
        environment.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")  # about 3% faster on wide models
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(self.socket_path))
            listener.listen(socket.SOMAXCONN)  # clients queue while the zygote imports
            self._process = subprocess.Popen(
                [*build_command("headway_workers.zygote", is_nested), str(listener.fileno()), *module_names],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                bufsize=0,
                start_new_session=True,  # so that it outlives its owner, and kills the sessions of its children
            )

    def preload(self, import_statements: Sequence[str]) -> None:
        """Execute `import_statements` in the zygote before it forks again."""
        assert self._process.stdin
        with suppress(BrokenPipeError):  # its clients then start by themselves
            self._process.stdin.write(json.dumps(import_statements).encode() + b"\n")

    def close(self) -> None:
        """Wait up to `_EXIT_TIMEOUT_S` for the children, which exit with their clients, and kill the zygote."""
        with self._process as process:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_TIMEOUT_S)
            process.kill()


@contextmanager
def open_zygote() -> Iterator[Zygote | None]:
    """Run a zygote for the probes and engines that this process starts. Yield None if there can be none."""
    zygote, directory, previous_path = None, None, os.environ.get(SOCKET_VARIABLE)
    with suppress(OSError):  # the engine reports a full disk
        if IS_FORK_SUPPORTED:
            zygote = Zygote(directory := create_scratch_directory(), _BASE_MODULES)
            os.environ[SOCKET_VARIABLE] = str(zygote.socket_path)
    try:
        yield zygote
    finally:
        if zygote:
            os.environ.pop(SOCKET_VARIABLE, None)
            os.environ.update({SOCKET_VARIABLE: previous_path} if previous_path else {})
            zygote.close()
        if directory:
            shutil.rmtree(directory, ignore_errors=True)
