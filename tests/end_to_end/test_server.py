"""`headway serve` on real Ray and MLflow."""

import os
import re
import signal

import pytest

from support import oracles
from support.processes import Server, filter_running_processes, find_processes, find_workers, wait_until

EIGENVALUES = [1e-4, 1]  # ill-conditioned, so that the loss still depends on every update of a long run
SPEC = {"benchmark": {"name": "quadratic", "eigenvalues": EIGENVALUES}, "precision": "float64", "updates": 50}


def assert_matches_oracle(result, updates):
    assert result["state"] == "succeeded"
    for cell in result["cells"]:
        arguments = (EIGENVALUES, cell["configuration"]["optimizer"], cell["mu_max"], cell["epsilon"], updates)
        assert cell["mean"] == pytest.approx(oracles.compute_quadratic_loss(*arguments))


def test_concurrent_sweeps_get_their_own_results(server):
    spec = SPEC | {"optimizer": ["cm", "nag"], "mu_max": 0.9, "epsilon": 0.1}
    sweep_ids = {updates: server.submit(spec | {"updates": updates}) for updates in range(50, 58)}
    for updates, sweep_id in sweep_ids.items():
        assert_matches_oracle(server.wait_for_result(sweep_id), updates)
    assert server.http.get("/healthz").json()["status"] == "ok"


def test_cancel_frees_the_workers_for_reuse(server):
    def get_devices():
        nodes = server.http.get("/v1/cluster").json()["nodes"]
        return [stack["device"] for node in nodes for stack in node["stacks"] if stack["sweep"] == long_sweep_id]

    long_sweep_id = server.submit(SPEC | {"updates": 10**9, "epsilon": 0.01})
    wait_until(lambda: get_devices() == ["cpu", "cpu"])  # a worker that is still starting would be terminated
    workers = set(find_workers(server.home))
    assert len(workers) == 2
    assert server.http.post(f"/v1/sweeps/{long_sweep_id}/cancel").json()["state"] == "cancelled"
    sweep_id = server.submit(SPEC | {"updates": 60, "epsilon": 0.1})
    wait_until(lambda: server.get_status(sweep_id)["ended_at"], timeout=20)  # shorter than a slice
    assert_matches_oracle(server.wait_for_result(sweep_id), 60)
    assert set(find_workers(server.home)) == workers


# The objective from a separate plain implementation at updates 50, 2,000 and 10,000; None where its seeds disagreed.
REFERENCE_OBJECTIVES = {
    ("sgd", 0): (1.861, 0.6028, 0.5524),
    ("shb", 0.5): (1.567, 0.5674, 0.5483),
    ("shb", 0.9): (None, 0.549, 0.5448),
    ("shb", 0.99): (None, None, 0.5545),
    ("shb-dw", 0.999): (None, 0.559, 0.5499),
}


@pytest.mark.slow
def test_mnist_logistic_regression_matches_reference_values(server, real_data_directory):
    for column, updates in enumerate([50, 2000, 10_000]):
        spec = {"benchmark": "mnist-logreg", "optimizer": ["sgd", "shb", "shb-dw"], "updates": updates, "seeds": 2}
        result = server.wait_for_result(server.submit(spec))
        means = {(cell["configuration"]["optimizer"], cell["mu_max"]): cell["mean"] for cell in result["cells"]}
        expected = {cell: values[column] for cell, values in REFERENCE_OBJECTIVES.items() if values[column]}
        assert {cell: means[cell] for cell in expected} == pytest.approx(expected, abs=0.005)
    assert [(entry["mu_max"], entry["epsilon"]) for entry in result["best"]] == [(0, 0.01), (0.9, 0.01), (0.999, 0.01)]
    assert result["ranking"][0]["configuration"] == {"optimizer": "shb"}


@pytest.mark.slow
def test_sweep_recovers_from_a_killed_worker_and_a_killed_server(tmp_path):
    updates = 20_000
    spec = SPEC | {"optimizer": ["cm", "nag"], "mu_max": 0.5, "epsilon": 0.1, "updates": updates}
    with Server(tmp_path, HEADWAY_SLICE_SECONDS="0.3", HEADWAY_CPUS="1") as server:
        sweep_id = server.submit(spec)
        wait_until(lambda: server.get_status(sweep_id)["updates_trained"])
        find_workers(tmp_path)[0].kill()
        log_path = tmp_path / "logs/engine.log"
        wait_until(lambda: re.search("A worker died: .*(Worker exit|The actor)", log_path.read_text()))
        updates_at_kill = server.get_status(sweep_id)["updates_trained"]
        wait_until(lambda: server.get_status(sweep_id)["updates_trained"] > updates_at_kill)
        processes = find_processes(tmp_path)
        assert server.get_status(sweep_id)["state"] == "running"
        server.process.send_signal(signal.SIGKILL)
        wait_until(lambda: not filter_running_processes(processes), timeout=30)
    with Server(tmp_path) as server:
        assert_matches_oracle(result := server.wait_for_result(sweep_id, mirrored=True), updates)
        assert result["updates_trained"] == 2 * updates


@pytest.mark.slow
def test_watchdog_terminates_a_hung_worker(tmp_path):
    """The worker blocks on its data files, which are FIFOs with no writer."""
    (raw_directory := tmp_path / "data/MNIST/raw").mkdir(parents=True)
    for name in ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1"):
        os.mkfifo(raw_directory / f"{name}-ubyte.gz")
    with Server(tmp_path, HEADWAY_HANG_SECONDS="8", HEADWAY_CPUS="1") as server:
        server.submit({"benchmark": "mnist-logreg"})
        (hung_worker,) = wait_until(lambda: find_workers(tmp_path))
        wait_until(lambda: server.http.get("/v1/cluster").json()["totals"]["worker_deaths"] == 1)
        wait_until(lambda: set(find_workers(tmp_path)) - {hung_worker})
