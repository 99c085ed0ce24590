"""Selects the next slice, tracks the slices in flight and stores their outcomes. Independent of Ray."""

import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy import update

from headway.db.database import TRANSIENT_DATABASE_ERRORS, Database
from headway.db.locks import LeadershipLostError
from headway.db.tables import Sweep
from headway.engine import recorder
from headway.engine.capacity import Capacity, ResourceShape
from headway.engine.executor import SliceEvent, SliceOutcome, WorkerDeath
from headway.engine.fair_share import FairShareScheduler
from headway.engine.fencing import FencedDatabase
from headway.engine.publisher import Publisher
from headway.engine.slicing import Assignment, build_next_slice
from headway.engine.state import EngineState, InFlightSlice, OpenSweep
from headway.engine.store_monitor import StoreMonitor
from headway.settings import Settings
from headway.sweeps.lifecycle import fail_sweep
from headway.sweeps.rebinding import rebind_runs
from headway_spaces.states import OPEN_SWEEP_STATES
from headway_workers import cost_model
from headway_workers.runtime.checkpoint_store import CheckpointStore
from headway_workers.runtime.messages import JobResult, Placement, Progress, Signal

log = logging.getLogger(__name__)

_MIN_REBALANCE_AGE_S = 2.0  # a more recent slice is not stopped to redistribute its unstarted jobs
_MAX_RESPONSIVE_REPORT_AGE_S = 5.0
_NODE_RESERVATION_DELAY_S = 5.0  # until an unplaced slice's eligible nodes are reserved for its shape
_PLACEMENT_TIMEOUT_S = 60.0  # until an unplaced slice is aborted and its runs are rescheduled
_HANG_TIMEOUT_FACTOR = 1.5  # multiplies `hang_seconds`, so that the worker's watchdog fires first


class Dispatcher:
    """The engine's scheduling logic. The event handlers change only in-memory state, which `synchronize` stores."""

    def __init__(
        self,
        database: Database,
        store: CheckpointStore,
        settings: Settings,
        send_signal: Callable[[str, Signal], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._send_signal, self.clock = settings, send_signal, clock
        self._database, self._state = FencedDatabase(database), EngineState()
        self._fair_share, self._capacity = FairShareScheduler(settings.slice_seconds), Capacity([])
        self.slices = self._state.slices
        self.store_monitor = StoreMonitor(store, self._database, clock)
        self.publisher = Publisher(self._database, self._state)

    @property
    def are_all_slices_running(self) -> bool:
        """Whether there are slices in flight and none has an outcome to store."""
        return bool(self.slices) and all(slice_.outcome is None for slice_ in self.slices.values())

    @property
    def are_workers_responsive(self) -> bool:
        """Whether every slice can be expected to react to a signal. A trial without checkpoints runs to its end."""
        if any(slice_.assignment.slice.workload.is_trial for slice_ in self.slices.values()):
            return False
        cutoff = self.clock() - _MAX_RESPONSIVE_REPORT_AGE_S
        return all(slice_.last_report_at and slice_.last_report_at > cutoff for slice_ in self.slices.values())

    def run_store_maintenance(self) -> None:
        """Run one iteration of the store monitor. Safe to call from another thread."""
        self.store_monitor.run_maintenance(lambda: set(self.slices.copy()), bool(self._state.open_sweeps))

    def handle_event(self, event: SliceEvent) -> None:
        match event.payload:
            case Placement() as placement:
                self.handle_placement(event.slice_id, placement)
            case Progress() as progress:  # a trial of unknown length counts only when it ends
                if self.slices[event.slice_id].assignment.slice.workload.is_length_unknown:
                    progress = replace(progress, update_count=0)
                self._handle_progress(event.slice_id, progress)
            case WorkerDeath(cause):
                self.handle_worker_death(event.slice_id, cause)
            case results:
                self.handle_results(event.slice_id, results)

    def handle_placement(self, slice_id: str, placement: Placement) -> None:
        slice_ = self.slices[slice_id]
        slice_.placement, slice_.last_report_at = placement, self.clock()

    def _handle_progress(self, slice_id: str, progress: Progress) -> None:
        slice_, now = self.slices[slice_id], self.clock()
        new_update_count = max(progress.update_count - slice_.progress.update_count, 0)
        slice_.sweep.throughput.add_sample(now, new_update_count * slice_.update_cost)
        slice_.progress, slice_.last_report_at, slice_.started_at = progress, now, slice_.started_at or now

    def handle_results(self, slice_id: str, results: Sequence[JobResult]) -> None:
        slice_ = self.slices[slice_id]
        assignment, retry_policy = slice_.assignment, slice_.sweep.retry_policy
        length, start_update = assignment.slice.workload.updates, assignment.slice.start_update
        update_count = sum((length if result.is_finished else result.update) - start_update for result in results)
        self._handle_progress(slice_id, Progress(update_count, 0))
        if self.store_monitor.has_failed_since(slice_.submitted_at):  # the outage may explain any failure
            results = [result for result in results if not (result.error or result.is_checkpoint_lost)]
        else:
            eligible_node_ids = self._capacity.find_eligible_nodes(assignment.shape)
            results = retry_policy.drop_retryable_errors(results, slice_.node_id, eligible_node_ids, self.clock())
            if assignment.is_narrowed:
                retry_policy.limit_slice_width(len(assignment.slice.jobs), self.clock())
        self._end_slice(slice_, results)

    def handle_worker_death(self, slice_id: str, cause: str) -> None:
        slice_ = self.slices[slice_id]
        if slice_.signal is Signal.ABANDON:  # the worker exits by design if it cannot stop in time
            self._end_slice(slice_, [])
            return
        log.warning("A worker died: %s", cause, extra={"sweep": slice_.sweep.id, "slice": slice_id})
        if slice_.node_id:
            slice_.sweep.retry_policy.record_worker_death(slice_.node_id, set(slice_.assignment.run_ids), self.clock())
        self._end_slice(slice_, WorkerDeath(cause))

    def end_stalled_slices(self) -> list[str]:
        """End the slices that are hung or unschedulable, and return their ids for the executor to abort."""
        timeout_s = _HANG_TIMEOUT_FACTOR * self._settings.hang_seconds
        slice_ids = []
        for slice_id, slice_ in self.slices.items():
            if slice_.outcome is not None:
                continue
            if slice_.last_report_at is not None and self.clock() - slice_.last_report_at > timeout_s:
                self.handle_worker_death(
                    slice_id, f"The worker reported no progress for {timeout_s:g} s, and was killed."
                )
                slice_ids.append(slice_id)
            elif not slice_.placement and self._should_abort_placement(slice_):
                self._end_slice(slice_, [])
                slice_ids.append(slice_id)
        return slice_ids

    def _should_abort_placement(self, unplaced_slice: InFlightSlice) -> bool:
        capacity = self._capacity.exclude_nodes(unplaced_slice.excluded_node_ids)
        has_timed_out = self.clock() - unplaced_slice.submitted_at > _PLACEMENT_TIMEOUT_S
        return bool(unplaced_slice.signal) or has_timed_out or not capacity.count_slots(unplaced_slice.assignment.shape)

    def _end_slice(self, slice_: InFlightSlice, outcome: SliceOutcome) -> None:
        slice_.outcome = outcome
        self._fair_share.record_usage(slice_, self.clock())

    def synchronize(self, capacity: Capacity) -> None:
        """Store the outcomes of ended slices, reload the open sweeps, and publish the engine's status."""
        self._capacity = capacity
        for slice_id, slice_ in list(self.slices.items()):
            if slice_.outcome is not None:
                self._store_outcome(slice_.assignment, slice_.outcome)
                del self.slices[slice_id]
        with self._database.read() as session:
            self._state.refresh_sweeps(session)
        for slice_ in self.slices.values():
            if slice_.sweep.id not in self._state.open_sweeps:
                self._signal_slice(slice_, Signal.ABANDON)
        self.publisher.publish_status(capacity, self.store_monitor.outage_reason, self.clock())

    def _store_outcome(self, assignment: Assignment, outcome: SliceOutcome) -> None:
        with self._fail_sweep_on_error(assignment.sweep_id):
            with self._database.write() as session:
                superseded_checkpoints = recorder.record_slice_end(session, assignment, outcome)
                core_seconds = self._state.get_work_in_flight(assignment.sweep_id, assignment.slice.id)
                statement = update(Sweep).where(Sweep.id == assignment.sweep_id, Sweep.state.in_(OPEN_SWEEP_STATES))
                session.execute(statement.values(work_in_flight=core_seconds))
            self.store_monitor.schedule_deletion(superseded_checkpoints)

    @contextmanager
    def _fail_sweep_on_error(self, sweep_id: str) -> Iterator[None]:
        """Fail only `sweep_id` on an unexpected exception, which would otherwise put the engine in a crash loop."""
        try:
            yield
        except (*TRANSIENT_DATABASE_ERRORS, LeadershipLostError):
            raise
        except Exception as error:
            log.exception("Unexpected error while processing a sweep.", extra={"sweep": sweep_id})
            self._fail_sweep(sweep_id, f"The engine failed on this sweep: {error!r}")

    def _fail_sweep(self, sweep_id: str, error: str) -> None:
        with self._database.write() as session:
            if sweep := session.get(Sweep, sweep_id):
                fail_sweep(session, sweep, error)
        self._state.open_sweeps.pop(sweep_id, None)
        for other_sweep in self._state.open_sweeps.values():  # other sweeps may share trainings with the failed sweep
            other_sweep.exhausted_revision = None

    def broadcast_signal(self, signal: Signal) -> None:
        for slice_ in self.slices.values():
            self._signal_slice(slice_, signal)

    def _signal_slice(self, slice_: InFlightSlice, signal: Signal) -> None:
        if slice_.outcome is None and slice_.signal not in (signal, Signal.ABANDON):
            slice_.signal = signal
            self._send_signal(slice_.assignment.slice.id, signal)

    def assign_next_slice(self) -> Assignment | None:
        """Return a slice that fits on the free capacity, and track it as in flight."""
        if self.store_monitor.outage_reason:
            return None
        underutilized_sweep_id, are_gpus_reserved, now = None, False, self.clock()
        for sweep in self._fair_share.sort_sweeps(self._state.open_sweeps.values(), self.slices.values(), now):
            shape, max_stacks = self._capacity.resolve_shape(sweep.resources), sweep.resources.max_stacks
            if not self._capacity.count_slots(shape):
                self._handle_oversized_shape(sweep, shape)
                continue
            is_at_stack_limit = max_stacks and len(self._state.get_sweep_slices(sweep.id)) >= max_stacks
            if is_at_stack_limit or (shape.gpus and are_gpus_reserved):
                continue
            excluded_node_ids = self._find_excluded_nodes(sweep, shape, now)
            capacity = self._capacity.exclude_nodes(excluded_node_ids)
            reservations = self._state.get_reservations(excluded_node_ids)
            has_free_slot = capacity.has_free_slot(shape, reservations)
            if sweep.exhausted_revision == sweep.revision:
                if has_free_slot and not underutilized_sweep_id:
                    underutilized_sweep_id = sweep.id
            elif has_free_slot:
                slot_count = min(capacity.count_slots(shape), max_stacks or sys.maxsize)
                with self._fail_sweep_on_error(sweep.id):
                    if assignment := self._assign_slice(sweep, shape, slot_count, excluded_node_ids):
                        return assignment
            elif not excluded_node_ids:  # reserve the resources, or smaller shapes would starve this sweep
                sweep.waiting_for, are_gpus_reserved = None, are_gpus_reserved or bool(shape.gpus)
                if not capacity.has_free_cpus(shape, reservations):
                    return None
        if underutilized_sweep_id:
            self._rebalance_sweep(underutilized_sweep_id)
        return None

    def _find_excluded_nodes(self, sweep: OpenSweep, shape: ResourceShape, now: float) -> frozenset[str]:
        """Return the sweep's unhealthy nodes, and the nodes that are reserved for unplaced slices of other shapes.

        Capacity is summed over all nodes, so stacks of `shape` could occupy the only nodes that fit another shape.
        """
        node_ids = sweep.retry_policy.get_unhealthy_nodes(self._capacity.find_eligible_nodes(shape), now)
        cutoff = now - _NODE_RESERVATION_DELAY_S
        unplaced_slices = (slice_ for slice_ in self.slices.values() if not slice_.placement)
        starved_shapes = {slice_.assignment.shape for slice_ in unplaced_slices if slice_.submitted_at < cutoff}
        return node_ids.union(*map(self._capacity.find_eligible_nodes, starved_shapes - {shape}))

    def _assign_slice(
        self, sweep: OpenSweep, shape: ResourceShape, slot_count: int, excluded_node_ids: frozenset[str]
    ) -> Assignment | None:
        max_width, duration_s = sweep.retry_policy.get_max_slice_width(self.clock()), self._settings.slice_seconds
        in_flight_ids = {training_id for slice_ in self.slices.values() for training_id in slice_.assignment.run_ids}
        with self._database.write() as session:
            sweep_row = session.get(Sweep, sweep.id)
            superseded_checkpoints = rebind_runs(session, sweep_row, bool(shape.gpus)) if sweep_row else set()
            assignment = build_next_slice(session, sweep.id, shape, slot_count, in_flight_ids, duration_s, max_width)
            if assignment:
                recorder.record_slice_start(session, assignment)
        self.store_monitor.schedule_deletion(superseded_checkpoints)
        if assignment is None:
            sweep.exhausted_revision = sweep.revision
            if not self._state.get_sweep_slices(sweep.id):
                sweep.waiting_for = "identical runs that another sweep is training"
            return None
        runs_per_job = sum(map(len, assignment.run_ids.values())) / len(assignment.run_ids)
        cost = runs_per_job * cost_model.estimate_update_seconds(assignment.slice.workload)
        self.slices[assignment.slice.id] = InFlightSlice(sweep, assignment, excluded_node_ids, cost, self.clock())
        sweep.waiting_for = None
        return assignment

    def _rebalance_sweep(self, sweep_id: str) -> None:
        """Stop one slice that has unstarted jobs, so that an idle worker can train them."""
        for slice_ in self._state.get_sweep_slices(sweep_id):
            age_s = self.clock() - slice_.started_at if slice_.started_at else 0
            if slice_.progress.unstarted_job_count and age_s > _MIN_REBALANCE_AGE_S:
                self._signal_slice(slice_, Signal.STOP)
                return

    def _handle_oversized_shape(self, sweep: OpenSweep, shape: ResourceShape) -> None:
        sweep.waiting_for = f"a node with {shape}"
        if not self._capacity.can_grow and self._capacity.nodes:
            node_shape = ResourceShape(self._capacity.nodes[0].cpus, self._capacity.nodes[0].gpus)
            self._fail_sweep(sweep.id, f"resources requests {shape} per stack, but this machine has {node_shape}.")
