"""The engine's main loop, with the real dispatcher and a fake executor."""

import pytest
from sqlalchemy.exc import OperationalError

from headway.db.locks import LeadershipLostError
from headway.engine import main_loop
from headway.engine.capacity import Capacity, Node, ResourceShape
from headway.engine.executor import SliceEvent, WorkerDeath
from headway_workers.runtime.messages import Placement, Progress, Signal
from support.in_process import InProcessService
from support.quadratic import GRID_SPEC, LONG_SPEC, assert_matches_oracle

MAX_POLLS = 200


class FakeExecutor:
    """Records its calls. Each poll advances the clock and takes the events of each live slice from `build_payloads`."""

    def __init__(self, harness):
        self.harness, self.assignments, self.calls, self.demands = harness, {}, [], []
        self.build_payloads, self.poll_duration_s, self.poll_count = self.train_slice, 1.0, 0

    def train_slice(self, assignment):
        results = []
        list(self.harness.worker.train(assignment.slice, results, lambda: bool(self.harness.signals)))
        return [Placement("local"), results]

    def train_until_signaled(self, assignment):
        return self.train_slice(assignment) if self.harness.signals else [Placement("local"), Progress(0, 0)]

    def submit_slice(self, assignment, excluded_node_ids):
        self.assignments[assignment.slice.id] = assignment
        self.calls.append("submit")

    def abort_slice(self, slice_id):
        del self.assignments[slice_id]
        self.calls.append("abort")

    def poll_events(self):
        self.poll_count += 1
        assert self.poll_count < MAX_POLLS, "The main loop did not return."
        self.harness.now += self.poll_duration_s
        events = []
        for slice_id, assignment in list(self.assignments.items()):
            for payload in self.build_payloads(assignment):
                events.append(SliceEvent(slice_id, payload))
                if isinstance(payload, list | WorkerDeath):
                    del self.assignments[slice_id]
        return events

    def get_capacity(self):
        return self.harness.capacity

    def request_resources(self, demand):
        self.demands.append(demand)

    def close(self):
        assert not self.assignments
        self.calls.append("close")


@pytest.fixture
def harness(tmp_path):
    """One worker, on SQLite only, because the loop itself does not access the database."""
    return InProcessService(tmp_path, tmp_path, worker_count=1)


@pytest.fixture
def executor(harness):
    return FakeExecutor(harness)


def run_loop(executor, poll_count, slices_per_restart=100, require_lock=lambda: None):
    """Run the main loop, and request a stop after `poll_count` polls."""

    def should_stop():
        return executor.poll_count >= poll_count

    main_loop.run_main_loop(executor.harness.dispatcher, executor, slices_per_restart, should_stop, require_lock)


def test_sweep_is_trained_and_stored(harness, executor):
    sweep_id = harness.submit(GRID_SPEC)
    run_loop(executor, poll_count=3)
    assert_matches_oracle(harness.service.get_result(sweep_id))
    assert executor.calls == ["submit", "close"]


def test_all_free_slots_are_filled_in_one_iteration(harness, executor):
    harness.capacity = Capacity([Node("local", "localhost", 3, 0)])
    harness.submit(LONG_SPEC)
    executor.build_payloads = executor.train_until_signaled
    run_loop(executor, poll_count=2)
    assert executor.calls == ["submit"] * 3 + ["close"]


def test_crashed_slice_is_resubmitted_without_delay(harness, executor):
    harness.submit(GRID_SPEC)
    executor.build_payloads, executor.poll_duration_s = lambda _: [WorkerDeath("killed")], 0.001
    run_loop(executor, poll_count=3)
    assert executor.calls == ["submit", "submit", "close"]
    assert harness.service.get_cluster().totals.worker_deaths == 2


@pytest.mark.parametrize(("is_placed", "timeout_s", "death_count"), [(True, 1500, 1), (False, 60, 0)])
def test_hung_or_unplaced_slice_is_aborted_and_resubmitted(tmp_path, is_placed, timeout_s, death_count):
    harness = InProcessService(tmp_path, tmp_path, worker_count=1, hang_seconds=1000)
    sweep_id, executor = harness.submit(GRID_SPEC), FakeExecutor(harness)

    def build_payloads(assignment):
        if "abort" in executor.calls:
            return executor.train_slice(assignment)
        return [Placement("local")] if is_placed and executor.poll_count == 2 else []

    executor.build_payloads, executor.poll_duration_s = build_payloads, 0.6 * timeout_s
    run_loop(executor, poll_count=6)
    assert executor.calls == ["submit", "abort", "submit", "close"]
    assert harness.service.get_cluster().totals.worker_deaths == death_count
    assert_matches_oracle(harness.service.get_result(sweep_id))


def test_stop_stores_partial_progress_and_clears_demand(harness, executor):
    sweep_id = harness.submit(LONG_SPEC | {"resources": {"max_stacks": 1}})
    executor.build_payloads = executor.train_until_signaled
    run_loop(executor, poll_count=3)
    assert [signal for _, signal in harness.signals] == [Signal.ABANDON]
    assert (executor.demands[0], executor.demands[-1]) == ({ResourceShape(1, 0): 1}, {})
    assert harness.service.get_cluster().totals.updates_trained > 0
    assert harness.service.get_status(sweep_id).state == "running"


def test_executor_is_drained_and_restarted_after_slice_limit(harness, executor):
    harness.submit(LONG_SPEC)
    executor.build_payloads = executor.train_until_signaled
    run_loop(executor, poll_count=5, slices_per_restart=1)
    assert [signal for _, signal in harness.signals] == [Signal.STOP]
    assert executor.calls == ["submit", "close", "submit", "close"]


@pytest.mark.parametrize(("poll_duration_s", "expected"), [(100, ["submit", "submit"]), (400, ["submit", "close"])])
def test_workers_are_released_after_idle_timeout(harness, executor, poll_duration_s, expected):
    def submit_second_sweep():
        if executor.poll_count == 6:
            harness.submit(GRID_SPEC | {"seeds": [1]})

    harness.submit(GRID_SPEC)
    executor.poll_duration_s = poll_duration_s
    run_loop(executor, poll_count=7, require_lock=submit_second_sweep)
    assert (executor.calls[:2], executor.calls.count("submit")) == (expected, 2)


def test_database_polling_is_throttled_while_slices_run(harness, executor):
    harness.submit(LONG_SPEC)
    executor.build_payloads, executor.poll_duration_s = executor.train_until_signaled, 0.04
    run_loop(executor, poll_count=81)
    assert len(executor.demands) == 12  # polls 1, 9, ..., 81, and the poll that ends the slice


def test_database_outage_is_logged_once_and_loses_no_result(harness, executor, monkeypatch, caplog):
    def raise_during_outage():
        if 2 <= executor.poll_count <= 4:
            raise OperationalError("SELECT 1", None, ConnectionError())

    monkeypatch.setattr(main_loop, "_DATABASE_RETRY_DELAY_S", 0)
    sweep_id = harness.submit(GRID_SPEC)
    run_loop(executor, poll_count=3, require_lock=raise_during_outage)
    assert caplog.text.count("The database is unavailable") == 1
    assert_matches_oracle(harness.service.get_result(sweep_id))


def test_lost_lock_ends_loop_before_any_submission(harness, executor):
    def raise_leadership_lost():
        raise LeadershipLostError

    harness.submit(GRID_SPEC)
    with pytest.raises(LeadershipLostError):
        run_loop(executor, poll_count=3, require_lock=raise_leadership_lost)
    assert executor.calls == []
