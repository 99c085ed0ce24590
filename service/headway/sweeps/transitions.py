"""The state machines of sweeps and runs, with the allowed source states of each target state."""

import logging
from typing import Any

from sqlalchemy import ColumnElement, update
from sqlalchemy.orm import Session

from headway.db.tables import Run, Sweep, get_utc_now
from headway_spaces.states import OPEN_RUN_STATES, OPEN_SWEEP_STATES, RunState, SweepState

log = logging.getLogger(__name__)

ALLOWED_SWEEP_SOURCES = {
    SweepState.QUEUED: (SweepState.SUCCEEDED, SweepState.FAILED, SweepState.CANCELLED),
    SweepState.RUNNING: (SweepState.QUEUED,),
    **dict.fromkeys((SweepState.SUCCEEDED, SweepState.FAILED, SweepState.CANCELLED), OPEN_SWEEP_STATES),
}
ALLOWED_RUN_SOURCES = {
    RunState.PENDING: (RunState.STOPPED, RunState.FAILED, RunState.CANCELLED),
    RunState.RUNNING: (RunState.PENDING,),
    # A slice that was in flight when the sweep was canceled may still complete its runs.
    **dict.fromkeys((RunState.FINISHED, RunState.DIVERGED), (*OPEN_RUN_STATES, RunState.CANCELLED)),
    **dict.fromkeys((RunState.STOPPED, RunState.FAILED, RunState.CANCELLED), OPEN_RUN_STATES),
}


def transition_sweep(session: Session, sweep: Sweep, target: SweepState, error: str | None = None) -> bool:
    """Change the sweep's state to `target`. Return False and change nothing if the transition is not allowed."""
    if sweep.state not in ALLOWED_SWEEP_SOURCES[target]:
        return False
    sweep.state, sweep.error, sweep.waiting_for = target, error, None
    sweep.unsent_change_count += 1
    sweep.ended_at = None if target in OPEN_SWEEP_STATES else get_utc_now()
    if target is SweepState.RUNNING:
        sweep.started_at = sweep.started_at or get_utc_now()
    else:
        sweep.work_in_flight, sweep.work_per_second = 0.0, None
    session.flush()
    log.info("Sweep state changed to %s.", target, extra={"sweep": sweep.id, "state": target, "error": error})
    return True


def transition_runs(session: Session, run_filter: ColumnElement[bool], target: RunState, **values: Any) -> None:
    """Set the state `target` and the column `values` on the runs that match `run_filter` and allow the transition."""
    statement = update(Run).where(run_filter, Run.state.in_(ALLOWED_RUN_SOURCES[target]))
    statement = statement.values(state=target, unsent_change_count=Run.unsent_change_count + 1, **values)
    session.execute(statement, execution_options={"synchronize_session": False})
