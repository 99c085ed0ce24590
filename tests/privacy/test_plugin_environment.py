"""Plug-in processes do not inherit server secrets, and user secrets are redacted from their errors."""

import json
import os
import stat
import subprocess
from pathlib import Path

import pytest

from headway.planning import plan_spec
from headway.processes import ray_node
from headway.settings import Settings
from headway_spaces.errors import SpecError
from support.processes import run_headway

SERVER_SECRETS = {
    "HEADWAY_TOKEN": "sesame-api",
    "MLFLOW_TRACKING_USERNAME": "sesame-user",
    "MLFLOW_TRACKING_PASSWORD": "sesame\\mlflow",
    "DATABRICKS_TOKEN": "sesame-databricks",
    "PGPASSWORD": "sesame-postgres",
    "RAY_AUTH_TOKEN": "sesame-ray",
}
SERVER_URLS = {
    "HEADWAY_DATABASE_URL": "postgresql://ada:sesame-database@127.0.0.1/headway",
    "HEADWAY_STORAGE_URI": "s3://ada:sesame-store@bucket/headway",
    "MLFLOW_TRACKING_URI": "http://ada:sesame-tracking@127.0.0.1",
}
USER_SECRETS = {
    "HF_TOKEN": "sesame-hub",
    "WANDB_API_KEY": "sesame-wandb",
    "AWS_SECRET_ACCESS_KEY": "sesame/aws",
    "LAB_PASSWORD": "sesame\\lab",
}
PLUGIN_SOURCE = """
import json, os, pathlib, torch
from headway import Task, benchmark

@benchmark
def leaky():
    scratch = os.environ.get("HEADWAY_SCRATCH")  # set only on a worker
    if scratch or "FAIL_AT_SUBMISSION" in os.environ:
        process_state = {"environment": dict(os.environ), "scratch_mode": scratch and os.stat(scratch).st_mode}
        pathlib.Path(os.environ["PROCESS_STATE_FILE"]).write_text(json.dumps(process_state))
        secrets = {name: value for name, value in os.environ.items() if "sesame" in value}
        raise RuntimeError(secrets)
    return Task(model=lambda: torch.nn.Linear(2, 2), loss=torch.nn.MSELoss(), train=torch.rand(8, 2))
"""
SPEC = {"benchmark": "leaky", "optimizer": "sgd", "epsilon": 0.1, "updates": 1}


@pytest.fixture
def plugin_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PROCESS_STATE_FILE", str(tmp_path / "process_state.json"))
    (file := tmp_path / "leaky.py").write_text(PLUGIN_SOURCE)
    return file


def read_process_state():
    return json.loads(Path(os.environ["PROCESS_STATE_FILE"]).read_text())


def select_secrets(environment):
    return {name: value for name, value in environment.items() if "sesame" in value or name == "RAY_AUTH_TOKEN"}


def test_probe_inherits_only_user_secrets_and_error_is_redacted(plugin_file, tmp_path, monkeypatch):
    for name, value in (SERVER_SECRETS | SERVER_URLS | USER_SECRETS | {"FAIL_AT_SUBMISSION": "1"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SpecError, match=r"'WANDB_API_KEY': '\*\*\*'") as exc_info:
        plan_spec(json.dumps(SPEC).encode(), Settings(data_dir=tmp_path), [plugin_file])
    assert "sesame" not in str(exc_info.value)
    assert select_secrets(read_process_state()["environment"]) == USER_SECRETS


def test_ray_start_inherits_only_user_secrets_and_reads_token_from_file(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | SERVER_SECRETS | SERVER_URLS | USER_SECRETS)
    environments = []

    def record_environment(command, env, **kwargs):
        environments.append(env)
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(subprocess, "run", record_environment)
    ray_node.prepare_environment(tmp_path, tmp_path)
    ray_node.start_node(tmp_path, None, [])
    (environment,) = environments
    assert select_secrets(environment) == USER_SECRETS
    assert environment["RAY_AUTH_MODE"] == "token"
    assert Path(environment["RAY_AUTH_TOKEN_PATH"]).read_text() == "sesame-ray"


@pytest.mark.slow
def test_embedded_ray_run_redacts_secrets_and_creates_private_files(plugin_file, tmp_path):
    home, mlflow_database = tmp_path / "home", tmp_path / "mlflow.db"
    urls = {
        "HEADWAY_DATABASE_URL": f"sqlite:///{home}/headway.db",
        "MLFLOW_TRACKING_URI": f"sqlite:///{mlflow_database}",
    }
    variables = SERVER_SECRETS | USER_SECRETS | urls | {"HEADWAY_CPUS": "1"}
    process = run_headway(home, "run", "-", "--json", "--plugin", plugin_file, spec=SPEC, **variables)
    assert process.returncode == 1
    assert "'LAB_PASSWORD': '***'" in json.loads(process.stdout)["error"]

    process_state = read_process_state()
    assert select_secrets(process_state["environment"]) == USER_SECRETS
    assert not urls.keys() & process_state["environment"].keys()

    assert "sesame" not in process.stdout + process.stderr
    mlflow_files = list(tmp_path.glob("mlflow.db*"))
    assert any(b"'WANDB_API_KEY': '***'" in file.read_bytes() for file in mlflow_files)
    stored_files = [path for path in (*home.rglob("*"), *mlflow_files) if path.is_file()]
    assert [file for file in stored_files if b"sesame" in file.read_bytes()] == []

    assert stat.S_IMODE(process_state["scratch_mode"]) == 0o700
    paths = [home, mlflow_database, *(home / name for name in ("headway.db", "logs", "checkpoints", "artifacts"))]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
