"""The process behind `/mlflow`: MLflow's server, on a private Unix socket that only the API connects to."""

import os
import subprocess
import sys

from headway.mirror.client import OFFLINE_ENVIRONMENT, get_artifact_root, open_client
from headway.processes.child import ChildContext, run_child_process
from headway.settings import MLFLOW_PATH

SOCKET_NAME = "mlflow.sock"


def main(child: ChildContext) -> None:
    settings = child.settings
    if os.fork() == 0:  # create the tables in a child, so that this process never imports MLflow
        try:
            open_client(settings)
        finally:
            os._exit(0)
    os.wait()
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--workers", "1", "--static-prefix", MLFLOW_PATH]
    command += ["--no-serve-artifacts", "--default-artifact-root", get_artifact_root(settings)]
    command += ["--uvicorn-opts", f"--uds {child.scratch_directory / SOCKET_NAME} --no-access-log"]
    environment = os.environ | OFFLINE_ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment["MLFLOW_BACKEND_STORE_URI"] = settings.effective_mlflow_uri
    subprocess.run(command, env=environment, cwd=child.scratch_directory, check=True)


if __name__ == "__main__":
    run_child_process("mlflow_ui", main)
