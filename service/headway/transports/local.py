"""The transport that accesses the database directly, and communicates with the engine only through the database."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from headway.db.database import TRANSIENT_DATABASE_ERRORS, Database
from headway.db.tables import Sweep
from headway.errors import build_sweep_not_found
from headway.exports.tabular import iter_curves_csv
from headway.planning import PreparedSweep, load_request, plan_spec, prepare_sweep
from headway.schemas import Cluster, RunView, Status, StatusPage
from headway.settings import MLFLOW_PATH, Settings
from headway.sweeps import admission, cluster, deletion, lifecycle, results, runs, status, submission
from headway.sweeps.extension import extend_sweep, locate_extension_plugins, probe_extension_plugins
from headway.sweeps.idempotency import list_stored_encodings
from headway.transports.base import Functions, Transport
from headway.transports.local_machine import summarize_for_local_machine
from headway_spaces.planning.extension import load_extension_document
from headway_spaces.planning.plan import PlanSummary
from headway_spaces.results.models import Result
from headway_spaces.states import SweepState
from headway_workers.runtime.messages import Point

if TYPE_CHECKING:
    from headway.reports.charts import ChartSet
    from headway_workers.runtime.checkpoint_store import CheckpointStore


class LocalTransport(Transport):
    """Implements the operations on the database in `settings`, for the REST API and for a local home."""

    transient_errors = TRANSIENT_DATABASE_ERRORS

    def __init__(self, settings: Settings, plugin_files: Sequence[Path] = ()) -> None:
        self.settings, self._plugin_files = settings, plugin_files
        self.database = Database(settings.effective_database_url)
        self._mlflow_ui_url = MLFLOW_PATH
        if settings.is_mlflow_remote and not settings.proxy_mlflow:
            url = urlsplit(settings.effective_mlflow_uri)  # links must not include the credentials
            self._mlflow_ui_url = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"

    def close(self) -> None:
        self.database.engine.dispose()

    def plan_sweep(self, spec: bytes, functions: Functions = ()) -> PlanSummary:
        plan = plan_spec(spec, self.settings, self._plugin_files, functions)
        return summarize_for_local_machine(plan, self.settings)

    def submit_sweep(
        self, spec: bytes, user: str | None = None, idempotency_key: str | None = None, functions: Functions = ()
    ) -> Status:
        def check_run_count(run_count: int) -> None:
            key_exists_query = select(exists().where(Sweep.idempotency_key.in_(list_stored_encodings(idempotency_key))))
            with self.database.read() as session:
                if not (idempotency_key and session.scalar(key_exists_query)):
                    admission.check_queue_capacity(session, run_count)

        request = load_request(spec, self.settings, self._plugin_files, functions)
        sweep = prepare_sweep(request, self.settings, check_run_count)
        return self.submit_prepared_sweep(sweep, user, idempotency_key)

    def submit_prepared_sweep(self, sweep: PreparedSweep, user: str | None, key: str | None = None) -> Status:
        """Queue a sweep that is already validated and planned. `key` is the idempotency key."""
        with self.database.write() as session:
            return self._build_status(session, submission.submit_sweep(session, self.settings, sweep, user, key))

    def get_status(self, sweep_id: str) -> Status:
        with self.database.read() as session:
            return self._build_status(session, _get_sweep(session, sweep_id))

    def list_sweeps(
        self, limit: int = 50, offset: int = 0, state: SweepState | None = None, owner: str | None = None
    ) -> StatusPage:
        filters = {"state": state, "owner": owner}
        query = select(Sweep).filter_by(**{name: value for name, value in filters.items() if value})
        with self.database.read() as session:
            total = session.scalars(select(func.count()).select_from(query.subquery())).one()
            page = session.scalars(query.order_by(Sweep.created_at.desc(), Sweep.id).limit(limit).offset(offset))
            items = [self._build_status(session, sweep) for sweep in page.all()]
        return StatusPage(items=items, total=total, limit=limit, offset=offset)

    def get_result(self, sweep_id: str) -> Result:
        with self.database.read() as session:
            return results.build_result(session, _get_sweep(session, sweep_id))

    def get_revision(self, sweep_id: str) -> str:
        """Return a cache key that changes whenever the result may have changed, ignoring its MLflow IDs."""
        with self.database.read() as session:
            sweep = _get_sweep(session, sweep_id)
            return f"{sweep.revision}-{sweep.state}"

    def get_run(self, sweep_id: str, run_id: int) -> RunView:
        with self.database.read() as session:
            return runs.build_run_view(session, runs.find_run(session, _get_sweep(session, sweep_id), run_id))

    def get_points(self, run_ids: Sequence[int]) -> Mapping[int, Sequence[Point]]:
        """Return the learning curve of each run, by run ID."""
        with self.database.read() as session:
            return runs.load_run_points(session, run_ids)

    def iter_curves_csv(self, sweep_id: str) -> Iterator[str]:
        return iter_curves_csv(self.get_result(sweep_id), self.get_points)

    def export_weights(self, sweep_id: str, run_id: int) -> bytes:
        from headway.exports.weights import export_weights

        with self.database.read() as session:
            run = runs.find_run(session, sweep := _get_sweep(session, sweep_id), run_id)
            checkpoint = runs.get_final_checkpoint(session, run)
            metadata = runs.build_weights_metadata(session, sweep, run)
        return export_weights(self._open_store(), checkpoint, metadata)

    def export_optimizer(self, sweep_id: str, run_id: int) -> str:
        from headway.exports.optimizer import render_optimizer_file

        with self.database.read() as session:
            run = runs.find_run(session, sweep := _get_sweep(session, sweep_id), run_id)
            workload, hyperparameters = runs.load_training_config(session, run)
            view = runs.build_run_view(session, run)
        config = {key: value for key, value in view.cell.items() if key.startswith(("benchmark", "optimizer", "init"))}
        metadata = {"sweep": sweep.id, "name": sweep.name, "run": run.id, "seed": run.seed} | config | view.metrics
        return render_optimizer_file(workload, hyperparameters, metadata)

    def render_report(self, sweep_id: str) -> str:
        """Return the report as a self-contained HTML page."""
        from headway.reports.html import render_report

        return render_report(self.get_status(sweep_id), self.build_chart_set(sweep_id))

    def export_report_archive(self, sweep_id: str) -> bytes:
        from headway.exports.archive import build_report_archive

        return build_report_archive(self.get_status(sweep_id), self.build_chart_set(sweep_id))

    def build_chart_set(self, sweep_id: str) -> "ChartSet":
        """Return the charts of the current result."""
        from headway.reports.charts import build_chart_set  # Matplotlib is slow to import

        return build_chart_set(self.get_result(sweep_id), self.get_points)

    def get_cluster(self) -> Cluster:
        with self.database.read() as session:
            return cluster.build_cluster_status(session)

    def cancel_sweep(self, sweep_id: str, user: str | None = None, force: bool = False) -> Status:
        with self.database.write() as session:
            lifecycle.cancel_sweep(session, sweep := _get_owned_sweep(session, sweep_id, user, force))
            return self._build_status(session, sweep)

    def resume_sweep(self, sweep_id: str, user: str | None = None, force: bool = False) -> Status:
        with self.database.write() as session:
            lifecycle.resume_sweep(session, sweep := _get_owned_sweep(session, sweep_id, user, force))
            return self._build_status(session, sweep)

    def extend_sweep(
        self, sweep_id: str, extension: bytes, user: str | None = None, force: bool = False, functions: Functions = ()
    ) -> Status:
        document = load_extension_document(extension)
        with self.database.read() as session:
            sweep = _get_owned_sweep(session, sweep_id, user, force)
            located = locate_extension_plugins(session, sweep, document, self.settings, self._plugin_files, functions)
        plugins = probe_extension_plugins(sweep, document, located, self.settings)
        with self.database.write() as session:
            extend_sweep(session, sweep := _get_owned_sweep(session, sweep_id, user, force), document, plugins)
            return self._build_status(session, sweep)

    def delete_sweep(self, sweep_id: str, user: str | None = None, force: bool = False) -> None:
        with self.database.write() as session:
            checkpoint_names = deletion.delete_sweep(session, _get_owned_sweep(session, sweep_id, user, force))
        with suppress(OSError):  # the engine garbage-collects any remaining checkpoints
            store = self._open_store()
            for name in checkpoint_names:
                store.remove(name)

    def _open_store(self) -> "CheckpointStore":
        from headway_workers.runtime.checkpoint_store import CheckpointStore  # PyArrow is slow to import

        return CheckpointStore(self.settings.get_checkpoint_uri(self.database.instance_id))

    def _build_status(self, session: Session, sweep: Sweep) -> Status:
        return status.build_status(session, sweep, self._mlflow_ui_url, self.settings.mlflow_store)


def _get_sweep(session: Session, sweep_id: str) -> Sweep:
    sweep = session.get(Sweep, sweep_id) if sweep_id.isascii() and sweep_id.isalnum() else None
    if sweep is None:
        raise build_sweep_not_found(sweep_id)
    return sweep


def _get_owned_sweep(session: Session, sweep_id: str, user: str | None, force: bool) -> Sweep:
    """Return the sweep. Unless `force` is set, raise `Forbidden` if `user` may not modify it."""
    sweep = _get_sweep(session, sweep_id)
    if not force:
        admission.require_owner(sweep, user)
    return sweep
