"""Stores the start and the outcome of a slice. Points, checkpoints and run states are written in one transaction."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from sqlalchemy import ColumnElement, bindparam, delete, insert, select, update
from sqlalchemy.orm import Session

from headway.db.tables import Instance, Run, Segment, Sweep, Training
from headway.engine.executor import SliceOutcome, WorkerDeath
from headway.engine.retry_policy import MAX_CRASHES
from headway.engine.slicing import Assignment
from headway.sweeps.backends import record_fallback, record_gpu_backends
from headway.sweeps.cache_keys import get_library_versions
from headway.sweeps.deletion import find_unreferenced_checkpoints
from headway.sweeps.rounds import advance_sweep, record_canceled_progress
from headway.sweeps.transitions import transition_runs, transition_sweep
from headway_spaces.states import OPEN_RUN_STATES, RunState, SweepState
from headway_workers.redaction import redact_secrets
from headway_workers.runtime.messages import JobResult

_VERSION_WARNING = "torch or NumPy changed after this sweep was submitted, so its runs were trained with two versions."


def record_slice_start(session: Session, assignment: Assignment) -> None:
    """Mark the slice's sweep and runs as running."""
    sweep = session.get_one(Sweep, assignment.sweep_id)
    transition_sweep(session, sweep, SweepState.RUNNING)
    if sweep.library_versions not in (None, get_library_versions()):
        sweep.add_training_warning(_VERSION_WARNING)
    transition_runs(session, _build_run_filter(assignment, assignment.run_ids), RunState.RUNNING)
    _increment_counters(session, slices_started=1)


def record_slice_end(session: Session, assignment: Assignment, outcome: SliceOutcome) -> set[str]:
    """Store `outcome`, and advance every sweep that shares the slice's trainings.

    Returns:
        The names of the checkpoints that are no longer referenced.
    """
    checkpoint_names = set()
    if isinstance(outcome, WorkerDeath):
        _record_crash(session, assignment, outcome.cause)
    else:
        checkpoint_query = select(Training.checkpoint).where(Training.id.in_(assignment.run_ids)).distinct()
        checkpoint_names = set(filter(None, session.scalars(checkpoint_query)))
        _record_results(session, assignment, outcome)
        checkpoint_names |= {job.checkpoint.name for job in assignment.slice.jobs if job.checkpoint}
        checkpoint_names |= {result.checkpoint.name for result in outcome if result.checkpoint}
    sweep_ids = select(Run.sweep_id).where(Run.training_id.in_(assignment.run_ids))
    for sweep in session.scalars(select(Sweep).where(Sweep.id.in_(sweep_ids))).all():
        advance_sweep(session, sweep)
    return find_unreferenced_checkpoints(session, checkpoint_names)


def _record_results(session: Session, assignment: Assignment, results: Sequence[JobResult]) -> None:
    start_update = assignment.slice.start_update
    # A training that is no longer at `start_update` was deleted, or this slice was already stored.
    query = select(Training.id, Training.seconds).where(Training.id.in_(assignment.run_ids))
    start_seconds = dict(session.execute(query.where(Training.updates == start_update, ~Training.finished)).all())
    results = [result for result in results if result.training_id in start_seconds]
    untimed_ids = {training_id for training_id, seconds in start_seconds.items() if start_update and seconds is None}

    update_count = sum(result.update - start_update for result in results if not result.is_follower)
    _increment_counters(session, slices_stored=1, updates_trained=update_count)
    if progress_results := [result for result in results if result.update > start_update or result.is_finished]:
        _record_progress(session, assignment, progress_results, untimed_ids)
    if lost_ids := [result.training_id for result in results if result.is_checkpoint_lost]:
        _reset_trainings(session, lost_ids)
    training_ids_by_error = defaultdict(list)
    for result in results:
        if result.error:
            training_ids_by_error[result.error].append(result.training_id)
    for error, training_ids in training_ids_by_error.items():
        run_filter = _build_run_filter(assignment, training_ids)
        transition_runs(session, run_filter, RunState.FAILED, error=_sanitize_message(error))
    if results and (sweep := session.get(Sweep, assignment.sweep_id)):
        if reason := next((result.fallback_reason for result in results if result.fallback_reason), None):
            record_fallback(sweep, assignment.slice.workload.benchmark.name, _sanitize_message(reason))
        if gpu_backends := {use[0]: _sanitize_message(use[1]) for result in results if (use := result.backend)}:
            record_gpu_backends(sweep, assignment.slice.workload.benchmark.name, gpu_backends)
        record_canceled_progress(session, sweep, (result.training_id for result in results))


def _record_progress(
    session: Session, assignment: Assignment, results: Sequence[JobResult], untimed_ids: Container[int]
) -> None:
    start_update, connection = assignment.slice.start_update, session.connection()
    training_rows, segment_rows, run_rows = [], [], []
    for result in results:
        training_id, checkpoint = result.training_id, result.checkpoint
        is_timed = training_id not in untimed_ids
        training_row = {
            "training_id": training_id,
            "updates": result.update,
            "seconds": result.seconds if is_timed else None,
            "diverged": result.diverged,
            "finished": result.is_finished or (result.diverged and assignment.slice.workload.is_trial),
            "checkpoint": checkpoint and checkpoint.name,
            "checkpoint_row": checkpoint and checkpoint.row,
            "checkpoint_checksum": checkpoint and checkpoint.checksum,
        }
        training_rows.append(training_row | ({} if start_update else {"initial_metrics": result.initial_metrics}))
        if points := [(p.update, p.timestamp, p.values, p.seconds if is_timed else None) for p in result.points]:
            segment_rows.append({"training_id": training_id, "last_update": result.points[-1].update, "points": points})
        update_count = 0 if result.is_follower else result.update - start_update
        run_rows.append({"run_id": assignment.run_ids[training_id][0], "update_count": update_count})
    connection.execute(update(Training).where(Training.id == bindparam("training_id")), training_rows)
    if segment_rows:
        connection.execute(insert(Segment), segment_rows)
    statement = update(Run).where(Run.id == bindparam("run_id"))
    connection.execute(statement.values(updates_trained=Run.updates_trained + bindparam("update_count")), run_rows)


def _reset_trainings(session: Session, training_ids: list[int]) -> None:
    connection = session.connection()
    connection.execute(delete(Segment).where(Segment.training_id.in_(training_ids)))
    statement = update(Training).where(Training.id.in_(training_ids))
    connection.execute(statement.values(updates=0, seconds=None, checkpoint=None))
    connection.execute(update(Run).where(Run.training_id.in_(training_ids), Run.updates < Run.length).values(updates=0))


def _record_crash(session: Session, assignment: Assignment, cause: str) -> None:
    """Count a worker death against the slice's runs. Below `MAX_CRASHES`, they resume from their checkpoints."""
    run_filter = _build_run_filter(assignment, assignment.run_ids) & Run.state.in_(OPEN_RUN_STATES)
    session.connection().execute(update(Run).where(run_filter).values(crashes=Run.crashes + 1))
    error = f"The worker died {MAX_CRASHES} times in a row, possibly out of memory or hung. Last cause: {cause}"
    transition_runs(session, run_filter & (Run.crashes >= MAX_CRASHES), RunState.FAILED, error=_sanitize_message(error))
    _increment_counters(session, worker_deaths=1)


def _build_run_filter(assignment: Assignment, training_ids: Iterable[int]) -> ColumnElement[bool]:
    return (Run.sweep_id == assignment.sweep_id) & Run.training_id.in_(list(training_ids))


def _increment_counters(session: Session, **increments: int) -> None:
    values = {column: getattr(Instance, column) + increment for column, increment in increments.items()}
    session.connection().execute(update(Instance).values(values))


def _sanitize_message(message: str) -> str:
    return redact_secrets(message).replace("\0", "")  # PostgreSQL's text type cannot store NUL
