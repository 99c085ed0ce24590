"""Queries on the queue, and on the cluster state that the engine last published."""

from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from headway.db.tables import Instance, Run, Sweep, get_utc_now
from headway.schemas import Cluster, Totals
from headway_spaces.states import OPEN_RUN_STATES, OPEN_SWEEP_STATES, SweepState

HEARTBEAT_INTERVAL_S = 5.0


def is_engine_running(last_heartbeat: datetime | None) -> bool:
    return last_heartbeat is not None and (get_utc_now() - last_heartbeat).total_seconds() < 4 * HEARTBEAT_INTERVAL_S


def count_waiting_runs(session: Session) -> int:
    is_in_open_sweep = Run.sweep_id.in_(select(Sweep.id).where(Sweep.state.in_(OPEN_SWEEP_STATES)))
    return session.scalars(select(func.count()).where(is_in_open_sweep, Run.state.in_(OPEN_RUN_STATES))).one()


def build_cluster_status(session: Session) -> Cluster:
    instance = session.scalars(select(Instance)).one()
    is_running = is_engine_running(instance.engine_seen_at)
    sweep_counts = dict(session.execute(select(Sweep.state, func.count()).group_by(Sweep.state)).all())
    unsent_counts = (
        session.scalars(select(func.count()).where(table.unsent_change_count > 0)).one() for table in (Sweep, Run)
    )
    return Cluster(
        **(instance.engine_view or {} if is_running else {}),
        engine_running=is_running,
        engine_seen_at=instance.engine_seen_at,
        sweeps=dict.fromkeys(SweepState, 0) | sweep_counts,
        runs_waiting=count_waiting_runs(session),
        mlflow_pending=sum(unsent_counts),
        totals=Totals.model_validate(instance, from_attributes=True),
    )


def predict_gpu_usage(session: Session, requested_gpus: float | None) -> bool:
    """Predict whether a sweep will train on GPUs. The default is False, so a CPU never reuses a TF32 training."""
    if requested_gpus is not None:
        return requested_gpus > 0
    instance = session.scalars(select(Instance)).one()
    nodes = (instance.engine_view or {}).get("nodes", ()) if is_engine_running(instance.engine_seen_at) else ()
    return any(node["gpus"] for node in nodes)
