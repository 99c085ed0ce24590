"""Deletes a sweep, with the trainings and workloads that no other sweep references."""

import logging
from itertools import batched

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session

from headway.db.database import SQL_BATCH_SIZE
from headway.db.tables import Cell, Deletion, Run, Sweep, Training, Workload
from headway.errors import Conflict
from headway_spaces.states import OPEN_SWEEP_STATES

log = logging.getLogger(__name__)


def delete_sweep(session: Session, sweep: Sweep) -> set[str]:
    """Delete an ended sweep, and return the names of the checkpoints that are now unreferenced."""
    if sweep.state in OPEN_SWEEP_STATES:
        raise Conflict(f"Sweep {sweep.id} is {sweep.state}. Cancel it before you delete it.")
    training_ids = set(session.scalars(select(Run.training_id).where(Run.sweep_id == sweep.id)))
    for table in (Run, Cell):
        session.connection().execute(delete(table).where(table.sweep_id == sweep.id))
    if experiment_id := sweep.mlflow_experiment_id:
        session.add(Deletion(sweep_id=sweep.id, mlflow_store=sweep.mlflow_store, mlflow_experiment_id=experiment_id))
    session.delete(sweep)
    log.info("Sweep deleted.", extra={"sweep": sweep.id})
    return delete_unreferenced_trainings(session, training_ids)


def delete_unreferenced_trainings(session: Session, training_ids: set[int]) -> set[str]:
    """Delete the `training_ids` that no run references, and return the checkpoints that are now unreferenced."""
    connection, checkpoints = session.connection(), set[str]()
    for batch in batched(training_ids, SQL_BATCH_SIZE):
        statement = delete(Training).where(Training.id.in_(batch), ~exists().where(Run.training_id == Training.id))
        checkpoints.update(filter(None, connection.scalars(statement.returning(Training.checkpoint))))
    connection.execute(delete(Workload).where(~exists().where(Training.workload_id == Workload.id)))
    return find_unreferenced_checkpoints(session, checkpoints)


def find_unreferenced_checkpoints(session: Session, checkpoints: set[str]) -> set[str]:
    """Return the subset of `checkpoints` that no training references."""
    query, batches = select(Training.checkpoint).distinct(), batched(checkpoints, SQL_BATCH_SIZE)
    return checkpoints.difference(*(session.scalars(query.where(Training.checkpoint.in_(batch))) for batch in batches))
