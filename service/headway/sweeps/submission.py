"""Stores a plan as a new sweep."""

import logging
import secrets

from sqlalchemy import select
from sqlalchemy.orm import Session

from headway.db.tables import Sweep
from headway.errors import Conflict
from headway.planning import PreparedSweep
from headway.settings import Settings
from headway.sweeps.admission import ANONYMOUS, check_queue_capacity
from headway.sweeps.cache_keys import compute_digest, get_library_versions
from headway.sweeps.cluster import predict_gpu_usage
from headway.sweeps.idempotency import list_stored_encodings
from headway.sweeps.plugins import store_plugins
from headway.sweeps.rounds import advance_sweep
from headway.sweeps.run_creation import add_cells
from headway_spaces.states import SweepState
from headway_workers.version import NUMERICS_VERSION

log = logging.getLogger(__name__)


def submit_sweep(
    session: Session, settings: Settings, prepared_sweep: PreparedSweep, user: str | None, idempotency_key: str | None
) -> Sweep:
    """Queue a new sweep, or return the owner's existing sweep with the same `idempotency_key`."""
    plan = prepared_sweep.plan
    spec, document = plan.spec, plan.spec.to_document()
    owner = spec.owner or user or ANONYMOUS
    key_filter = Sweep.idempotency_key.in_(list_stored_encodings(idempotency_key)) & (Sweep.owner == owner)
    if idempotency_key and (sweep := session.scalar(select(Sweep).where(key_filter))):
        if sweep.spec_digest != compute_digest(document):
            raise Conflict(f"This Idempotency-Key was used for a different spec in sweep {sweep.id}. Use a new key.")
        return sweep
    check_queue_capacity(session, len(plan.cells) * len(plan.seeds))
    sweep = Sweep(
        id=secrets.token_hex(6),
        name=spec.name,
        owner=owner,
        submitted_by=user,
        priority=spec.priority,
        state=SweepState.QUEUED,
        spec=document,
        spec_digest=compute_digest(document),
        dataset_kinds={cell.workload.benchmark.name: cell.workload.dataset.kind for cell in plan.cells},
        plugins={},
        data_dir=str(settings.data_dir),
        numerics_version=NUMERICS_VERSION,
        library_versions=get_library_versions(),
        uses_gpu=predict_gpu_usage(session, spec.resources.gpus),
        backends={},
        training_warnings=[],
        mlflow_store=settings.mlflow_store,
        plan_warnings=plan.warnings,
        notes=plan.notes,
        idempotency_key=idempotency_key,
    )
    session.add(sweep)
    session.flush()
    store_plugins(session, sweep, prepared_sweep.plugins)
    add_cells(session, sweep, plan.cells, plan.seeds)
    log.info("Sweep submitted.", extra={"sweep": sweep.id, "owner": owner})
    advance_sweep(session, sweep)
    return sweep
