"""The search loop: copies progress from trainings to runs, and starts the next round when the current one ends."""

from collections import defaultdict
from collections.abc import Iterable, Set
from contextlib import suppress
from itertools import batched
from typing import Any

from sqlalchemy import ColumnElement, and_, bindparam, exists, func, or_, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from headway.db.database import SQL_BATCH_SIZE
from headway.db.tables import Cell, Run, Sweep, Training
from headway.reports.formatting import format_count
from headway.sweeps.curves import load_training_curves
from headway.sweeps.history import load_history
from headway.sweeps.plugins import load_spec
from headway.sweeps.results import load_result_tables
from headway.sweeps.run_creation import add_cells, add_runs
from headway.sweeps.transitions import transition_runs, transition_sweep
from headway_spaces.errors import SpecError
from headway_spaces.results.selection import get_latest_metrics, select_metrics
from headway_spaces.searches.base import Round, SweepHistory
from headway_spaces.searches.rounds import plan_next_round
from headway_spaces.spec.model import Spec
from headway_spaces.states import OPEN_RUN_STATES, OPEN_SWEEP_STATES, RunState, SweepState

RUN_BELOW_TARGET = and_(Run.state.in_(OPEN_RUN_STATES), Run.updates < Run.target)
_CURVE_BATCH_SIZE = 1000  # runs whose curves are in memory at once
_PROGRESS_COLUMNS = (
    *(Run.id, Run.target, Run.length, Run.training_id),
    *(Training.updates, Training.diverged, Training.finished, Cell.before_finish, Cell.diagnostic_point),
)


def advance_sweep(session: Session, sweep: Sweep) -> None:
    """Update an open sweep from its trainings, until a round needs more training or the search ends. Idempotent."""
    if sweep.state not in OPEN_SWEEP_STATES:
        return
    spec = load_spec(sweep)
    sweep.revision += 1
    while True:
        _copy_progress(session, sweep, spec, RUN_BELOW_TARGET)
        if session.scalar(select(exists().where(Run.sweep_id == sweep.id, RUN_BELOW_TARGET))):
            return
        history = load_history(session, sweep, spec)
        if not (next_round := plan_next_round(history)):
            _finish_search(session, sweep)
            return
        _start_round(session, sweep, history, next_round)


def _start_round(session: Session, sweep: Sweep, history: SweepHistory, next_round: Round) -> None:
    """Store a round. New runs get their targets from the next `plan_next_round` call."""
    _set_run_flag(session, sweep, Run.paused, next_round.paused_run_ids)
    if targets := next_round.targets:
        session.execute(update(Run), [{"id": run_id, "target": target} for run_id, target in targets.items()])
    new_cells = [history.build_cell(values) for values in next_round.cells]
    add_cells(session, sweep, new_cells, history.spec.seeds or (), next_round.is_widening)
    cells = (cell for cell in history.cells if cell.id in next_round.seeds)
    add_runs(session, sweep, [(cell.id, history.build_cell(cell.values), next_round.seeds[cell.id]) for cell in cells])


def _set_run_flag(
    session: Session, sweep: Sweep, column: InstrumentedAttribute[bool], run_ids: Set[int], **values: Any
) -> None:
    """Set `column` for exactly the sweep's runs in `run_ids`. Rows that change are also updated with `values`."""
    flagged_ids = set(session.scalars(select(Run.id).where(Run.sweep_id == sweep.id, column)))
    for batch in batched(flagged_ids ^ run_ids, SQL_BATCH_SIZE):
        session.connection().execute(update(Run).where(Run.id.in_(batch)).values({column.key: ~column} | values))


def record_canceled_progress(session: Session, sweep: Sweep, training_ids: Iterable[int]) -> None:
    """Update an ended sweep's canceled runs with the progress that its slice saved after a cancel or a timeout."""
    if sweep.state in OPEN_SWEEP_STATES:
        return
    is_canceled = and_(Run.state == RunState.CANCELLED, Run.updates < Run.target)
    _copy_progress(session, sweep, load_spec(sweep), is_canceled & Run.training_id.in_(list(training_ids)))
    _mark_winners(session, sweep)
    sweep.revision += 1
    sweep.unsent_change_count += 1


def _copy_progress(session: Session, sweep: Sweep, spec: Spec, run_filter: ColumnElement[bool]) -> None:
    """Copy updates, metrics and state from their trainings to the runs that match `run_filter`."""
    query = select(*_PROGRESS_COLUMNS).join_from(Run, Cell).join_from(Run, Training)
    has_progress = or_(Run.updates < Training.updates, Training.diverged, Training.finished)
    query = query.where(Run.sweep_id == sweep.id, run_filter, has_progress)
    for rows in batched(session.execute(query).all(), _CURVE_BATCH_SIZE):
        curves = load_training_curves(session, (row.training_id for row in rows))
        changes, run_ids_by_state = [], defaultdict(list)
        for run_id, target, length, training_id, training_updates, has_diverged, is_finished, *diagnostics in rows:
            if is_finished:  # a trial's length is known once its loop has returned
                target = length = training_updates
                _set_run_length(session, run_id, length)
            update_count = min(training_updates, target)
            curve = [point for point in curves[training_id] if point.update <= update_count]
            if has_diverged and update_count == training_updates:
                state, metrics = RunState.DIVERGED, {}
            elif update_count == length:
                state, metrics = RunState.FINISHED, select_metrics(curve, spec, *diagnostics)
            else:
                state, metrics = RunState.RUNNING, get_latest_metrics(curve, spec)
            changes.append({"run_id": run_id, "updates": update_count, "metrics": metrics})
            run_ids_by_state[state].append(run_id)
        statement = (
            update(Run)
            .where(Run.id == bindparam("run_id"))
            .values(unsent_change_count=Run.unsent_change_count + 1, crashes=0)
        )
        session.connection().execute(statement, changes)
        for state, run_ids in run_ids_by_state.items():
            transition_runs(session, Run.id.in_(run_ids), state)


def _set_run_length(session: Session, run_id: int, length: int) -> None:
    """Change a run's length, and keep its total cost, which is its weight in the sweep's progress."""
    values = {"length": length, "target": length, "update_cost": Run.update_cost * Run.length / length}
    session.connection().execute(update(Run).where(Run.id == run_id).values(values))


def _finish_search(session: Session, sweep: Sweep) -> None:
    transition_runs(session, Run.sweep_id == sweep.id, RunState.STOPPED)
    query = select(func.count(), func.min(Run.error)).where(Run.sweep_id == sweep.id, Run.state == RunState.FAILED)
    failure_count, cause = session.execute(query).one()
    error = f"{format_count(failure_count, 'run')} failed. {str(cause).splitlines()[0]}" if failure_count else None
    end_sweep(session, sweep, SweepState.FAILED if error else SweepState.SUCCEEDED, error)


def end_sweep(session: Session, sweep: Sweep, state: SweepState, error: str | None = None) -> None:
    """End the sweep, and mark its winners' runs for MLflow."""
    transition_sweep(session, sweep, state, error)
    _mark_winners(session, sweep)


def _mark_winners(session: Session, sweep: Sweep) -> None:
    winner_run_ids = set()
    with suppress(SpecError):  # a sweep must be able to fail even if its stored spec no longer parses
        winner_run_ids = {run_id for entry in load_result_tables(session, sweep).best for run_id in entry.run_ids}
    _set_run_flag(session, sweep, Run.best, winner_run_ids, unsent_change_count=Run.unsent_change_count + 1)
