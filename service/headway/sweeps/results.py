"""Builds the current, possibly partial, result of a stored sweep."""

from collections import defaultdict

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from headway.db.tables import Cell, Run, Sweep, Training
from headway.sweeps.plugins import load_spec
from headway_spaces.results.models import Result, RunResult
from headway_spaces.results.winners import ResultTables, build_result_tables
from headway_spaces.spec.model import Spec

_RUN_COLUMNS = Run.id, Run.seed, Run.state, Run.updates, Run.metrics, Run.mlflow_run_id, Run.error, Run.fresh
_RUN_QUERY = select(Run.cell_id, *_RUN_COLUMNS, Run.cached.label("cached"), Training.initial_metrics).join(Training)


def load_result_tables(session: Session, sweep: Sweep, spec: Spec | None = None) -> ResultTables:
    runs_by_cell = defaultdict(list)
    rows = session.connection().execute(_RUN_QUERY.where(Run.sweep_id == sweep.id).order_by(Run.id))
    column_names, metric = list(rows.keys()), sweep.spec["metric"]
    for row in rows:
        fields = dict(zip(column_names, row, strict=True))
        fields["initial_value"] = (fields.pop("initial_metrics") or {}).get(metric)
        runs_by_cell[fields["cell_id"]].append(RunResult.model_validate(fields))
    cell_query = select(Cell.id, Cell.values).where(Cell.sweep_id == sweep.id).order_by(Cell.position)
    cells = [(values, runs_by_cell[cell_id]) for cell_id, values in session.connection().execute(cell_query)]
    return build_result_tables(spec or load_spec(sweep), sweep.dataset_kinds, cells)


def build_result(session: Session, sweep: Sweep) -> Result:
    tables = load_result_tables(session, sweep, spec := load_spec(sweep))
    return Result(
        **{name: getattr(sweep, name) for name in ("id", "name", "state", "backends", "notes", "error")},
        **{name: sweep.spec[name] for name in ("metric", "goal", "select", "search")},
        target=spec.target,
        updates_trained=session.scalar(select(func.sum(Run.updates_trained)).where(Run.sweep_id == sweep.id)) or 0,
        n_stopped=sum(entry.n_stopped for entry in tables.best),
        **(vars(tables) | {"warnings": [*sweep.warnings, *tables.warnings]}),
    )
