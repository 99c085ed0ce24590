"""The server's credentials in the environment, which no process that runs a plug-in may inherit.

This is a denylist: a plug-in needs the user's other variables, such as HF_TOKEN, proxies and cloud credentials.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from headway_workers.redaction import is_secret_name

RAY_AUTH_TOKEN = "RAY_AUTH_TOKEN"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
_SERVER_VARIABLES = {
    "HEADWAY_DATABASE_URL",
    "HEADWAY_STORAGE_URI",
    "HEADWAY_TOKEN",
    "HEADWAY_URL",
    "MLFLOW_BACKEND_STORE_URI",
    "MLFLOW_REGISTRY_URI",
    "PGPASSFILE",
    "PGPASSWORD",
    "PGSSLKEY",
    "PGSSLPASSWORD",
    RAY_AUTH_TOKEN,
}


def is_server_secret(variable_name: str) -> bool:
    """Return whether the environment variable can hold a credential of the server."""
    name = variable_name.upper()  # `Settings` is case-insensitive
    is_mlflow_credential = name.startswith(("MLFLOW_", "DATABRICKS_")) and is_secret_name(name)
    return name in _SERVER_VARIABLES or name.startswith("MLFLOW_TRACKING_") or is_mlflow_credential


def build_plugin_environment() -> dict[str, str]:
    """Return a copy of `os.environ` without the server's secrets."""
    return {name: value for name, value in os.environ.items() if not is_server_secret(name)}


def remove_server_secrets(exclude: str | None = None) -> dict[str, str]:
    """Remove the server's secrets from `os.environ`, except the variable named `exclude`, and return them."""
    return {name: os.environ.pop(name) for name in list(os.environ) if is_server_secret(name) and name != exclude}


@contextmanager
def hide_server_secrets() -> Iterator[None]:
    """Remove the server's secrets temporarily, for a call that starts subprocesses and has no `env` parameter."""
    removed_secrets = remove_server_secrets()
    try:
        yield
    finally:
        os.environ.update(removed_secrets)
