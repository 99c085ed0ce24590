"""The engine's in-memory state: the open sweeps and the slices in flight. Not persisted across restarts."""

from collections.abc import Container
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from headway.db.tables import Sweep
from headway.engine.capacity import ResourceShape
from headway.engine.executor import SliceOutcome
from headway.engine.retry_policy import RetryPolicy
from headway.engine.slicing import Assignment
from headway.engine.throughput import ThroughputMeter
from headway_spaces.spec.model import Resources
from headway_spaces.states import OPEN_SWEEP_STATES
from headway_workers.runtime.messages import Placement, Progress, Signal


class OpenSweep:
    """The scheduling state of a queued or running sweep."""

    def __init__(self, sweep: Sweep) -> None:
        self.id, self.owner, self.priority, self.revision = sweep.id, sweep.owner, sweep.priority, sweep.revision
        self.resources = Resources(**sweep.spec["resources"])
        self.time_limit_s: float | None = sweep.spec.get("time_limit")
        self.exhausted_revision: int | None = None  # the last revision that had no pending runs
        self.waiting_for: str | None = None
        self.throughput, self.retry_policy = ThroughputMeter(), RetryPolicy(sweep.id)


@dataclass
class InFlightSlice:
    """A slice, from its assignment until its outcome is stored."""

    sweep: OpenSweep
    assignment: Assignment
    excluded_node_ids: frozenset[str]
    update_cost: float  # estimated core seconds per update of one job, times the runs that share the job
    submitted_at: float
    progress: Progress = field(default_factory=lambda: Progress(0, 0))
    placement: Placement | None = None
    last_report_at: float | None = None  # time of the last placement or progress report
    started_at: float | None = None  # time of the first progress report
    signal: Signal | None = None
    outcome: SliceOutcome | None = None  # set when the slice ends

    @property
    def node_id(self) -> str | None:
        return self.placement.node_id if self.placement else None


@dataclass
class EngineState:
    """The open sweeps, oldest first, and the slices in flight, both by id."""

    open_sweeps: dict[str, OpenSweep] = field(default_factory=dict)
    slices: dict[str, InFlightSlice] = field(default_factory=dict)

    def refresh_sweeps(self, session: Session) -> None:
        query = select(Sweep.id, Sweep.revision).where(Sweep.state.in_(OPEN_SWEEP_STATES)).order_by(Sweep.created_at)
        open_sweeps = {}
        for sweep_id, revision in session.execute(query).all():
            open_sweeps[sweep_id] = self.open_sweeps.get(sweep_id) or OpenSweep(session.get_one(Sweep, sweep_id))
            open_sweeps[sweep_id].revision = revision
        self.open_sweeps = open_sweeps

    def get_sweep_slices(self, sweep_id: str) -> list[InFlightSlice]:
        return [slice_ for slice_ in self.slices.values() if slice_.sweep.id == sweep_id]

    def get_reservations(self, excluded_node_ids: Container[str]) -> list[ResourceShape]:
        """Return the shape of each slice that is unplaced, or placed outside `excluded_node_ids`."""
        return [slice_.assignment.shape for slice_ in self.slices.values() if slice_.node_id not in excluded_node_ids]

    def get_work_in_flight(self, sweep_id: str, excluded_id: str | None = None) -> float:
        """Return the estimated core seconds of the sweep's unstored updates, omitting the slice `excluded_id`."""
        slices = [slice_ for slice_ in self.get_sweep_slices(sweep_id) if slice_.assignment.slice.id != excluded_id]
        return sum(slice_.progress.update_count * slice_.update_cost for slice_ in slices)
