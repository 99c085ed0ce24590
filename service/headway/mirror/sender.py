"""Idempotent MLflow operations: each can be retried after a failure without creating duplicates."""

from collections.abc import Callable, Sequence
from itertools import count

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException

from headway.db.tables import Run, Sweep
from headway.mirror import records

_NOT_FOUND_CODE = "RESOURCE_DOES_NOT_EXIST"
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # otherwise the UI opens on its GenAI pages


class Sender:
    """Writes sweeps and runs to MLflow, and records the outcome in the `mlflow_*` attributes of their rows.

    `flush` makes the preceding writes durable. Call it before recording them as sent.
    """

    def __init__(
        self, client: MlflowClient, artifact_root: str | None, flush: Callable[[], None] = lambda: None
    ) -> None:
        self.client, self._artifact_root, self.flush = client, artifact_root, flush

    def get_or_create_experiment(self, name: str) -> str:
        """Return the experiment's id. A deleted experiment still reserves `name`, so its replacement gets a suffix."""
        for suffix in count(1):
            candidate = name if suffix == 1 else f"{name} ({suffix})"
            experiment = self.client.get_experiment_by_name(candidate)
            if experiment is None:
                try:
                    return self.client.create_experiment(candidate, self._artifact_root, _EXPERIMENT_TAGS)
                except MlflowException:  # another process may have created it concurrently
                    if (experiment := self.client.get_experiment_by_name(candidate)) is None:
                        raise
            if experiment.lifecycle_stage == "active":
                return experiment.experiment_id
        raise AssertionError

    def send_row(self, sweep: Sweep, row: Run | Sweep, write_row: Callable[[], None]) -> None:
        """Call `write_row`. If a user has deleted the MLflow run or its experiment, set `row.mlflow_deleted`."""
        if row.mlflow_deleted:
            return
        try:
            write_row()
        except MlflowException as error:
            if error.error_code not in (_NOT_FOUND_CODE, "INVALID_PARAMETER_VALUE") or not self._is_deleted(sweep, row):
                raise
            row.mlflow_deleted = True

    def _is_deleted(self, sweep: Sweep, row: Run | Sweep) -> bool:
        try:
            if row.mlflow_run_id:
                return self.client.get_run(row.mlflow_run_id).info.lifecycle_stage != "active"
            return self.client.get_experiment(str(sweep.mlflow_experiment_id)).lifecycle_stage != "active"
        except MlflowException as error:
            if error.error_code != _NOT_FOUND_CODE:
                raise
            return True

    def create_run(self, sweep: Sweep, row: Run | Sweep, name: str, extra_tags: Sequence[RunTag] = ()) -> bool:
        """Set `row.mlflow_run_id`, reusing the MLflow run of an interrupted send if there is one.

        Return whether a run was created. Only then are `extra_tags` stored.
        """
        if row.mlflow_run_id:
            return False
        experiment_id = str(sweep.mlflow_experiment_id)
        tags = records.build_identity_tags(sweep, row if isinstance(row, Run) else None)
        tags |= {tag.key: tag.value for tag in extra_tags}
        key_filter = f"tags.`{records.KEY_TAG}` = '{tags[records.KEY_TAG]}'"
        matches = self.client.search_runs([experiment_id], key_filter, ViewType.ALL, 1) if row.sending else []
        run = matches[0] if matches else self.client.create_run(experiment_id, tags=tags, run_name=name)
        row.mlflow_run_id = run.info.run_id
        return not matches

    def log_run(self, row: Run | Sweep, metrics: list[Metric], params: list[Param], tags: list[RunTag]) -> None:
        """Log `metrics`, `params` and `tags`, then update the MLflow run's status."""
        run_id = str(row.mlflow_run_id)
        if row.sending:  # MLflow deduplicates points, but a repeated NaN violates its unique index
            keys = {metric.key for metric in metrics}
            logged_steps = {(key, point.step) for key in keys for point in self.client.get_metric_history(run_id, key)}
            metrics = [metric for metric in metrics if (metric.key, metric.step) not in logged_steps]
        self.client.log_batch(run_id, metrics, [] if row.mlflow_state else params, tags, synchronous=True)
        status = records.get_mlflow_status(row.state)
        if status == "RUNNING":
            if row.sending or records.get_mlflow_status(row.mlflow_state or row.state) != status:
                self.client.update_run(run_id, status)
        elif row.sending or row.mlflow_state != row.state:
            self.client.set_terminated(run_id, status)
        row.mlflow_state = row.state.value

    def remove_best_tag(self, run: Run) -> None:
        """Delete the winner tag, if present, from a run that is no longer a winner."""
        try:
            self.client.delete_tag(str(run.mlflow_run_id), records.BEST_TAG)
        except MlflowException as error:
            if error.error_code != _NOT_FOUND_CODE:
                raise

    def delete_runs(self, experiment_id: str, sweep_id: str, max_count: int) -> bool:
        """Soft-delete up to `max_count` MLflow runs of a sweep, and return whether there were any."""
        sweep_filter = f"tags.`{records.SWEEP_TAG}` = '{sweep_id}'"
        runs = self.client.search_runs([experiment_id], sweep_filter, max_results=max_count)
        for run in runs:
            if run.info.status == "RUNNING":
                self.client.set_terminated(run.info.run_id, "KILLED")
            self.client.delete_run(run.info.run_id)
        return bool(runs)
