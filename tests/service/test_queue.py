"""Fair-share scheduling, ownership, time limits and queue limits."""

import pytest

from headway.engine.capacity import Capacity, Node
from headway.errors import Conflict, Forbidden, QueueFull
from headway_spaces import limits
from headway_workers.runtime.messages import Placement, Signal
from support.quadratic import GRID_SPEC, LONG_SPEC, assert_matches_oracle

LONG_RUN_SPEC = LONG_SPEC | {"optimizer": "nag", "mu_max": 0.9, "epsilon": 0.1}


@pytest.fixture
def harness(harness):
    """The service with a single worker."""
    harness.capacity = Capacity([Node("local", "localhost", 1, 0)])
    return harness


def train_slices(harness, slice_count, duration_s=30):
    """Train `slice_count` slices in sequence, and return the sweep id of each."""
    sweep_ids = []
    for _ in range(slice_count):
        assignment = harness.take_assignment()
        sweep_ids.append(assignment.sweep_id)
        harness.train(assignment, max_chunks=1, seconds=duration_s)
    return sweep_ids


def test_scheduling_is_by_priority_then_round_robin_over_owners(harness):
    ada_ids = [harness.submit(LONG_RUN_SPEC | {"seeds": [seed]}, "ada") for seed in (1, 2)]
    bob_id = harness.submit(LONG_RUN_SPEC, "bob")
    priority_id = harness.submit(GRID_SPEC | {"priority": 1, "updates": 1}, "eve")
    assert train_slices(harness, 7) == [priority_id, ada_ids[0], bob_id, ada_ids[1], bob_id, ada_ids[0], bob_id]


@pytest.mark.parametrize("owner", ["ada", "bob"])
def test_small_sweep_with_many_slices_waits_for_only_one_long_slice(harness, owner):
    long_id = harness.submit(LONG_RUN_SPEC, "ada")
    train_slices(harness, 8)
    long_assignment = harness.take_assignment()
    small_id = harness.submit(LONG_RUN_SPEC | {"updates": 1, "batch_size": [1, 2, 3, 4, 5]}, owner)
    assert harness.take_assignment() is None
    harness.train(long_assignment, max_chunks=1, seconds=30)
    assert train_slices(harness, 6, duration_s=1) == [small_id] * 5 + [long_id]
    assert harness.service.get_status(small_id).state == "succeeded"


def test_owners_get_equal_shares_of_large_cluster(harness):
    harness.capacity = Capacity([Node("local", "localhost", 12, 0)])
    owners = {harness.submit(LONG_SPEC | {"seeds": [seed]}, owner): owner for seed, owner in enumerate("aaab")}
    slice_owners = [owners[assignment.sweep_id] for assignment in iter(harness.take_assignment, None)]
    assert sorted(slice_owners) == ["a"] * 6 + ["b"] * 6


def test_modifying_sweep_of_another_owner_requires_force(harness):
    sweep_id = harness.submit(GRID_SPEC, "ada")
    for modify_sweep in (harness.service.cancel_sweep, harness.service.resume_sweep, harness.service.delete_sweep):
        for user in ("bob", None):
            with pytest.raises(Forbidden, match=r"belongs to 'ada'.*--force"):
                modify_sweep(sweep_id, user)
    assert harness.service.get_status(sweep_id).state == "queued"
    assert harness.service.cancel_sweep(sweep_id, "bob", force=True).state == "cancelled"
    assert harness.service.resume_sweep(sweep_id, "ada").state == "queued"


def test_anonymous_user_can_modify_anonymously_submitted_sweep(harness):
    sweep_id = harness.submit(GRID_SPEC | {"owner": "ada"})
    with pytest.raises(Forbidden):
        harness.service.cancel_sweep(sweep_id, "bob")
    assert harness.service.cancel_sweep(sweep_id).state == "cancelled"


def test_idempotency_keys_are_scoped_to_owner(harness):
    sweep_id = harness.submit(GRID_SPEC, "ada", "1")
    assert harness.submit(GRID_SPEC, "ada", "1") == sweep_id
    assert harness.submit(LONG_SPEC, "bob", "1") != sweep_id
    with pytest.raises(Conflict):
        harness.submit(LONG_SPEC, "ada", "1")


def test_time_limit_counts_only_training_time_and_resume_resets_it(harness):
    sweep_id = harness.submit(GRID_SPEC | {"time_limit": "1m"})
    harness.synchronize(seconds=3600)
    assignment = harness.take_assignment()
    harness.dispatcher.handle_placement(assignment.slice.id, Placement("local"))
    harness.synchronize(seconds=59)
    assert harness.service.get_status(sweep_id).state == "running"
    harness.synchronize(seconds=2)
    harness.synchronize()
    status = harness.service.get_status(sweep_id)
    assert (status.state, status.seconds_trained) == ("failed", 61)
    assert harness.signals == [(assignment.slice.id, Signal.ABANDON)]
    assert "time_limit of 60 s" in status.error
    harness.train(assignment, max_chunks=3)
    assert harness.service.resume_sweep(sweep_id).seconds_trained == 0
    harness.train_all_slices()
    assert_matches_oracle(result := harness.service.get_result(sweep_id))
    assert result.updates_trained == 18 * 40


@pytest.mark.parametrize(("limit_name", "limit"), [("MAX_OPEN_SWEEPS", 2), ("MAX_OPEN_RUNS", 53)])
def test_full_queue_rejects_new_sweeps_but_accepts_repeated_idempotency_key(harness, monkeypatch, limit_name, limit):
    monkeypatch.setattr(limits, limit_name, limit)
    harness.service.cancel_sweep(canceled_id := harness.submit(GRID_SPEC))
    sweep_id = harness.submit(GRID_SPEC, key="k")
    harness.submit(GRID_SPEC)
    for key in (None, "new"):
        with pytest.raises(QueueFull, match=f"limit of {limit}"):
            harness.submit(GRID_SPEC, key=key)
    with pytest.raises(QueueFull, match=f"limit of {limit}"):
        harness.service.resume_sweep(canceled_id)
    assert (harness.submit(GRID_SPEC, key="k"), harness.service.list_sweeps().total) == (sweep_id, 3)
    harness.train_all_slices()
    assert harness.service.resume_sweep(canceled_id).state == "succeeded"


def test_worker_exit_after_cancel_is_not_counted_as_death(harness):
    sweep_id, assignment = harness.submit(LONG_SPEC), harness.take_assignment()
    harness.service.cancel_sweep(sweep_id)
    harness.synchronize()
    harness.dispatcher.handle_worker_death(assignment.slice.id, "exited")
    harness.synchronize()
    assert (harness.dispatcher.slices, harness.service.get_cluster().totals.worker_deaths) == ({}, 0)
