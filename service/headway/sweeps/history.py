"""Loads a stored sweep as the `SweepHistory` that search algorithms read."""

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from headway.db.tables import Cell, Run, Sweep
from headway.sweeps.curves import load_training_curves
from headway.sweeps.run_creation import build_stored_dataset_resolver
from headway_spaces.planning.cells import CellFactory
from headway_spaces.searches.base import CellHistory, Curve, RunHistory, SweepHistory
from headway_spaces.spec.model import Spec


def load_history(session: Session, sweep: Sweep, spec: Spec) -> SweepHistory:
    """Load the sweep's cells and runs. Curves are loaded on demand, through `session`."""
    connection, runs_by_cell, training_ids = session.connection(), defaultdict(list), {}
    run_columns = Run.id, Run.seed, Run.state, Run.updates, Run.length, Run.metrics, Run.fresh
    run_query = select(Run.cell_id, Run.training_id, *run_columns).where(Run.sweep_id == sweep.id).order_by(Run.id)
    for row in connection.execute(run_query):
        runs_by_cell[row.cell_id].append(RunHistory(*row[2:]))
        training_ids[row.id] = row.training_id

    def load_curves(runs: Iterable[RunHistory]) -> dict[int, Curve]:
        runs, metric = list(runs), str(spec.metric)
        training_curves = load_training_curves(session, (training_ids[run.id] for run in runs))
        curves: dict[int, Curve] = {}
        for run in runs:
            points = (point for point in training_curves[training_ids[run.id]] if point.update <= run.updates)
            curves[run.id] = {point.update: point.values[metric] for point in points if metric in point.values}
        return curves

    cell_query = select(Cell.id, Cell.values, Cell.widened).where(Cell.sweep_id == sweep.id).order_by(Cell.id)
    rows = connection.execute(cell_query)
    cells = [CellHistory(cell_id, values, runs_by_cell[cell_id], is_widened) for cell_id, values, is_widened in rows]
    return SweepHistory(spec, cells, load_curves, CellFactory(spec, build_stored_dataset_resolver(session, sweep)))
