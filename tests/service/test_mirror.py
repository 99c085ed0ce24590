"""Mirroring to a real MLflow store, including interrupted sends."""

import itertools
import json
import math
import uuid
from dataclasses import replace

import pytest
from mlflow.entities import ViewType

from headway.mirror.client import get_artifact_root, open_client
from headway.mirror.mirror import Mirror
from headway.mirror.sender import Sender
from headway.settings import Settings
from support import oracles
from support.in_process import InProcessService
from support.quadratic import QUADRATIC_SPEC
from support.simulated_trials import install_simulated_trial, train_simulated_slice
from support.undefined import UNDEFINED_SPEC, compute_squared_weight, install_undefined_benchmark

GRID_FIELDS = {
    "optimizer": ["cm", "nag"],
    "mu_max": 0.9,
    "epsilon": [0.05, 0.3, 1e200],
    "seeds": 2,
    "tags": {"team": "a b"},
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return open_client(Settings(home=tmp_path_factory.mktemp("mlflow")))


@pytest.fixture
def spec():
    return QUADRATIC_SPEC | GRID_FIELDS | {"eval_every": 10, "name": uuid.uuid4().hex}


@pytest.fixture(autouse=True)
def zero_retry_interval(monkeypatch):
    monkeypatch.setattr("headway.mirror.mirror._RETRY_INTERVAL_S", 0)


def run_mirror(harness, client):
    """Send batches until none is pending or a send fails."""
    sender = Sender(client, get_artifact_root(harness.settings))
    mirror = Mirror(harness.service.database, harness.settings.mlflow_store, lambda: sender)
    while mirror.send_batches():
        pass


def assert_mirrored(harness, client, sweep_id):
    status, result = harness.service.get_status(sweep_id), harness.service.get_result(sweep_id)
    assert (status.mlflow_pending, status.mlflow_error) == (0, None)
    parent = client.get_run(status.mlflow_run_id)
    assert parent.info.status == "FINISHED"
    assert len(client.search_runs([parent.info.experiment_id], run_view_type=ViewType.ALL)) == 1 + 12
    winner_run_ids = {run_id for entry in result.best for run_id in entry.run_ids}
    for cell in result.cells:
        optimizer = cell.configuration["optimizer"]
        for run in cell.runs:
            mlflow_run = client.get_run(run.mlflow_run_id)
            params, tags, metrics = mlflow_run.data.params, mlflow_run.data.tags, mlflow_run.data.metrics
            assert params["optimizer"] == optimizer
            assert (float(params["epsilon"]), int(params["seed"])) == (cell.epsilon, run.seed)
            assert tags["mlflow.parentRunId"] == parent.info.run_id
            assert (tags["headway.state"], tags["team"]) == (run.state, "a b")
            assert ("headway.best" in tags) == (run.id in winner_run_ids)
            points = client.get_metric_history(run.mlflow_run_id, "loss")
            history = sorted((point.step, point.value) for point in points)
            if cell.epsilon > 1:
                assert (mlflow_run.info.status, len(history)) == ("FAILED", 1)
                assert math.isnan(metrics["loss"])
                continue
            losses = oracles.compute_quadratic_curve([0.1, 1], optimizer, 0.9, cell.epsilon, 40)
            assert history == [(step, pytest.approx(losses[step - 1])) for step in (10, 20, 30, 40)]
            assert (mlflow_run.info.status, metrics["mu"], metrics["epsilon"]) == ("FINISHED", 0.9, cell.epsilon)


def test_runs_are_nested_under_parent_with_spec_and_tables(harness, client, spec, tmp_path):
    sweep_id = harness.submit(spec)
    while assignment := harness.take_assignment():
        harness.train(assignment, max_chunks=2)
        run_mirror(harness, client)
    assert_mirrored(harness, client, sweep_id)
    client.download_artifacts(harness.service.get_status(sweep_id).mlflow_run_id, "", tmp_path)
    result = harness.service.get_result(sweep_id)
    assert json.loads((tmp_path / "result.json").read_text()) == result.model_dump(mode="json")
    assert "| nag |" in (tmp_path / "tables.md").read_text()
    assert harness.run_sweep((tmp_path / "spec.yaml").read_text()).updates_trained == 0
    assert [point.update for point in harness.get_curve(result.cells[0].runs[0])] == [10, 20, 30, 40]


@pytest.mark.parametrize("method_name", ["create_experiment", "create_run", "log_batch", "set_terminated"])
def test_lost_response_creates_no_duplicates(harness, client, spec, monkeypatch, method_name):
    sweep_id, method, call_indices = harness.run_sweep(spec).id, getattr(client, method_name), itertools.count()

    def drop_every_third_response(*args, **kwargs):
        response = method(*args, **kwargs)
        if next(call_indices) % 3 == 0:
            raise TimeoutError("no response from http://ada:secret@mlflow")
        return response

    monkeypatch.setattr(client, method_name, drop_every_third_response)
    run_mirror(harness, client)
    assert harness.service.get_status(sweep_id).mlflow_error == "no response from http://***@mlflow"
    for _ in range(30):
        run_mirror(harness, client)
    assert_mirrored(harness, client, sweep_id)


def test_cancel_terminates_runs_and_resume_updates_winner_tag(harness, client, spec):
    harness.run_sweep(spec | {"name": f"{spec['name']}-before", "epsilon": 0.05})
    sweep_id = harness.submit(spec)
    harness.train(harness.take_assignment(), max_chunks=2)
    run_mirror(harness, client)
    harness.service.cancel_sweep(sweep_id)
    run_mirror(harness, client)
    experiment_id = client.get_experiment_by_name(spec["name"]).experiment_id
    assert {run.info.status for run in client.search_runs([experiment_id])} == {"FINISHED", "KILLED"}
    winner_runs = client.search_runs([experiment_id], "tags.headway.best = 'true'")
    assert {run.data.params["epsilon"] for run in winner_runs} == {"0.05"}
    harness.service.resume_sweep(sweep_id)
    harness.train_all_slices()
    run_mirror(harness, client)
    assert 0.3 in [entry.epsilon for entry in harness.service.get_result(sweep_id).best]
    assert_mirrored(harness, client, sweep_id)


def test_runs_and_experiments_deleted_in_mlflow_are_not_restored(harness, client, spec):
    sweep_id = harness.submit(spec)
    harness.train(harness.take_assignment(), max_chunks=1)
    run_mirror(harness, client)
    deleted_run_id = harness.service.get_result(sweep_id).cells[0].runs[0].mlflow_run_id
    client.delete_run(deleted_run_id)
    harness.train_all_slices()
    run_mirror(harness, client)
    assert harness.service.get_status(sweep_id).mlflow_pending == 0
    assert client.get_run(deleted_run_id).info.lifecycle_stage == "deleted"

    client.delete_experiment(client.get_experiment_by_name(spec["name"]).experiment_id)
    second_sweep_id = harness.run_sweep(spec).id
    run_mirror(harness, client)
    assert_mirrored(harness, client, second_sweep_id)


def test_long_curve_and_selected_value_are_logged(harness, client, spec):
    """With 3 metrics at each of 350 points, the curve exceeds MLflow's limit of 1,000 metrics per batch."""
    single_run_spec = spec | {"optimizer": "cm", "epsilon": 0.05, "seeds": 1, "updates": 350, "eval_every": 1}
    sweep_id = harness.run_sweep(single_run_spec | {"select": {"mean_of_last": 300}}).id
    run_mirror(harness, client)
    (run,) = harness.service.get_result(sweep_id).cells[0].runs
    assert len(client.get_metric_history(run.mlflow_run_id, "loss")) == 350
    assert client.get_run(run.mlflow_run_id).data.metrics["selected_loss"] == run.metrics["loss"]


def test_sweep_is_mirrored_only_to_its_submission_store(harness, client, spec):
    other_harness = InProcessService(
        harness.settings.home,
        harness.settings.data_dir,
        database_url=harness.settings.effective_database_url,
        mlflow_tracking_uri="http://ada:secret@127.0.0.1:9",
    )
    sweep_id = other_harness.run_sweep(spec).id
    run_mirror(harness, client)
    assert client.get_experiment_by_name(spec["name"]) is None
    assert "'http://***@127.0.0.1:9', not to 'embedded'" in harness.service.get_status(sweep_id).mlflow_error


def test_sweep_deletion_terminates_and_soft_deletes_mlflow_runs(harness, client, spec):
    other_sweep_id, sweep_id = harness.run_sweep(spec | {"seeds": [7]}).id, harness.submit(spec)
    harness.train(harness.take_assignment(), max_chunks=1)
    run_mirror(harness, client)
    harness.service.cancel_sweep(sweep_id)
    harness.service.delete_sweep(sweep_id)
    run_mirror(harness, client)
    experiment_id = client.get_experiment_by_name(spec["name"]).experiment_id
    assert {run.data.tags["headway.sweep"] for run in client.search_runs([experiment_id])} == {other_sweep_id}
    deleted_runs = client.search_runs([experiment_id], run_view_type=ViewType.DELETED_ONLY)
    assert [run.info.status for run in deleted_runs] == ["KILLED"] * 13


def test_concurrently_created_experiment_is_reused(client, spec, monkeypatch):
    experiment_id, stale_responses = client.create_experiment(spec["name"]), [None]
    get_experiment = client.get_experiment_by_name

    def get_experiment_stale_once(name):
        return stale_responses.pop() if stale_responses else get_experiment(name)

    monkeypatch.setattr(client, "get_experiment_by_name", get_experiment_stale_once)
    assert Sender(client, None).get_or_create_experiment(spec["name"]) == experiment_id


def test_file_store_error_is_reported_without_failing_sweep(tmp_path, spec):
    harness = InProcessService(tmp_path, tmp_path, mlflow_tracking_uri=(tmp_path / "mlruns").as_uri())
    sweep_id = harness.run_sweep(spec).id
    database, settings = harness.service.database, harness.settings
    Mirror(database, settings.mlflow_store, lambda: Sender(open_client(settings), None)).send_batches()
    status = harness.service.get_status(sweep_id)
    assert (status.state, "filesystem" in status.mlflow_error) == ("succeeded", True)


def test_extended_race_is_mirrored(harness, client, spec):
    sweep_id = harness.run_sweep(spec | {"epsilon": [0.001, 0.01], "mu_max": 0, "eval_every": 2, "search": "race"}).id
    run_mirror(harness, client)
    harness.service.extend_sweep(sweep_id, b"epsilon: [0.3]")
    harness.train_all_slices()
    run_mirror(harness, client)
    result, statuses = harness.service.get_result(sweep_id), {"finished": "FINISHED", "stopped": "KILLED"}
    assert [cell.state for cell in result.cells[:3]] == ["stopped", "finished", "finished"]
    for cell in result.cells:
        for run in cell.runs:
            mlflow_run = client.get_run(run.mlflow_run_id)
            assert mlflow_run.info.status == statuses[run.state]
            assert ("headway.best" in mlflow_run.data.tags) == (cell.epsilon == 0.3)
            steps = sorted(point.step for point in client.get_metric_history(run.mlflow_run_id, "loss"))
            assert steps == list(range(2, run.updates + 1, 2))


def test_only_final_undefined_values_are_logged_and_parent_has_warning(harness, client, monkeypatch):
    install_undefined_benchmark(monkeypatch)
    sweep_id = harness.run_sweep(UNDEFINED_SPEC | {"name": uuid.uuid4().hex, "select": {"mean_of_last": 2}}).id
    run_mirror(harness, client)
    status, cells = harness.service.get_status(sweep_id), harness.service.get_result(sweep_id).cells
    assert (status.mlflow_pending, status.mlflow_error) == (0, None)
    run_id = cells[2].runs[0].mlflow_run_id
    history = {point.step: point.value for point in client.get_metric_history(run_id, "gated")}
    expected = {update: compute_squared_weight(0.3, update) for update in range(1, 7)} | {10: math.nan}
    assert history == pytest.approx(expected, nan_ok=True)
    assert math.isnan(client.get_run(run_id).data.metrics["selected_gated"])
    tags = client.get_run(status.mlflow_run_id).data.tags
    assert all("gated is undefined" in tags[name] for name in ("headway.warnings", "mlflow.note.content"))


@pytest.mark.slow
def test_sgd_run_has_seconds_averages_and_target_but_no_momentum(harness, client):
    fields = {"optimizer": "sgd", "epsilon": [0.001, 0.5], "ema": 0.5, "target": 0.01, "eval_every": 10}
    sweep_id = harness.run_sweep(QUADRATIC_SPEC | fields).id
    run_mirror(harness, client)
    runs = [client.get_run(cell.runs[0].mlflow_run_id) for cell in harness.service.get_result(sweep_id).cells]
    assert runs[1].info.run_name == "sgd, ε 0.5, seed 0"
    assert "mu_max" not in runs[1].data.params
    assert runs[1].data.metrics.keys() == {"loss", "ema_loss", "epsilon", "seconds", "updates_to_target"}
    assert math.isnan(runs[0].data.metrics["updates_to_target"])
    assert runs[1].data.metrics["updates_to_target"] == 20  # the loss is about 0.05 * 0.95^(2 t)


@pytest.mark.slow
def test_trial_that_ends_without_new_point_logs_its_selected_value(harness, client, monkeypatch):
    install_simulated_trial(monkeypatch)
    sweep_id = harness.submit({"benchmark": "loop", "select": "best", "updates": 100})
    curve = {1: {"loss": 1.0}, 2: {"loss": 2.0}}
    assignment = harness.take_assignment()
    paused_assignment = replace(assignment, slice=replace(assignment.slice, target_update=2))
    train_simulated_slice(harness, paused_assignment, lambda **_: curve)
    run_mirror(harness, client)
    train_simulated_slice(harness, harness.take_assignment(), lambda **_: curve)
    run_mirror(harness, client)
    run = client.get_run(harness.service.get_result(sweep_id).cells[0].runs[0].mlflow_run_id)
    assert (run.info.status, run.data.metrics) == ("FINISHED", {"loss": 2, "selected_loss": 1, "seconds": 0.2})
    assert len(client.get_metric_history(run.info.run_id, "loss")) == 2
