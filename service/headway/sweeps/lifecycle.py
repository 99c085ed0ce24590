"""Cancels, fails and resumes sweeps."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from headway.db.tables import Run, Sweep
from headway.errors import Conflict
from headway.sweeps.admission import check_queue_capacity
from headway.sweeps.rounds import advance_sweep, end_sweep
from headway.sweeps.transitions import ALLOWED_RUN_SOURCES, transition_runs, transition_sweep
from headway_spaces.states import OPEN_SWEEP_STATES, RunState, SweepState
from headway_workers.redaction import redact_secrets


def cancel_sweep(session: Session, sweep: Sweep) -> None:
    """Cancel the open runs. A no-op for an ended sweep, because a cancel request can always race with completion."""
    _stop_sweep(session, sweep, SweepState.CANCELLED)


def time_out_sweep(session: Session, sweep: Sweep) -> None:
    """Fail a sweep that reached its `time_limit`, and cancel its open runs."""
    error = f"The sweep reached its time_limit of {sweep.spec['time_limit']:,g} s. Resuming it resets the timer."
    _stop_sweep(session, sweep, SweepState.FAILED, error)


def _stop_sweep(session: Session, sweep: Sweep, state: SweepState, error: str | None = None) -> None:
    if sweep.state in OPEN_SWEEP_STATES:
        transition_runs(session, Run.sweep_id == sweep.id, RunState.CANCELLED)
        end_sweep(session, sweep, state, error)


def fail_sweep(session: Session, sweep: Sweep, error: str) -> None:
    if sweep.state in OPEN_SWEEP_STATES:
        transition_runs(session, Run.sweep_id == sweep.id, RunState.FAILED, error=redact_secrets(error))
        end_sweep(session, sweep, SweepState.FAILED, redact_secrets(error))


def resume_sweep(session: Session, sweep: Sweep) -> None:
    """Requeue the failed and canceled runs, which continue from their checkpoints."""
    if sweep.state is SweepState.SUCCEEDED:
        raise Conflict(f"Sweep {sweep.id} has succeeded, so there is nothing to resume.")
    if sweep.state not in OPEN_SWEEP_STATES:
        run_filter = (Run.sweep_id == sweep.id) & Run.state.in_(ALLOWED_RUN_SOURCES[RunState.PENDING])
        check_queue_capacity(session, session.scalars(select(func.count()).where(run_filter)).one())
        reopen_sweep(session, sweep)


def reopen_sweep(session: Session, sweep: Sweep) -> None:
    """Requeue the sweep if it has ended, and rerun its search over all resumable runs."""
    if transition_sweep(session, sweep, SweepState.QUEUED):
        sweep.seconds_trained = 0.0
        transition_runs(session, Run.sweep_id == sweep.id, RunState.PENDING, error=None, crashes=0)
    advance_sweep(session, sweep)
