"""Builds the status of a stored sweep: run counts, progress and MLflow synchronization."""

from sqlalchemy import case, func, select
from sqlalchemy.orm import Session

from headway.db.tables import Instance, Run, Sweep
from headway.schemas import Status
from headway.sweeps.cluster import is_engine_running
from headway_spaces.states import OPEN_SWEEP_STATES, RunState, SweepState

_TRAINING_VIEW_QUERY = "?workflowType=machine_learning"
_COMPLETED_STATES = (RunState.FINISHED, RunState.DIVERGED, RunState.STOPPED)
_COPIED_FIELDS = ("id", "name", "owner", "priority", "state", "created_at", "started_at", "ended_at", "error")
_TOTALS_BY_STATE = select(
    Run.state,
    func.count().label("run_count"),
    func.sum(Run.updates_trained).label("updates_trained"),
    func.sum(case((Run.unsent_change_count > 0, 1), else_=0)).label("unsent_count"),
    func.sum(Run.length * Run.update_cost).label("total_work"),
    func.sum(case((Run.paused, 0), else_=Run.length - Run.updates) * Run.update_cost).label("remaining_work"),
).group_by(Run.state)


def build_status(session: Session, sweep: Sweep, mlflow_ui_url: str, mlflow_store: str) -> Status:
    """Return the sweep's status. `mlflow_ui_url` and `mlflow_store` come from the caller's settings."""
    rows = session.execute(_TOTALS_BY_STATE.where(Run.sweep_id == sweep.id)).all()
    unsent_count = int(sweep.unsent_change_count > 0) + sum(row.unsent_count for row in rows)
    total_work = sum(row.total_work for row in rows)
    remaining_work = sum(row.remaining_work for row in rows if row.state not in _COMPLETED_STATES)
    remaining_work = min(max(remaining_work - sweep.work_in_flight, 0), total_work)
    is_open = sweep.state in OPEN_SWEEP_STATES
    has_engine = is_open and is_engine_running(session.scalar(select(Instance.engine_seen_at)))
    waiting_for = sweep.waiting_for or ("a free worker" if sweep.state is SweepState.QUEUED else None)
    mlflow_error, mlflow_url = sweep.mlflow_error, None
    if sweep.mlflow_store != mlflow_store and unsent_count:
        mlflow_error = mlflow_error or f"the sweep is mirrored to '{sweep.mlflow_store}', not to '{mlflow_store}'"
    if sweep.mlflow_store == mlflow_store and sweep.mlflow_run_id and not sweep.mlflow_deleted:
        run_path = f"experiments/{sweep.mlflow_experiment_id}/runs/{sweep.mlflow_run_id}"
        mlflow_url = f"{mlflow_ui_url}/#/{run_path}{_TRAINING_VIEW_QUERY}"
    return Status(
        **{name: getattr(sweep, name) for name in (*_COPIED_FIELDS, "warnings", "notes", "mlflow_run_id")},
        progress=1 - remaining_work / total_work,
        seconds_left=round(remaining_work / sweep.work_per_second, 1) if has_engine and sweep.work_per_second else None,
        seconds_trained=round(sweep.seconds_trained, 1),
        waiting_for=waiting_for if has_engine or not is_open else "the engine to start",
        runs=sum(row.run_count for row in rows),
        run_states={row.state: row.run_count for row in rows},
        updates_trained=sum(int(row.updates_trained) for row in rows),
        mlflow_pending=unsent_count,
        mlflow_error=mlflow_error,
        mlflow_url=mlflow_url,
    )
