"""The state of a slice while a worker trains it."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from headway_workers.runtime.checkpoint_saver import PendingSave
from headway_workers.runtime.messages import Job, JobResult, Progress, Slice
from headway_workers.runtime.partitioning import JobGroup
from headway_workers.runtime.session import TrainingSession


@dataclass
class SliceState:
    """Each job is in one of `unpartitioned_jobs`, `groups`, `session`, `save` and `results`, in that order."""

    slice: Slice
    results: list[JobResult]
    is_stop_requested: Callable[[], bool]
    duration_s: float
    session: TrainingSession | None = None
    save: PendingSave | None = None
    groups: deque[JobGroup] = field(default_factory=deque)
    fallback_reason: str | None = None
    deadline: float | None = None
    should_collect_garbage: bool = False  # a failed group may have left GPU tensors in reference cycles

    def __post_init__(self) -> None:
        continued_ids = {job.training_id for job in self.session.group.jobs} if self.session else set()
        self.unpartitioned_jobs: list[Job] = [job for job in self.slice.jobs if job.training_id not in continued_ids]
        self.should_verify = self.slice.workload.profile.user_defined

    @property
    def has_results(self) -> bool:
        return bool(self.results or self.save)

    def start_clock(self, start_time: float) -> None:
        """Set the deadline, unless an earlier group has."""
        self.deadline = self.deadline or start_time + self.duration_s

    def should_stop(self) -> bool:
        return (self.deadline is not None and time.monotonic() > self.deadline) or self.is_stop_requested()

    def count_unstarted_jobs(self) -> int:
        return len(self.unpartitioned_jobs) + sum(len(group.jobs) for group in self.groups)

    def get_progress(self, current_results: Sequence[JobResult]) -> Progress:
        results = (*self.results, *(self.save.results if self.save else ()), *current_results)
        update_count = sum(result.update - self.slice.start_update for result in results)
        return Progress(update_count, self.count_unstarted_jobs())
