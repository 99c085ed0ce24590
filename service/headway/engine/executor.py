"""The interface between the engine's main loop and the system that runs slices on workers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from headway.engine.capacity import Capacity, ResourceShape
from headway.engine.slicing import Assignment
from headway_workers.runtime.messages import JobResult, Placement, Progress, Signal


@dataclass(frozen=True)
class WorkerDeath:
    """The outcome of a slice whose worker exited, raised or hung."""

    cause: str


type SliceOutcome = Sequence[JobResult] | WorkerDeath


class SliceEvent(NamedTuple):
    """A report on a submitted slice. An outcome is the slice's last event."""

    slice_id: str
    payload: Placement | Progress | SliceOutcome


class Executor(Protocol):
    """Runs slices on workers. All methods are called from the main loop's thread."""

    def submit_slice(self, assignment: Assignment, excluded_node_ids: Collection[str]) -> None:
        """Schedule a slice, on an idle worker with the same shape and tenant if there is one."""

    def send_signal(self, slice_id: str, signal: Signal) -> None:
        """Signal a slice's worker to save its checkpoints and return."""

    def abort_slice(self, slice_id: str) -> None:
        """Remove a slice and kill its worker, if it has one. The slice produces no further events."""

    def poll_events(self) -> list[SliceEvent]:
        """Return the events since the last call. Block for a fraction of a second if there are none."""

    def get_capacity(self) -> Capacity:
        """Return the live nodes."""

    def request_resources(self, demand: Mapping[ResourceShape, int]) -> None:
        """Report to the autoscaler, if there is one, how many stacks of each shape could train concurrently."""

    def close(self) -> None:
        """Stop all workers and release the records of ended slices. A later `submit_slice` starts new workers."""
