"""The compose file's services, each on a separate host."""

import json
import re
import signal
from functools import partial

import httpx2
import pytest
from playwright.sync_api import expect

from support.browser import launch_chromium
from support.comparison import assert_mirrored_once, assert_same_result
from support.processes import ROOT, filter_running_processes, run_headway, wait_until
from support.quadratic import ENDLESS_SPEC, GRID_SPEC


def list_running_stacks(cluster, sweep_id):
    """Return (host, stack) for each running stack of `sweep_id`."""
    nodes = cluster.get_cluster_status()["nodes"]
    placements = [(node["host"], stack) for node in nodes for stack in node["stacks"]]
    return [(host, stack) for host, stack in placements if stack["sweep"] == sweep_id and stack["device"]]


@pytest.fixture
def node_factory(cluster):
    """A function that starts an extra node. Teardown cancels all sweeps and kills these nodes."""
    containers = []

    def start_node(name, *arguments, **environment):
        containers.append(container := cluster.project[name])
        container.extra_arguments, container.extra_environment = list(arguments), environment
        cluster.project.start_containers(name)

    yield start_node
    cluster.cancel_all_sweeps()
    for container in containers:
        container.kill()
    cluster.wait_for_hosts()


def test_sweep_uses_both_nodes_and_matches_embedded_result(cluster, baselines):
    for spec, expected in baselines:
        assert_same_result(result := cluster.wait_for_result(cluster.submit(spec), mirrored=True), expected)
        assert_mirrored_once(cluster.http, result)
    sweep_id = cluster.submit(ENDLESS_SPEC)
    wait_until(lambda: {host for host, _ in list_running_stacks(cluster, sweep_id)} == {"worker1", "worker2"})
    assert [len(cluster.project[name].list_workers()) for name in ("worker1", "worker2", "head", "api")] == [1, 1, 0, 0]
    cluster.cancel_all_sweeps()


def test_plugin_present_only_on_server_trains_on_nodes(cluster):
    processes = [cluster.project[name].run_command("ls", "/plugins/mlp.py") for name in ("api", "worker1")]
    assert [process.returncode for process in processes] == [0, 2]
    sweep_id = cluster.submit({"benchmark": "spirals", "optimizer": "nag", "mu_max": 0.9, "epochs": 30})
    result = cluster.wait_for_result(sweep_id)
    assert result["state"] == "succeeded"
    assert result["best"][0]["mean"] < 0.2  # chance level is log 2


def test_gpu_stacks_report_demand_and_get_one_gpu_each_after_node_joins(cluster, node_factory):
    sweep_id = cluster.submit(ENDLESS_SPEC | {"resources": {"gpus": 1, "max_stacks": 5}})
    wait_until(lambda: cluster.get_status(sweep_id)["waiting_for"] == "a node with 1 CPU and 1 GPU")
    head = cluster.project["head"]
    run_ray_status = partial(head.run_command, "ray", "status", "--address", "head:6379", RAY_AUTH_MODE="token")
    wait_until(lambda: re.search(r"'GPU': 1.*: 5 from request_resources", run_ray_status().stdout), 30, interval=2)
    node_factory("gpu", "--gpus", "2", "--cpus", "4")
    placements = wait_until(lambda: len(stacks := list_running_stacks(cluster, sweep_id)) >= 2 and stacks)
    assert sorted((host, stack["gpu_ids"]) for host, stack in placements) == [("gpu", ["0"]), ("gpu", ["1"])]
    assert len(cluster.project["gpu"].list_workers()) == 2


def test_node_without_dataset_causes_no_run_failure(cluster, node_factory):
    node_factory("worker3", HEADWAY_CPUS="2")
    cluster.wait_for_hosts(["worker1", "worker2", "worker3"])
    result = cluster.wait_for_result(cluster.submit({"benchmark": "mnist-mlp", "optimizer": "shb", "updates": 150}))
    assert [cell["state"] for cell in result["cells"]] == ["finished"] * 4
    assert "failed runs on another node: /data/MNIST" in cluster.project["api"].log_path.read_text()


def test_node_whose_workers_cannot_start_causes_no_run_failure(cluster, node_factory, tmp_path):
    (tmp_path / "broken.py").write_text("raise SystemError('simulated import failure')")
    trainable_path = ROOT / "workers/headway_workers/runtime/trainable.py"
    cluster.project["worker3"].read_only_mounts = {trainable_path: tmp_path / "broken.py"}
    node_factory("worker3", HEADWAY_CPUS="1")
    cluster.wait_for_hosts(["worker1", "worker2", "worker3"])

    def get_counter(name):
        return cluster.get_cluster_status()["totals"][name]

    sweep_id = cluster.submit(ENDLESS_SPEC)
    expected_death_count = get_counter("worker_deaths") + 2
    wait_until(lambda: get_counter("worker_deaths") == expected_death_count)
    stored_count = get_counter("slices_stored")
    wait_until(lambda: get_counter("slices_stored") > stored_count + 10)
    assert get_counter("worker_deaths") == expected_death_count
    assert cluster.get_status(sweep_id)["run_states"] == {"running": 18}


def test_suspended_worker_is_killed_and_its_runs_resume(cluster, baselines):
    spec, expected = baselines[0]
    sweep_id = cluster.submit(spec)
    host, _ = wait_until(lambda: list_running_stacks(cluster, sweep_id))[0]
    (worker,) = cluster.project[host].list_workers()
    worker.send_signal(signal.SIGSTOP)
    cluster.submit(ENDLESS_SPEC | {"priority": -1})  # assigns the worker a slice if it had just become idle
    assert_same_result(cluster.wait_for_result(sweep_id), expected)
    wait_until(lambda: not filter_running_processes([worker]), 90)
    cluster.cancel_all_sweeps()


def test_cli_and_mlflow_ui_authenticate_with_token(cluster, tmp_path):
    environment = {"HEADWAY_URL": cluster.url, "HEADWAY_TOKEN": cluster.token}
    spec = GRID_SPEC | {"name": "browser test"}
    sweep_id = run_headway(tmp_path, "submit", "-", spec=spec, **environment).stdout.strip()
    cluster.wait_for_result(sweep_id, mirrored=True)
    mlflow_url = json.loads(run_headway(tmp_path, "status", sweep_id, "--json", **environment).stdout)["mlflow_url"]
    assert httpx2.get(mlflow_url, trust_env=False).status_code == 401
    with launch_chromium(cluster.project["api"].address) as browser:
        page = browser.new_page(http_credentials={"username": "ada", "password": cluster.token})
        page.goto(mlflow_url, timeout=90_000)
        expect(page.get_by_text("browser test").first).to_be_visible(timeout=60_000)


def test_each_service_rejects_client_without_its_secret(cluster):
    client = cluster.project["worker3"]
    gcs_script = "from ray._raylet import GcsClient; GcsClient('head:6379').internal_kv_keys(b'', b'headway', 5)"
    assert client.run_command("python", "-c", gcs_script, RAY_AUTH_MODE="token").returncode == 0
    process = client.run_command("python", "-c", gcs_script, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="wrong")
    assert "uthentication" in process.stderr
    process = client.run_command("psql", "-h", "postgres", "-c", "", PGPASSWORD="wrong")
    assert "password authentication failed" in process.stderr
    store_address = cluster.project["store"].address
    assert httpx2.get(f"http://{store_address}:8333/headway", trust_env=False).status_code == 403
    with pytest.raises(httpx2.ConnectError):
        httpx2.get(f"http://{store_address}:8888/buckets/", trust_env=False)
