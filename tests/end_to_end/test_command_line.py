"""The `headway` command on a local home. Where engine start-up is not the subject, it is the shared server's home."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from headway.settings import Settings
from headway.transports.local import LocalTransport
from support import oracles
from support.processes import (
    HEADWAY,
    build_environment,
    filter_running_processes,
    find_processes,
    invoke_headway,
    run_headway,
    wait_until,
)
from support.quadratic import QUADRATIC_SPEC


def test_run_prints_only_json_and_a_repeat_prints_cached_tables(tmp_path):
    spec = QUADRATIC_SPEC | {"name": "[bold]sweep", "optimizer": "nag", "mu_max": 0.9, "epsilon": [0.1, 0.5]}
    completed = run_headway(tmp_path, "run", "-", "--json", spec=spec)
    assert completed.returncode == 0
    assert completed.stderr.splitlines()[0] == "[bold]sweep: 2 cells × 1 seed = 2 runs, ranked by loss (minimize)."
    assert "ray" not in completed.stderr.lower()
    result, expected = json.loads(completed.stdout), oracles.compute_quadratic_loss([0.1, 1], "nag", 0.9, 0.5, 40)
    assert result["best"][0]["mean"] == pytest.approx(expected)
    assert all(cell["runs"][0]["mlflow_run_id"] for cell in result["cells"])
    assert filter_running_processes(find_processes(tmp_path)) == []

    tables = run_headway(tmp_path, "run", "-", spec=spec).stdout
    assert re.search(rf"nag +μ 0.9, ε 0.5\* +{expected:.4g}", tables)
    assert "1 seed" in tables
    assert "0 updates trained" in tables


def test_sigint_stops_all_processes_and_leaves_a_resumable_sweep(tmp_path):
    (tmp_path / "spec.json").write_text(json.dumps(QUADRATIC_SPEC | {"updates": 10**9, "epsilon": 0.01}))
    transport = LocalTransport(Settings(home=tmp_path))
    command, environment = [*HEADWAY, "run", tmp_path / "spec.json"], build_environment(tmp_path, HEADWAY_CPUS="1")
    process = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True)
    wait_until(lambda: any(status.seconds_left for status in transport.list_sweeps().items))
    processes = find_processes(tmp_path)
    os.killpg(process.pid, signal.SIGINT)
    stderr = process.communicate(timeout=60)[1]
    (status,) = transport.list_sweeps().items
    assert (process.returncode, status.state) == (130, "cancelled")
    assert f"headway resume {status.id}" in stderr
    assert status.updates_trained > 0
    assert len(processes) > 5
    assert filter_running_processes(processes) == []


def test_unreachable_mlflow_neither_fails_nor_blocks_a_sweep(token_server):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        tracking_uri = f"http://127.0.0.1:{unused_socket.getsockname()[1]}"
        completed = run_headway(token_server.home, "run", "-", spec=QUADRATIC_SPEC, MLFLOW_TRACKING_URI=tracking_uri)
    assert completed.returncode == 0
    assert "Not yet sent to MLflow: 22 runs" in completed.stderr


def test_failed_sweep_exits_with_1_and_names_the_cause(token_server):
    spec = QUADRATIC_SPEC | {"optimizer": "sgd", "epsilon": 0.1, "cache": False, "resources": {"cpus": 1000}}
    completed = run_headway(token_server.home, "run", "-", spec=spec)
    assert completed.returncode == 1
    assert "requests 1000 CPUs" in completed.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["run", "-"], "epsilom: unknown field"),
        (["run", "quickstrat"], "Did you mean 'quickstart'"),
        (["plan", "."], "Is a directory"),
        (["serve", "--host", "0.0.0.0"], "HEADWAY_TOKEN"),
    ],
)
def test_usage_error_exits_with_2_and_stores_nothing(tmp_path, arguments, expected_message):
    completed = run_headway(tmp_path / "home", *arguments, spec="benchmark: quadratic\nepsilom: 1")
    assert (completed.returncode, completed.stdout) == (2, "")
    assert expected_message in completed.stderr
    assert not (tmp_path / "home").exists()


def test_plan_prints_run_count_and_resolved_defaults(tmp_path):
    assert json.loads(invoke_headway(tmp_path, "plan", "table1-curves", "--json").stdout)["runs"] == 54 + 2
    assert "momentum_schedule: {name: sutskever, period: 250}" in invoke_headway(tmp_path, "plan", "table2").stdout


@pytest.mark.parametrize(
    ("command", "expected_name"),
    [("presets", "table5-small"), ("benchmarks", "memorization-20"), ("optimizers", "shb-dw")],
)
def test_catalog_command_lists_built_in_names(tmp_path, command, expected_name):
    assert expected_name in invoke_headway(tmp_path, command).stdout


def test_api_and_planning_import_no_torch_ray_or_mlflow():
    script = """
import sys, headway.api.app, headway.cli.foreground
from headway.planning import Settings, plan_spec
plan_spec(b"benchmark: [curves, faces]\\noptimizer: [nag, adam, hf]", Settings())
print(sorted({"torch", "ray", "mlflow"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("arguments", "variables", "expected_message"),
    [
        (["list"], {"HEADWAY_DATABASE_URL": "mysql://ada:sesame@db/x"}, "HEADWAY_DATABASE_URL: expected postgresql"),
        (["list"], {"RAY_ADDRESS": "ray://head:10001"}, "RAY_ADDRESS: expected the head node's host and port"),
        (["list"], {"HEADWAY_URL": "http://me:sesame@localhost:80a"}, "HEADWAY_URL: the text after the host's colon"),
        (["node", "--head"], {}, "Set RAY_AUTH_TOKEN"),
        (["node"], {"RAY_AUTH_TOKEN": "sesame"}, "Set RAY_ADDRESS"),
    ],
)
def test_invalid_setting_is_reported_without_its_password(tmp_path, arguments, variables, expected_message):
    completed = invoke_headway(tmp_path, *arguments, **variables)
    assert completed.returncode == 2
    assert expected_message in completed.stderr
    assert "sesame" not in completed.stderr


def test_sweep_commands_work_without_an_engine(tmp_path):
    submission = invoke_headway(tmp_path, "submit", "-", spec=QUADRATIC_SPEC)
    assert "No engine is running in this home" in submission.stderr
    sweep_id = submission.stdout.strip()
    assert "waiting for the engine to start" in invoke_headway(tmp_path, "list").stdout
    assert invoke_headway(tmp_path, "cancel", sweep_id).stdout == f"Sweep {sweep_id} is cancelled.\n"
    assert invoke_headway(tmp_path, "delete", sweep_id).returncode == 0
    assert "No engine is running.\nSweeps: none." in invoke_headway(tmp_path, "cluster").stdout


THREAD_PLUGIN_SOURCE = """
import scipy.linalg, threadpoolctl, torch
from headway import Task, benchmark

MEASURES = {
    "torch": lambda *_: float(torch.get_num_threads()),
    "blas": lambda *_: float(max(p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas")),
    "denormals": lambda *_: float((torch.full((2**20,), 1e-30) * 1e-10).view(torch.int32).count_nonzero()),
}

@benchmark(goals=dict.fromkeys(MEASURES, "minimize"))
def threads() -> Task:
    data = torch.rand(2**17, 2).exp()  # large enough to start torch's thread pool
    return Task(model=lambda: torch.nn.Linear(2, 2), loss=torch.nn.MSELoss(), train=data, measures=MEASURES)
"""


@pytest.mark.slow
def test_two_cpu_stack_uses_one_thread_pool_and_flushes_denormals(token_server, tmp_path):
    (plugin_path := tmp_path / "threads.py").write_text(THREAD_PLUGIN_SOURCE)
    spec = {"benchmark": "threads", "optimizer": "sgd", "epsilon": 0.01, "updates": 1, "resources": {"cpus": 2}}
    completed = run_headway(token_server.home, "run", "-", "--json", "--plugin", plugin_path, spec=spec)
    metrics = json.loads(completed.stdout)["best"][0]["metrics"]
    assert [metrics[f"train_{name}"]["mean"] for name in ("torch", "blas", "denormals")] == [2, 1, 0]
