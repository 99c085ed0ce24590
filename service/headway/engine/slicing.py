"""Builds the next slice from a sweep's pending runs."""

import math
import uuid
import zlib
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cache, partial

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from headway.db import tables
from headway.db.documents import HYPERPARAMETERS_FORMAT, WORKLOAD_FORMAT
from headway.db.tables import Run, Training
from headway.engine.capacity import ResourceShape
from headway.engine.pending_jobs import list_pending_jobs
from headway.engine.retry_policy import narrow_retry_width
from headway.sweeps.backends import apply_fallback
from headway.sweeps.cache_keys import compute_digest
from headway.sweeps.plugins import get_plugin_identity, load_component_snapshots, load_snapshot
from headway_workers import cost_model
from headway_workers.configs import Evaluation, Workload
from headway_workers.plugins.snapshot import Snapshot
from headway_workers.runtime.messages import Checkpoint, Job, Slice

_MAX_JOBS_PER_SLICE = 5000
# Runs that cost fewer estimated core seconds, in total or in the current round, are not split between workers.
_MIN_SPLIT_TOTAL_COST_S, _MIN_SPLIT_ROUND_COST_S = 1.0, 0.05


@dataclass(frozen=True)
class Assignment:
    """A slice, with the sweep and the runs that it is trained for."""

    sweep_id: str
    data_dir: str
    shape: ResourceShape
    slice: Slice
    run_ids: dict[int, list[int]]  # by training id; the updates count toward the first run's `updates_trained`
    is_narrowed: bool  # because wider slices of these runs crashed their workers

    @property
    def snapshots(self) -> list[Snapshot]:
        """The plug-ins that the worker loads."""
        return list(filter(None, (self.slice.snapshot, *self.slice.component_snapshots.values())))

    @property
    def tenant(self) -> str:
        """The key that a worker must match to be reused. Empty for built-in benchmarks.

        A plug-in can modify any state in its process, and Python never unloads modules or their data, so a worker that
        has loaded a plug-in serves only that sweep.
        """
        checksums = sorted((repr(snapshot.address), zlib.crc32(snapshot.archive)) for snapshot in self.snapshots)
        return compute_digest(self.sweep_id, checksums) if checksums else ""


def build_next_slice(
    session: Session,
    sweep_id: str,
    shape: ResourceShape,
    slot_count: int,
    in_flight_training_ids: Container[int],
    duration_s: float,
    max_width: int | None,
) -> Assignment | None:
    """Assign one of `slot_count` equal partitions of the runs with the lowest progress, to balance the workers."""
    pending_jobs = list_pending_jobs(session, sweep_id)
    groups = defaultdict(list)
    for job in pending_jobs:
        if not any(training.id in in_flight_training_ids for training in job.trainings):
            groups[job.leader.stack_key].append(job)
    if not groups:
        return None
    group, sweep = groups[min(groups)], session.get_one(tables.Sweep, sweep_id)
    leader = group[0].leader
    load_workload = cache(partial(_load_workload, session))
    workload, start = apply_fallback(sweep, load_workload(leader.workload_id)), leader.update
    target = min(job.target_update for job in group)  # the jobs stay at one update, so that they remain stackable
    jobs_per_slot = math.ceil(sum(job.leader.workload_id == leader.workload_id for job in pending_jobs) / slot_count)
    if workload.is_trial:
        width = min(_count_trials_per_slice(session, sweep_id, duration_s), jobs_per_slot, _MAX_JOBS_PER_SLICE)
    else:
        width = _compute_slice_width(workload, target - start, len(group), jobs_per_slot, duration_s, bool(shape.gpus))
    group = group[: narrow_retry_width(min(width, max_width or width), leader.crash_count)]

    followers = {
        job.leader.id: {training.id: load_workload(training.workload_id).evaluation for training in job.trainings[1:]}
        for job in group
    }
    jobs = _load_jobs(session, followers)
    component_snapshots = load_component_snapshots(session, sweep)
    # A plug-in can patch torch, so it is not loaded beside runs that other sweeps may reuse without it.
    if get_plugin_identity(sweep, workload.benchmark.name) != sweep.id:
        has_components = _uses_components(jobs[0], component_snapshots)
        jobs = tuple(job for job in jobs if _uses_components(job, component_snapshots) == has_components)
        component_snapshots = component_snapshots if has_components else {}
    leader_ids = {job.training_id for job in jobs}
    run_ids = {item.id: item.run_ids for job in group if job.leader.id in leader_ids for item in job.trainings}
    snapshot = load_snapshot(session, sweep, workload.benchmark.name)
    slice_ = Slice(uuid.uuid4().hex[:16], workload, jobs, start, target, duration_s, snapshot, component_snapshots)
    return Assignment(sweep_id, sweep.data_dir, shape, slice_, run_ids, is_narrowed=leader.crash_count > 1)


def _uses_components(job: Job, names: Container[str]) -> bool:
    return any(name in names for name in job.hyperparameters.component_names)


def _load_workload(session: Session, workload_id: int) -> Workload:
    return WORKLOAD_FORMAT.load(session.get_one(tables.Workload, workload_id).document)


def _load_jobs(session: Session, followers: Mapping[int, Mapping[int, Evaluation]]) -> tuple[Job, ...]:
    """Return a job for each training id in `followers`."""
    checkpoint_columns = (Training.checkpoint, Training.checkpoint_row, Training.checkpoint_checksum)
    query = select(Training.id, Training.hyperparameters, Training.seconds, *checkpoint_columns).order_by(Training.id)
    jobs = []
    for training_id, document, seconds, name, row, checksum in session.execute(query.where(Training.id.in_(followers))):
        run, checkpoint = HYPERPARAMETERS_FORMAT.load(document), Checkpoint(name, row or 0, checksum) if name else None
        jobs.append(Job(training_id, run, checkpoint, seconds or 0.0, followers[training_id]))
    return tuple(jobs)


def _count_trials_per_slice(session: Session, sweep_id: str, duration_s: float) -> int:
    """Return how many of the longest trial so far fit in a slice. A trial may block the rest of its slice for hours."""
    query = select(func.max(Training.seconds)).join(Run).where(Run.sweep_id == sweep_id, Training.finished)
    max_seconds = session.scalar(query)
    return max(int(duration_s / max_seconds), 1) if max_seconds else 1


def _compute_slice_width(
    workload: Workload, update_count: int, pending_count: int, jobs_per_slot: int, duration_s: float, uses_gpu: bool
) -> int:
    """Return the job count closest to `jobs_per_slot` that splits `pending_count` evenly. Small remainders are slow."""
    run_fraction = update_count / workload.updates
    total_cost_s = cost_model.estimate_core_seconds(workload, pending_count)
    if total_cost_s < _MIN_SPLIT_TOTAL_COST_S or run_fraction * total_cost_s < _MIN_SPLIT_ROUND_COST_S:
        jobs_per_slot = pending_count
    if not uses_gpu:  # assign no more stacks than the worker could start in twice `duration_s`
        stack_width = cost_model.get_max_group_width(workload)
        stack_cost_s = run_fraction * cost_model.estimate_core_seconds(workload, stack_width)
        jobs_per_slot = min(jobs_per_slot, stack_width * math.ceil(2 * duration_s / stack_cost_s))
    slice_count = max(round(pending_count / jobs_per_slot), math.ceil(pending_count / _MAX_JOBS_PER_SLICE))
    return math.ceil(pending_count / slice_count)
