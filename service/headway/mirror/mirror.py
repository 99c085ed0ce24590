"""Sends unsent changes to MLflow in batches, round-robin across sweeps."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import yaml
from mlflow.entities import RunTag
from sqlalchemy import delete, exists, select, update

from headway import exports
from headway.db.database import Database
from headway.db.tables import Cell, Deletion, Run, Sweep
from headway.mirror import records
from headway.mirror.sender import Sender
from headway.sweeps.curves import load_training_curves
from headway.sweeps.plugins import load_spec
from headway.sweeps.results import build_result
from headway_spaces.spec.former_defaults import add_former_defaults
from headway_spaces.states import OPEN_SWEEP_STATES, RunState
from headway_workers.redaction import redact_secrets
from headway_workers.runtime.messages import Point

log = logging.getLogger(__name__)

_BATCH_SIZE = 25
_RETRY_INTERVAL_S = 2.0
_MAX_ERROR_LENGTH = 500
_SENDER_COLUMNS = ("mlflow_run_id", "mlflow_state", "mlflow_deleted")  # set by `Sender` on detached rows
# An MLflow run is created only when the run starts, so that queued runs do not appear as RUNNING.
_SHOULD_SEND = (Run.unsent_change_count > 0) & ((Run.state != RunState.PENDING) | Run.mlflow_state.is_not(None))


class _SweepDeletedError(Exception):
    """The sweep was deleted after it was read."""


class Mirror:
    """Synchronizes the sweeps of the MLflow store `store`.

    `get_sender` is called for every batch, so a failure to open the store is retried like any other error.
    """

    def __init__(self, database: Database, store: str, get_sender: Callable[[], Sender]) -> None:
        self._database, self._store, self._get_sender = database, store, get_sender
        self._retry_at: dict[str, float] = {}
        self._cells: dict[str, dict[int, records.CellDescription]] = {}

    def send_batches(self) -> bool:
        """Send one batch of each sweep with unsent changes. Return whether anything was sent."""
        with self._database.read() as session:
            sweep_query = select(Sweep).where(Sweep.unsent_change_count > 0, Sweep.mlflow_store == self._store)
            sweeps = session.scalars(sweep_query.order_by(Sweep.created_at)).all()
            deletions = session.scalars(select(Deletion).where(Deletion.mlflow_store == self._store)).all()
        self._cells = {sweep.id: self._cells[sweep.id] for sweep in sweeps if sweep.id in self._cells}
        self._retry_at = {key: deadline for key, deadline in self._retry_at.items() if deadline > time.monotonic()}
        has_sent = False
        for deletion in deletions:
            if deletion.sweep_id not in self._retry_at:
                has_sent |= self._send_deletion(deletion)
        for sweep in sweeps:
            if sweep.id in self._retry_at:
                continue
            error = None
            try:
                has_sent |= self._send_batch(sweep)
            except _SweepDeletedError:
                continue
            except Exception as exception:
                error = redact_secrets(" ".join(str(exception).split()))[:_MAX_ERROR_LENGTH]
                self._retry_at[sweep.id] = time.monotonic() + _RETRY_INTERVAL_S
                if not sweep.mlflow_error:
                    log.warning("MLflow synchronization failed; retrying: %s", error, extra={"sweep": sweep.id})
            if bool(error) != bool(sweep.mlflow_error):
                self._update_sweep(sweep, mlflow_error=error)
        return has_sent

    def _send_deletion(self, deletion: Deletion) -> bool:
        """Delete one batch of a deleted sweep's MLflow runs. Return whether the requests succeeded."""
        try:
            sender = self._get_sender()
            has_runs = sender.delete_runs(deletion.mlflow_experiment_id, deletion.sweep_id, _BATCH_SIZE)
            sender.flush()
        except Exception as exception:
            log.debug("Failed to delete a sweep's MLflow runs: %s", exception, extra={"sweep": deletion.sweep_id})
            self._retry_at[deletion.sweep_id] = time.monotonic() + _RETRY_INTERVAL_S
            return False
        if not has_runs:
            with self._database.write() as session:
                session.execute(delete(Deletion).where(Deletion.sweep_id == deletion.sweep_id))
        return True

    def _update_sweep(self, sweep: Sweep, **values: Any) -> None:
        with self._database.write() as session:
            session.execute(update(Sweep).where(Sweep.id == sweep.id).values(values))

    def _send_batch(self, sweep: Sweep) -> bool:
        """Send one batch and return whether it was non-empty. The parent run is finalized after all child runs."""
        is_open = sweep.state in OPEN_SWEEP_STATES
        if not sweep.mlflow_deleted and (not sweep.mlflow_run_id or (is_open and sweep.mlflow_state != sweep.state)):
            self._send_parent(sweep, is_final=False)
            return True
        with self._database.read() as session:
            runs = session.scalars(select(Run).where(Run.sweep_id == sweep.id, _SHOULD_SEND).limit(_BATCH_SIZE)).all()
            training_ids = (run.training_id for run in runs if records.has_new_metrics(run))
            curves = load_training_curves(session, training_ids)
            is_incomplete = is_open or session.scalar(
                select(exists().where(Run.sweep_id == sweep.id, Run.unsent_change_count > 0))
            )
        if runs:
            sender = self._get_sender()
            with self._track_send(sender, runs) as sent_rows:
                for run in runs:
                    sender.send_row(sweep, run, partial(self._write_run, sender, sweep, run, curves[run.training_id]))
                    sent_rows.append(run)
        elif not is_incomplete:
            self._send_parent(sweep, is_final=True)
        return bool(runs) or not is_incomplete

    @contextmanager
    def _track_send(self, sender: Sender, rows: Sequence[Run] | Sequence[Sweep]) -> Iterator[list[Any]]:
        """Set `sending` on `rows`. On exit, record as sent the rows that the caller appended to the yielded list."""
        table = type(rows[0])
        with self._database.write() as session:
            statement = update(table).where(table.id.in_([row.id for row in rows])).values(sending=True)
            if not session.connection().execute(statement).rowcount:
                raise _SweepDeletedError
        sent_rows: list[Any] = []
        try:
            yield sent_rows
        finally:
            sender.flush()
            with self._database.write() as session:
                for row in sent_rows:
                    values = {name: getattr(row, name) for name in _SENDER_COLUMNS}
                    values |= {
                        "unsent_change_count": table.unsent_change_count - row.unsent_change_count,
                        "sending": False,
                    }
                    if table is Run:
                        values |= {"mlflow_updates": max(row.updates, row.mlflow_updates), "mlflow_best": row.best}
                    session.connection().execute(update(table).where(table.id == row.id).values(values))

    def _write_run(self, sender: Sender, sweep: Sweep, run: Run, curve: list[Point]) -> None:
        cell = self._get_cell_description(sweep, run.cell_id)
        tags = records.build_state_tags(run) if records.has_new_state_tags(run) else []
        if sender.create_run(sweep, run, records.format_run_name(run, cell), tags):
            tags = []  # logging tags costs MLflow a transaction
        if not run.best and (run.mlflow_best or run.sending):
            sender.remove_best_tag(run)
        metrics = records.build_new_metrics(sweep, run, cell, curve)
        sender.log_run(run, metrics, records.build_run_params(run, cell), tags)

    def _get_cell_description(self, sweep: Sweep, cell_id: int) -> records.CellDescription:
        """Return the description of a cell, cached per sweep."""
        if cell_id not in self._cells.get(sweep.id, {}):
            with self._database.read() as session:
                cells = session.execute(select(Cell.id, Cell.values).where(Cell.sweep_id == sweep.id)).all()
                spec = load_spec(session.get(Sweep, sweep.id) or sweep)  # an extension may have added these cells
            descriptions = records.describe_cells(spec, [values for _, values in cells])
            self._cells[sweep.id] = dict(zip((cell.id for cell in cells), descriptions, strict=True))
        return self._cells[sweep.id][cell_id]

    def _send_parent(self, sweep: Sweep, is_final: bool) -> None:
        sender = self._get_sender()
        if not sweep.mlflow_experiment_id:
            sweep.mlflow_experiment_id = sender.get_or_create_experiment(sweep.spec["experiment"])
            sender.flush()
            self._update_sweep(sweep, mlflow_experiment_id=sweep.mlflow_experiment_id)
        with self._track_send(sender, [sweep]) as sent_rows:
            sender.send_row(sweep, sweep, partial(self._write_parent, sender, sweep, is_final))
            if not is_final:
                sweep.unsent_change_count = 0  # subtract nothing, so that the sweep stays pending until its final send
            sent_rows.append(sweep)

    def _write_parent(self, sender: Sender, sweep: Sweep, is_final: bool) -> None:
        sender.create_run(sweep, sweep, sweep.name)
        tags, files = records.build_state_tags(sweep), {}
        if is_final or not sweep.mlflow_state:  # an extension may have changed the spec
            files["spec.yaml"] = yaml.safe_dump(add_former_defaults(sweep.spec), sort_keys=False, allow_unicode=True)
        if is_final:
            with self._database.read() as session:
                result = build_result(session, session.get_one(Sweep, sweep.id))
            tags.append(records.build_warnings_tag(result.warnings))
            files["result.json"] = result.model_dump_json()
            files |= {exports.FILE_NAMES[name]: exports.FORMATS[name].write(result) for name in ("csv", "markdown")}
            markdown = files[exports.FILE_NAMES["markdown"]]
            if len(markdown) > records.MAX_VALUE_LENGTH:
                markdown = "The result tables are in the artifact tables.md."
            tags.append(RunTag("mlflow.note.content", markdown))
        for name, content in files.items():
            sender.client.log_text(str(sweep.mlflow_run_id), content, name)
        sender.log_run(sweep, [], records.build_sweep_params(sweep), tags)
