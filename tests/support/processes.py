"""Runs the `headway` command and server, and inspects their processes."""

import glob
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import psutil
import pytest
from typer.testing import CliRunner

from headway.cli import app

HEADWAY = [sys.executable, "-m", "headway"]
ROOT = Path(__file__).parents[2]
# Installation directories of `make tools` and Debian.
_EXTRA_PATHS = [str(ROOT / ".tools/bin"), "/usr/sbin", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]


def find_program(name):
    """Return a program's path. If it is missing, skip the test, or fail it in CI, which installs every program."""
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *_EXTRA_PATHS]))
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def build_environment(home, **variables):
    return os.environ | {"HEADWAY_HOME": str(home), "HEADWAY_DATA_DIR": str(home / "data")} | variables


def _encode_spec(spec):
    return json.dumps(spec) if isinstance(spec, dict) else spec


def run_headway(home, *arguments, spec=None, **variables):
    """Run a command in a subprocess, with `spec` on its standard input."""
    command, environment = [*HEADWAY, *map(str, arguments)], build_environment(home, **variables)
    return subprocess.run(
        command, input=_encode_spec(spec), env=environment, capture_output=True, text=True, timeout=240
    )


def invoke_headway(home, *arguments, spec=None, **variables):
    """Like `run_headway`, but in this process. Only for commands that start no engine."""
    environment = build_environment(home, **variables)
    result = CliRunner().invoke(app, list(map(str, arguments)), _encode_spec(spec), environment, catch_exceptions=False)
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


def find_processes(home):
    """Return the processes of `home` and their descendants. Ray's renamed workers expose no environment."""
    processes = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HEADWAY_HOME") == str(home):
                processes |= {process, *process.children(recursive=True)}
    return processes


def filter_running_processes(processes):
    def is_alive(process):
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_alive, processes))


def is_worker(process):
    with suppress(psutil.Error):
        return re.match(r"ray::\w*Trainable", "".join(process.cmdline()))


def find_workers(home):
    return list(filter(is_worker, find_processes(home)))


def wait_until(condition, timeout=120, interval=0.1):
    """Poll `condition`, and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} was still false after {timeout} s"
        time.sleep(interval)
    return value


class ApiClient:
    """Calls the REST API without Headway's own client."""

    def __init__(self, url, headers=None):
        self.url = url
        self.http = httpx2.Client(base_url=url, headers=headers, timeout=90, trust_env=False)

    def is_responding(self):
        with suppress(httpx2.TransportError):
            return self.http.get("/v1/cluster").is_success

    def submit(self, spec):
        response = self.http.post("/v1/sweeps", json=spec)
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def get_status(self, sweep_id):
        return self.http.get(f"/v1/sweeps/{sweep_id}").json()

    def wait_for_result(self, sweep_id, mirrored=False):
        """With `mirrored`, also wait until MLflow has every run."""

        def has_ended():
            status = self.get_status(sweep_id)
            return status["ended_at"] and not (mirrored and status["mlflow_pending"])

        wait_until(has_ended, 240, interval=0.3)  # each request takes CPU time from the workers
        return self.http.get(f"/v1/sweeps/{sweep_id}/result").json()


class Server(ApiClient):
    """A `headway serve` process on a free loopback port."""

    def __init__(self, home, **variables):
        self.home = home
        command, environment = [*HEADWAY, "serve", "--port", "0"], build_environment(home, **variables)
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        super().__init__(re.search(r"http://\S+", self.process.stdout.readline())[0])

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.http.close()
        self.process.terminate()
        self.process.communicate(timeout=30)
