"""Ownership checks and queue limits."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from headway.db.tables import Sweep
from headway.errors import Forbidden, QueueFull
from headway.sweeps.cluster import count_waiting_runs
from headway_spaces import limits
from headway_spaces.errors import format_value
from headway_spaces.states import OPEN_SWEEP_STATES

ANONYMOUS = "anonymous"


def require_owner(sweep: Sweep, user: str | None) -> None:
    """Raise `Forbidden` unless `user` may modify `sweep`. A `user` of None may modify a sweep submitted without one.

    The check prevents mistakes and is not access control: any holder of the token can send any user name.
    """
    if sweep.owner not in (user, ANONYMOUS) and (user or sweep.submitted_by):
        owner = format_value(sweep.owner)
        raise Forbidden(f"Sweep {sweep.id} belongs to {owner}. Override with --force (?force=true).")


def check_queue_capacity(session: Session, run_count: int, sweep_count: int = 1) -> None:
    """Raise `QueueFull` if adding `run_count` runs and `sweep_count` open sweeps would exceed a queue limit."""
    open_sweep_count = session.scalars(select(func.count()).where(Sweep.state.in_(OPEN_SWEEP_STATES))).one()
    if open_sweep_count + sweep_count > limits.MAX_OPEN_SWEEPS:
        raise QueueFull(f"The queue is at its limit of {limits.MAX_OPEN_SWEEPS:,} sweeps. Wait, or cancel a sweep.")
    if count_waiting_runs(session) + run_count > limits.MAX_OPEN_RUNS:
        raise QueueFull(f"The queue would exceed its limit of {limits.MAX_OPEN_RUNS:,} runs. Wait, or cancel a sweep.")
