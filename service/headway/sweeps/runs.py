"""Queries on individual runs: curves, training configuration and final weights."""

from collections.abc import Iterable
from itertools import batched

from sqlalchemy import select
from sqlalchemy.orm import Session

from headway.db import tables
from headway.db.database import SQL_BATCH_SIZE
from headway.db.documents import HYPERPARAMETERS_FORMAT, WORKLOAD_FORMAT
from headway.db.tables import Cell, Run, Sweep, Training
from headway.errors import Conflict, NotFound
from headway.schemas import CurvePoint, RunView
from headway.sweeps.curves import load_training_curves
from headway.sweeps.plugins import load_spec
from headway_spaces.results.cell_fields import select_serialized_fields
from headway_spaces.results.selection import find_best_index
from headway_spaces.results.target import get_curve_objective
from headway_spaces.states import RunState
from headway_workers.configs import RunHyperparameters, Workload
from headway_workers.runtime.messages import Checkpoint, Point


def find_run(session: Session, sweep: Sweep, run_id: int) -> Run:
    """Return the sweep's run with id `run_id`, or raise `NotFound`."""
    run = session.get(Run, run_id) if 0 < run_id < 2**31 else None
    if run is None or run.sweep_id != sweep.id:
        raise NotFound(f"Sweep {sweep.id} has no run {run_id}.")
    return run


def load_run_points(session: Session, run_ids: Iterable[int]) -> dict[int, list[Point]]:
    """Return each run's points by run id, truncated to the run's updates because a shared training may be ahead."""
    query, batches = select(Run.id, Run.training_id, Run.updates), batched(run_ids, SQL_BATCH_SIZE)
    runs = [row for batch in batches for row in session.execute(query.where(Run.id.in_(batch)))]
    curves = load_training_curves(session, (run.training_id for run in runs))
    return {run.id: [point for point in curves[run.training_id] if point.update <= run.updates] for run in runs}


def build_run_view(session: Session, run: Run) -> RunView:
    field_names = ("id", "seed", "state", "updates", "cached", "fresh", "metrics", "error", "mlflow_run_id")
    fields = {name: getattr(run, name) for name in field_names}
    points = load_run_points(session, [run.id])[run.id]
    curve = [CurvePoint(update=point.update, metrics=point.values, seconds=point.seconds) for point in points]
    spec, values = load_spec(session.get_one(Sweep, run.sweep_id)), session.get_one(Cell, run.cell_id).values
    return RunView(**fields, sweep=run.sweep_id, cell=select_serialized_fields(spec, values, values), curve=curve)


def load_training_config(session: Session, run: Run) -> tuple[Workload, RunHyperparameters]:
    training = session.get_one(Training, run.training_id)
    workload = session.get_one(tables.Workload, training.workload_id)
    return WORKLOAD_FORMAT.load(workload.document), HYPERPARAMETERS_FORMAT.load(training.hyperparameters)


def get_final_checkpoint(session: Session, run: Run) -> Checkpoint:
    """Return the checkpoint of a finished run. Raise `Conflict` for a trial, or a run in another state."""
    if load_training_config(session, run)[0].is_trial:
        raise Conflict(f"Run {run.id} is a trial, so Headway has no weights for it. Save them in the trial's own loop.")
    training = session.get_one(Training, run.training_id)
    if run.state is not RunState.FINISHED or training.checkpoint is None:
        raise Conflict(f"Run {run.id} is {run.state}, and only a finished run has weights.")
    return Checkpoint(training.checkpoint, training.checkpoint_row or 0, training.checkpoint_checksum)


def find_weights_update(session: Session, run: Run) -> int:
    """Return the update of a finished run's stored weights."""
    evaluation = load_training_config(session, run)[0].evaluation
    if not (criterion := evaluation.best_point):
        return run.updates
    points = [
        point for point in load_run_points(session, [run.id])[run.id] if point.update != evaluation.diagnostic_point
    ]
    return points[find_best_index(points, criterion.metric, criterion.goal)].update


def build_weights_metadata(session: Session, sweep: Sweep, run: Run) -> dict[str, str]:
    """Return the safetensors metadata of a finished run's weights. `weights` is `ema` if the sweep ranks by ema_*."""
    workload, _ = load_training_config(session, run)
    is_averaged = workload.ema is not None and get_curve_objective(load_spec(sweep))[0].startswith("ema_")
    metadata = {"format": "pt", "sweep": sweep.id, "run": run.id, "seed": run.seed}
    metadata |= {"update": find_weights_update(session, run)} | ({"weights": "ema"} if is_averaged else {})
    if workload.profile.backbone_count:
        metadata["omits"] = "the frozen backbone; load with strict=False"
    return {name: str(value) for name, value in metadata.items()}
