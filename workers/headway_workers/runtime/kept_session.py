"""Keeps a group's live backend between slices, which saves loading, building and capturing its runs again."""

from collections.abc import Sequence
from dataclasses import replace

from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.runtime.messages import Job, JobResult, Slice
from headway_workers.runtime.session import TrainingSession


class KeptSession:
    """A session whose runs ended `slice_` with `results`. It may have trained further since."""

    def __init__(self, session: TrainingSession, slice_: Slice, results: Sequence[JobResult]) -> None:
        self.session, self._slice = session, slice_
        results_by_id = {result.training_id: result for result in results if result.checkpoint}
        self._update = max((result.update for result in results_by_id.values()), default=None)
        self._next_jobs = {
            job.training_id: replace(job, checkpoint=results_by_id[job.training_id].checkpoint, seconds=0.0)
            for job in session.group.jobs
            if job.training_id in results_by_id
        }

    def find_continued_jobs(self, slice_: Slice) -> list[Job]:
        """Return the jobs of `slice_` that the session should continue: they start at the checkpoints that it saved."""
        keys = [(item.workload, item.snapshot, item.component_snapshots) for item in (self._slice, slice_)]
        backend = self.session.backend
        if keys[0] != keys[1] or slice_.start_update != self._update or backend.update > slice_.target_update:
            return []
        jobs = [job for job in slice_.jobs if replace(job, seconds=0.0) == self._next_jobs.get(job.training_id)]
        if len(jobs) == len(slice_.jobs):
            return jobs
        # Otherwise the slice's jobs would be split into more groups than necessary.
        return jobs if len(jobs) == len(self._next_jobs) and not isinstance(backend, StackedBackend) else []
