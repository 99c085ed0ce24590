"""Kills one component of the cluster at a random time. HEADWAY_TEST_KILLS sets the number of repetitions."""

import os
import random
import time
from statistics import fmean

import pytest

from support.comparison import assert_mirrored_once, assert_same_result
from support.processes import wait_until

COMPONENTS = ["worker", "node", "head", "api", "postgres", "store", "mlflow"]
WORKER_NAMES = ("worker1", "worker2")
KILL_COUNT = int(os.environ.get("HEADWAY_TEST_KILLS") or len(COMPONENTS))


def count_lost_slices(cluster):
    totals = cluster.get_cluster_status()["totals"]
    return totals["slices_started"] - totals["slices_stored"]


@pytest.mark.parametrize(
    ("seed", "component"), [(seed, COMPONENTS[seed % len(COMPONENTS)]) for seed in range(KILL_COUNT)]
)
def test_component_kill_preserves_results_and_loses_at_most_one_slice_per_worker(cluster, baselines, seed, component):
    rng = random.Random(seed)
    cluster.wait_for_hosts()
    wait_until(lambda: not any(node["stacks"] for node in cluster.get_cluster_status()["nodes"]))
    initial_lost_count, node = count_lost_slices(cluster), cluster.project[rng.choice(WORKER_NAMES)]
    (node_id,) = [view["id"] for view in cluster.get_cluster_status()["nodes"] if view["host"] == node.name]
    sweep_ids = [cluster.submit(spec) for spec, _ in baselines]
    kill_progress = rng.uniform(0.01, 0.8)

    def get_mean_progress():
        return fmean(cluster.get_status(sweep_id)["progress"] for sweep_id in sweep_ids)

    wait_until(lambda: get_mean_progress() > kill_progress and node.list_workers())
    time.sleep(rng.uniform(0, 0.3))
    assert any(not status["ended_at"] or status["mlflow_pending"] for status in map(cluster.get_status, sweep_ids))

    if component == "worker":
        node.list_workers()[0].kill()
    else:
        (container := node if component == "node" else cluster.project[component]).kill()
        time.sleep(rng.uniform(0, 5))
        container.start()  # simulates its restart policy; no other container is restarted
        wait_until(lambda: container.is_healthy() and cluster.is_responding(), interval=0.5)

    for sweep_id, (_, expected) in zip(sweep_ids, baselines, strict=True):
        assert_same_result(result := cluster.wait_for_result(sweep_id, mirrored=True), expected)
        assert_mirrored_once(cluster.http, result)
    if component == "node":  # until Ray detects its death, slices queue for it and would count as lost in the next test
        wait_until(lambda: node_id not in [view["id"] for view in cluster.get_cluster_status()["nodes"]], interval=0.5)
    lost_count = count_lost_slices(cluster) - initial_lost_count
    print(f"\n{component}: {lost_count} slices lost")
    assert lost_count <= {"postgres": 0, "store": 0, "mlflow": 0}.get(component, len(WORKER_NAMES))
