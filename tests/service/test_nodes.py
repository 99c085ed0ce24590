"""Scheduling on clusters that grow, shrink or have unhealthy nodes, and checkpoint store outages."""

import pytest
import torch

from headway.engine.capacity import Capacity, Node, ResourceShape
from headway_workers import cost_model
from headway_workers.runtime.messages import JobResult, Placement
from headway_workers.runtime.partitioning import partition_jobs
from support.in_process import InProcessService
from support.quadratic import GRID_SPEC, LONG_SPEC, assert_matches_oracle

SHORT_UPDATE_COUNT = 4
SHORT_SPEC = GRID_SPEC | {"updates": SHORT_UPDATE_COUNT}


def build_capacity(**resources):
    """Return a growable cluster. Each keyword maps a node id to (cpus, gpus)."""
    return Capacity([Node(node_id, node_id, cpus, gpus) for node_id, (cpus, gpus) in resources.items()], can_grow=True)


def take_all_assignments(harness):
    return list(iter(harness.take_assignment, None))


def get_excluded_nodes(harness, assignment):
    return harness.dispatcher.slices[assignment.slice.id].excluded_node_ids


def report_errors(harness, assignment, training_ids=None):
    """End a slice with an error for each of `training_ids`, which defaults to all its trainings."""
    slice_ = assignment.slice
    training_ids = training_ids or assignment.run_ids
    results = [JobResult(training_id, slice_.start_update, error="no data") for training_id in training_ids]
    harness.dispatcher.handle_results(slice_.id, results)


def report_crash(harness, assignment):
    harness.dispatcher.handle_worker_death(assignment.slice.id, "killed")


def test_each_gpu_gets_one_stack_by_default(harness):
    harness.capacity = build_capacity(a=(8, 2), b=(8, 0))
    harness.submit(LONG_SPEC)
    stacks = [(assignment.shape, len(assignment.slice.jobs)) for assignment in take_all_assignments(harness)]
    assert stacks == [(ResourceShape(1, 1), 9)] * 2


@pytest.mark.parametrize(
    ("free_run_count", "gpu_share", "expected"), [(40, 1, [18]), (12, 1, [6] * 3), (40, 0.2, [3, 4, 3, 4, 4])]
)
def test_stack_widths_fit_gpu_memory_share(tmp_path, monkeypatch, free_run_count, gpu_share, expected):
    harness = InProcessService(tmp_path, tmp_path)
    harness.submit(GRID_SPEC)
    slice_ = harness.take_assignment().slice
    run_bytes = cost_model.estimate_run_bytes(slice_.workload)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_run_count * run_bytes, 40 * run_bytes))
    context = harness.worker.get_context(slice_.workload)
    assert not context.is_random
    context.device, context.is_cuda = torch.device("cuda"), True
    assert [len(group.jobs) for group in partition_jobs(context, slice_.jobs, gpu_share)] == expected


def test_sweep_without_eligible_node_reports_demand_and_uses_new_nodes(harness):
    harness.capacity = build_capacity(head=(0, 0))
    sweep_id = harness.submit(LONG_SPEC | {"updates": 10**9, "resources": {"gpus": 1, "max_stacks": 3}})
    assert harness.take_assignment() is None
    harness.synchronize(seconds=5)
    assert harness.service.get_status(sweep_id).waiting_for == "a node with 1 CPU and 1 GPU"
    (demand,) = harness.service.get_cluster().demand
    assert demand.model_dump() == {"cpus": 1, "gpus": 1, "stacks": 3}
    harness.capacity = build_capacity(a=(4, 1))
    (first_assignment,) = take_all_assignments(harness)
    harness.capacity = build_capacity(a=(4, 1), b=(4, 1))
    harness.train(first_assignment, max_chunks=1)
    assert [len(assignment.slice.jobs) for assignment in take_all_assignments(harness)] == [9, 9]
    harness.service.cancel_sweep(sweep_id)
    harness.synchronize(seconds=5)
    assert harness.service.get_cluster().demand == []


def test_unplaced_slice_ends_on_node_removal_and_placed_slice_on_hang_timeout(harness):
    harness.capacity = build_capacity(a=(1, 1), b=(1, 1))
    harness.submit(LONG_SPEC)
    placed_id, unplaced_id = (assignment.slice.id for assignment in take_all_assignments(harness))
    harness.dispatcher.handle_placement(placed_id, Placement("a"))
    assert harness.dispatcher.end_stalled_slices() == []
    harness.capacity = build_capacity(c=(4, 0))
    harness.synchronize()
    assert harness.dispatcher.end_stalled_slices() == [unplaced_id]
    harness.synchronize(seconds=2 * harness.settings.hang_seconds)
    assert harness.dispatcher.end_stalled_slices() == [placed_id]


@pytest.mark.parametrize(("report_failure", "expected_failure_count"), [(report_errors, 1), (report_crash, 2)])
def test_unhealthy_node_is_excluded_and_fails_no_run(harness, report_failure, expected_failure_count):
    harness.capacity = build_capacity(unhealthy=(1, 0), healthy=(1, 0))
    sweep_id, failure_count = harness.submit(SHORT_SPEC | {"optimizer": "nag", "mu_max": 0.9}), 0
    while assignment := harness.take_assignment():
        if "unhealthy" in get_excluded_nodes(harness, assignment):
            harness.dispatcher.handle_placement(assignment.slice.id, Placement("healthy"))
            harness.train(assignment, max_chunks=2)
        else:  # Ray prefers the unhealthy node, which is always idle
            harness.dispatcher.handle_placement(assignment.slice.id, Placement("unhealthy"))
            report_failure(harness, assignment)
            failure_count += 1
    assert failure_count == expected_failure_count
    assert_matches_oracle(harness.service.get_result(sweep_id), SHORT_UPDATE_COUNT)


@pytest.mark.parametrize(("node_count", "attempt_count"), [(1, 1), (2, 2), (50, 3)])
def test_run_fails_after_three_errors_or_all_nodes_and_clears_exclusions(harness, node_count, attempt_count):
    harness.capacity = build_capacity(**{f"node{index}": (1, 0) for index in range(node_count)})
    sweep_id, used_node_ids = harness.submit(GRID_SPEC), set()
    for _ in range(attempt_count):
        assignment = harness.take_assignment()
        node_id = harness.capacity.exclude_nodes(get_excluded_nodes(harness, assignment)).nodes[0].id
        used_node_ids.add(node_id)
        harness.dispatcher.handle_placement(assignment.slice.id, Placement(node_id))
        report_errors(harness, assignment, [1])
    assert len(used_node_ids) == attempt_count
    assert get_excluded_nodes(harness, harness.take_assignment()) == set()
    assert harness.service.get_status(sweep_id).run_states == {"failed": 1, "running": 17}


def test_object_store_outage_pauses_scheduling_and_fails_no_run(harness, monkeypatch):
    def raise_connection_error():
        raise OSError("cannot reach s3://key:se/cret@store")

    sweep_id = harness.submit(GRID_SPEC)
    assignment = harness.take_assignment()
    with monkeypatch.context() as remote_patch:
        remote_patch.setattr(harness.store, "is_local", False)
        with monkeypatch.context() as outage_patch:
            outage_patch.setattr(harness.store, "write_marker", raise_connection_error)
            harness.synchronize(seconds=10)
            report_errors(harness, assignment)
            harness.synchronize(seconds=86400)
            assert harness.take_assignment() is None
            status = harness.service.get_status(sweep_id)
            assert status.waiting_for == "the checkpoint store (cannot reach s3://***@store)"
        harness.synchronize(seconds=1)
    harness.train_all_slices()
    assert_matches_oracle(harness.service.get_result(sweep_id))


def test_garbage_collection_deletes_orphaned_checkpoint_but_not_in_flight_one(harness):
    harness.submit(LONG_SPEC)
    crashed_assignment, live_assignment = take_all_assignments(harness)
    for assignment in (crashed_assignment, live_assignment):
        list(harness.worker.train(assignment.slice, [], lambda: True))
    report_crash(harness, crashed_assignment)
    harness.synchronize(seconds=601)
    assert [name.partition("-")[0] for name in harness.store.list_names()] == [live_assignment.slice.id]


def test_full_gpu_sweep_is_not_starved_by_half_gpu_sweep(harness):
    harness.capacity = build_capacity(a=(8, 1))
    harness.submit(LONG_SPEC | {"resources": {"gpus": 0.5}}, "ada")
    half_gpu_assignments = take_all_assignments(harness)
    full_gpu_sweep_id = harness.submit(LONG_SPEC | {"seeds": [1]}, "bob")
    harness.train(half_gpu_assignments[0], max_chunks=1, seconds=1)
    assert harness.take_assignment() is None
    harness.train(half_gpu_assignments[1], max_chunks=1, seconds=1)
    assert harness.take_assignment().sweep_id == full_gpu_sweep_id


def test_gpu_node_is_reserved_for_unplaced_gpu_slice_until_placement_timeout(harness):
    harness.capacity = build_capacity(gpu=(1, 1), cpu=(2, 0))
    harness.submit(LONG_SPEC)
    gpu_slice_id = harness.take_assignment().slice.id
    harness.submit(LONG_SPEC | {"seeds": [1], "resources": {"gpus": 0}})
    harness.synchronize(seconds=10)
    assert get_excluded_nodes(harness, harness.take_assignment()) == {"gpu"}
    assert harness.dispatcher.end_stalled_slices() == []
    harness.synchronize(seconds=55)
    assert harness.dispatcher.end_stalled_slices() == [gpu_slice_id]


def test_reduced_width_persists_after_successful_slice(harness):
    sweep_id, crash_count = harness.submit(SHORT_SPEC), 0
    while assignment := harness.take_assignment():
        if len(assignment.slice.jobs) > 4:
            report_crash(harness, assignment)
            crash_count += 1
        else:
            harness.train(assignment, max_chunks=2)
    assert crash_count == 2
    assert_matches_oracle(harness.service.get_result(sweep_id), SHORT_UPDATE_COUNT)


def test_third_checkpoint_loss_fails_sweep(harness):
    sweep_id = harness.submit(GRID_SPEC)
    for _ in range(6):
        harness.train(harness.take_assignment(), max_chunks=1)
        for name in harness.store.list_names():
            harness.store.remove(name)
    assert "The checkpoint was lost 3 times" in harness.service.get_status(sweep_id).error
