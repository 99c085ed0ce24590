"""Reassigns a sweep's runs to other trainings when their cache keys change before a slice starts."""

import logging

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session

from headway.db.tables import Run, Sweep
from headway.sweeps.backends import record_planned_backends
from headway.sweeps.cache_keys import get_library_versions
from headway.sweeps.deletion import delete_unreferenced_trainings
from headway.sweeps.history import load_history
from headway.sweeps.plugins import load_spec
from headway.sweeps.rounds import advance_sweep
from headway.sweeps.run_creation import get_or_create_trainings
from headway_spaces.states import OPEN_SWEEP_STATES, RunState
from headway_workers.version import NUMERICS_VERSION

log = logging.getLogger(__name__)

_RESET_VALUES: dict[str, object] = {
    "state": RunState.PENDING,
    **dict.fromkeys(("target", "updates", "updates_trained", "crashes", "mlflow_updates"), 0),
    **dict.fromkeys(("paused", "best", "mlflow_best", "sending"), False),
    **dict.fromkeys(("error", "mlflow_run_id", "mlflow_state")),
    "metrics": {},
}


def rebind_runs(session: Session, sweep: Sweep, uses_gpu: bool) -> set[str]:
    """Restart the runs whose key has changed, and return the checkpoints that are now unreferenced.

    A key changes with the numerics version, and with the device of the sweep's first slice, since a GPU may use TF32.
    """
    is_outdated = sweep.numerics_version != NUMERICS_VERSION
    has_device_changed = sweep.started_at is None and sweep.uses_gpu != uses_gpu
    if sweep.state not in OPEN_SWEEP_STATES or not (is_outdated or has_device_changed):
        return set()
    history = load_history(session, sweep, load_spec(sweep))
    cells = [history.build_cell(cell.values) for cell in history.cells]
    sweep.numerics_version, sweep.library_versions, sweep.uses_gpu = NUMERICS_VERSION, get_library_versions(), uses_gpu
    if is_outdated:
        log.info("Retraining the sweep with numerics version %d.", NUMERICS_VERSION, extra={"sweep": sweep.id})
        sweep.training_warnings, sweep.backends = [], {}
        record_planned_backends(sweep, cells)
    cell_seeds = [(cell, [run.seed for run in row.runs]) for cell, row in zip(cells, history.cells, strict=True)]
    run_ids = (run.id for cell in history.cells for run in cell.runs)
    old_ids = dict(session.execute(select(Run.id, Run.training_id).where(Run.sweep_id == sweep.id)).all())
    bindings = zip(run_ids, get_or_create_trainings(session, sweep, cell_seeds), strict=True)
    changes = [{"run_id": run_id, "training_id": new_id} for run_id, new_id in bindings if new_id != old_ids[run_id]]
    if changes:
        statement = (
            update(Run)
            .where(Run.id == bindparam("run_id"))
            .values(**_RESET_VALUES, unsent_change_count=Run.unsent_change_count + 1)
        )
        session.connection().execute(statement, changes)
    advance_sweep(session, sweep)
    return delete_unreferenced_trainings(session, set(old_ids.values()))
