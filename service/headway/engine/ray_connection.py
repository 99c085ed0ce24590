"""Joins a Ray cluster, or starts an embedded one that listens only on loopback."""

import logging
import os
import secrets
from pathlib import Path
from typing import Any

from headway.processes import ray_node
from headway.settings import Settings
from headway_workers.environment import hide_server_secrets

_TUNE_ENVIRONMENT = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "5",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the dispatcher limits the trials, so Tune must not
    "TUNE_WARN_THRESHOLD_S": str(10**9),
}
_LOOPBACK_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, this also applies on Linux


def connect_to_ray(settings: Settings, scratch_directory: Path) -> None:
    """Initialize Ray. Must precede any import of Ray, which reads its environment variables on import."""
    os.environ.update(_TUNE_ENVIRONMENT)
    address = settings.ray_address
    if not address:  # a token is required because other users of this machine can connect to loopback
        os.environ.update(_LOOPBACK_ENVIRONMENT, RAY_AUTH_TOKEN=secrets.token_hex(32))
        os.environ["RAY_TMPDIR"] = str(scratch_directory)  # the parent of `ray_node.get_ray_directory`
    elif (token_file := Path.home() / ".ray" / "auth_token").exists():
        os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(token_file))
    ray_node.prepare_environment(scratch_directory, settings.home)
    if not address:
        ray_node.start_worker_zygote(scratch_directory)
    elif address != "auto":  # a driver needs a node on the same host
        ray_node.start_node(scratch_directory, address, ["--num-cpus=0", "--num-gpus=0"])

    try:
        with hide_server_secrets():  # embedded Ray's workers inherit this process's environment
            _initialize_ray(settings)
    except Exception as error:
        ray_node.check_scratch_space(scratch_directory)
        raise OSError(f"Ray did not start: {str(error) or type(error).__name__}") from error
    os.environ["HOME"] = os.environ["HEADWAY_USER_HOME"]


def _initialize_ray(settings: Settings) -> None:
    import ray

    from headway_workers.runtime import ray_internals

    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.WARNING}
    if not settings.ray_address:
        options.update(num_cpus=settings.cpus, include_dashboard=False, object_store_memory=ray_node.OBJECT_STORE_BYTES)
        ray_internals.use_worker_zygote()
        ray_internals.skip_cluster_services()
    ray.init(settings.ray_address or "local", **options)
