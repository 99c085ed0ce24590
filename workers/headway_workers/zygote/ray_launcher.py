"""The program with which a Ray node starts each worker, in place of Ray's `setup_worker.py`."""

import argparse
import json
import os
import sys

from headway_workers.zygote.client import WORKER_SOCKET_VARIABLE, run_module


def launch_worker() -> None:
    """Fork the worker from the zygote, unless it needs more than this interpreter and some environment variables."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", dest="context", type=json.loads, default={})
    parser.add_argument("--language")
    options, (worker_path, *arguments) = parser.parse_known_args()
    variables = options.context.pop("env_vars", {})
    worker_module, setup_module = (f"ray._private.workers.{name}" for name in ("default_worker", "setup_worker"))
    is_same_interpreter = options.context.pop("py_executable", sys.executable) == sys.executable
    if is_same_interpreter and not any(options.context.values()) and worker_path.endswith("default_worker.py"):
        os.environ.update(variables)
        run_module(os.environ[WORKER_SOCKET_VARIABLE], worker_module, arguments)
    os.execv(sys.executable, [sys.executable, "-P", "-m", setup_module, *sys.argv[1:]])


if __name__ == "__main__":
    launch_worker()
