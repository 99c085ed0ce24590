"""Starts Ray's processes without any internet access. As a program, this module runs one node of a cluster."""

import logging
import os
import site
import socket
import subprocess
import sys
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit

from tenacity import Retrying, stop_after_delay, wait_fixed

from headway.filesystem.disk_space import check_disk_space
from headway.processes import zygote
from headway.processes.child import ChildContext, RestartRequiredError, run_child_process
from headway_workers.environment import RAY_AUTH_TOKEN, build_plugin_environment
from headway_workers.plugins.snapshot import SCRATCH_VARIABLE
from headway_workers.zygote.client import WORKER_SOCKET_VARIABLE

log = logging.getLogger("headway.processes.ray_node")  # `__name__` may be "__main__"

OBJECT_STORE_BYTES = 200 * 2**20  # holds only progress reports and results
_HEAD_WARNING_DELAY_S, _HEAD_TIMEOUT_S = 5, 60
_MIN_SCRATCH_MIB = 8
# Ray's default ports are fixed, which would prevent a second node on the same machine.
_EPHEMERAL_PORT_ARGUMENTS = ("--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0")
_COMPILE_CACHE_DIRECTORIES = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "CUDA_CACHE_PATH": "cuda",
}
_WORKER_MODULES = [f"headway_workers.runtime.{name}" for name in ("trainable", "worker", "checkpoint_io")]
# A node's source digest must describe the code that its zygote has imported, even if the files are upgraded later.
_DIGEST_STATEMENT = "from headway_workers.version import compute_source_digest; compute_source_digest()"

_zygotes: list[zygote.Zygote] = []  # a zygote stops if it is garbage collected


def get_ray_directory(scratch_directory: Path) -> Path:
    """Return Ray's temporary directory, nested in the private `scratch_directory` because Ray sets mode 777 on it."""
    return scratch_directory / "ray"


def check_scratch_space(scratch_directory: Path) -> None:
    check_disk_space(scratch_directory.parent, "Ray's temporary files", _MIN_SCRATCH_MIB)


def prepare_environment(scratch_directory: Path, headway_home: Path) -> None:
    """Set the variables that Ray's processes inherit. Ray reads them on import."""
    check_scratch_space(scratch_directory)
    home = scratch_directory / "home"
    home.mkdir(parents=True, exist_ok=True)
    # Ray queries the cloud metadata addresses unless its home directory contains a cluster config.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HEADWAY_USER_HOME=str(Path.home()),
        PYTHONUSERBASE=site.getuserbase(),
        HOME=str(home),
        RAY_USAGE_STATS_ENABLED="0",
        # Tune's actors cannot use workers that were prestarted.
        RAY_enable_worker_prestart="0",
        RAY_prestart_worker_first_driver="0",
        RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="1",  # hides the GPUs from a trial that has reserved none
        TRITON_HOME=str(scratch_directory),
    )
    for variable, name in _COMPILE_CACHE_DIRECTORIES.items():
        os.environ.setdefault(variable, str(headway_home / "compiled" / name))
    os.environ[SCRATCH_VARIABLE] = str(scratch_directory)
    # A restarted head rejects its previous nodes, so they must detect its loss quickly and restart.
    os.environ.setdefault("RAY_gcs_rpc_server_reconnect_timeout_s", "10")
    os.environ.setdefault("RAY_raylet_liveness_self_check_interval_ms", "3000")
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # the default of 8 would serialize more streams
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")  # about 3% faster on wide models
    if token := os.environ.get(RAY_AUTH_TOKEN):  # passed in a file, because plug-ins inherit Ray's environment
        token_file = scratch_directory / "auth_token"
        token_file.touch(0o600)
        token_file.write_text(token)
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=str(token_file))


def start_worker_zygote(scratch_directory: Path, *import_statements: str) -> None:
    """Start the zygote of this node's workers. It imports Ray, so call this after `prepare_environment`."""
    if zygote.IS_FORK_SUPPORTED:
        (directory := scratch_directory / "workers").mkdir()
        _zygotes.append(zygote.Zygote(directory, _WORKER_MODULES, is_nested=True))
        _zygotes[-1].preload(import_statements)
        os.environ[WORKER_SOCKET_VARIABLE] = str(_zygotes[-1].socket_path)


def wait_for_head(address: str) -> None:
    """Raise OSError if the head at `address` accepts no connection within `_HEAD_TIMEOUT_S`."""
    url = urlsplit(f"//{address}")

    def connect_to_head(timeout_s: float) -> None:
        retrying = Retrying(stop=stop_after_delay(timeout_s), wait=wait_fixed(0.5), reraise=True)
        try:
            retrying(socket.create_connection, (url.hostname, url.port), 5).close()
        except OSError as error:
            raise OSError(f"Cannot connect to Ray's head at RAY_ADDRESS={address}: {error}") from None

    try:
        connect_to_head(_HEAD_WARNING_DELAY_S)
    except OSError as error:
        log.error("%s", error)  # the supervisor displays this error while the head may still be starting
        connect_to_head(_HEAD_TIMEOUT_S - _HEAD_WARNING_DELAY_S)


def start_node(scratch_directory: Path, address: str | None, arguments: Sequence[str]) -> None:
    """Run `ray start`, as a head if there is no `address` to join."""
    if address:
        wait_for_head(address)
    role_arguments = [f"--address={address}"] if address else ["--head", "--include-dashboard=false"]
    has_zygote = WORKER_SOCKET_VARIABLE in os.environ
    cli_module = "headway_workers.runtime.ray_command" if has_zygote else distribution("ray").entry_points["ray"].module
    command = [sys.executable, "-P", "-m", cli_module, "start", *role_arguments, *_EPHEMERAL_PORT_ARGUMENTS]
    command += [f"--temp-dir={get_ray_directory(scratch_directory)}", f"--object-store-memory={OBJECT_STORE_BYTES}"]
    environment = {name: value for name, value in build_plugin_environment().items() if name != "RAY_ADDRESS"}
    process = subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True)
    if process.returncode:
        print(process.stdout, process.stderr, sep="\n", flush=True)
        if "Ray runtime started" in process.stdout:
            raise RestartRequiredError("Ray's head disconnected or a local Ray process exited; the node will restart.")
        check_scratch_space(scratch_directory)
        output_lines = (process.stderr.strip() or process.stdout.strip() or "no message").splitlines()
        raise OSError(f"Ray's node did not start: {' '.join(output_lines[-3:])}")


def main(child: ChildContext) -> None:
    prepare_environment(child.scratch_directory, child.settings.home)
    if "--num-cpus=0" not in child.arguments:
        start_worker_zygote(child.scratch_directory, zygote.OPTIMIZER_IMPORT, _DIGEST_STATEMENT)
    is_head = any(argument.startswith("--port=") for argument in child.arguments)
    start_node(child.scratch_directory, None if is_head else child.settings.ray_address, ["--block", *child.arguments])


if __name__ == "__main__":
    run_child_process("ray_node", main)
