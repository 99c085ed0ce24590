"""Plug-in discovery, snapshots, reuse, extension and error reporting through the service."""

import json
import subprocess

import pytest
from fastapi.testclient import TestClient

from headway.api.app import create_app
from headway.errors import Conflict
from headway.plugins.resolution import resolve_plugins
from headway_spaces.errors import SpecError
from support.in_process import InProcessService, encode_spec

pytestmark = pytest.mark.usefixtures("forked_probe")

# theta starts at 1 and the loss is scale * slope * theta^2 / 2, so SGD has a closed form.
PLUGIN_SOURCE = """
    import json, pathlib, torch
    from headway import Task, benchmark
    from parts import quadratic

    @benchmark(defaults={"optimizer": "sgd", "lr": 0.1, "updates": 5}, ARGUMENTS)
    def my_quadratic(scale: float = 1) -> Task:
        'A quadratic.'
        slope = json.loads((pathlib.Path(__file__).parent / "data" / "slope.json").read_text())
        return Task(quadratic.Quadratic, lambda out, x: scale * (x * out).mean(), torch.full((4, 1), slope))
"""
MODEL_SOURCE = """
    import torch

    class Quadratic(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.theta = torch.nn.Parameter(torch.tensor(1.0))

        def forward(self, x):
            return self.theta.expand(x.shape) ** 2 / 2
"""
SPEC = {"benchmark": "my-quadratic"}


def compute_expected_loss(curvature, epsilon=0.1):
    return pytest.approx(curvature * (1 - epsilon * curvature) ** 10 / 2, rel=1e-5)


@pytest.fixture
def plugin_writer(file_writer):
    def write_plugin(arguments="", model_source=MODEL_SOURCE, slope=2.0):
        file_writer("data/slope.json", json.dumps(slope))
        file_writer("parts/quadratic.py", model_source)
        return file_writer("user_plugin.py", PLUGIN_SOURCE.replace("ARGUMENTS", arguments))

    return write_plugin


def test_sweep_trains_snapshot_after_source_files_change(database_url, tmp_path, plugin_writer):
    harness = InProcessService(tmp_path, tmp_path, plugin_dir=tmp_path / "plugins", database_url=database_url)
    plugin_file = plugin_writer()
    sweep_id = harness.submit(
        {"benchmark": {"name": "My_Quadratic", "scale": [1, 3]}, "tune": ["epsilon", "benchmark.scale"]}
    )
    plugin_file.unlink()
    (plugin_file.parent / "parts/quadratic.py").write_text("raise SystemExit")
    harness.restart()
    harness.train_all_slices()
    result = harness.service.get_result(sweep_id)
    assert [cell.mean for cell in result.cells] == [compute_expected_loss(2), compute_expected_loss(6)]
    assert [entry.model_extra for entry in result.best] == [{"benchmark.scale": 3}]
    with pytest.raises(Conflict, match=r"user_plugin\.py was removed"):
        harness.service.extend_sweep(sweep_id, b"seeds: 2")
    harness.service.delete_sweep(sweep_id)


def test_snapshot_includes_modules_from_other_directories(harness, plugin_writer, file_writer, tmp_path):
    plugin_file = plugin_writer()
    (plugin_file.parent / "parts").rename(tmp_path / "parts")
    file_writer("user_plugin.py", f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{plugin_file.read_text()}")
    sweep_id = harness.submit(SPEC)
    (tmp_path / "parts/quadratic.py").write_text("raise RuntimeError")
    harness.train_all_slices()
    assert harness.service.get_result(sweep_id).cells[0].mean == compute_expected_loss(2)


def test_runs_are_reused_only_if_declared_and_unchanged(harness, plugin_writer, unload_plugins):
    def run_sweep(**changes):
        plugin_writer(**changes)
        unload_plugins()
        result = harness.run_sweep(SPEC)
        return result.updates_trained, result.cells[0].mean

    assert [run_sweep(arguments="sources=[]") for _ in range(2)] == [(5, compute_expected_loss(2))] * 2
    arguments = "sources=[], data_version=1"
    assert [run_sweep(arguments=arguments) for _ in range(2)] == [
        (5, compute_expected_loss(2)),
        (0, compute_expected_loss(2)),
    ]
    changed_source = MODEL_SOURCE.replace("/ 2", "/ 4")  # the model's module is not listed in `sources`
    assert run_sweep(arguments=arguments, model_source=changed_source) == (5, compute_expected_loss(1))
    assert run_sweep(arguments=arguments, slope=3.0) == (5, compute_expected_loss(3))  # data_version is unchanged


def test_extension_profiles_new_options_and_rejects_changed_code(harness, plugin_writer):
    plugin_writer()
    sweep_id = harness.run_sweep(SPEC).id
    harness.service.extend_sweep(sweep_id, encode_spec({"benchmark": {"name": "my-quadratic", "scale": 2}}))
    harness.train_all_slices()
    result = harness.service.get_result(sweep_id)
    assert [cell.mean for cell in result.cells] == [compute_expected_loss(2), compute_expected_loss(4)]
    assert result.updates_trained == 10
    plugin_writer(model_source=MODEL_SOURCE.replace("/ 2", "/ 4"))
    with pytest.raises(Conflict, match=r"quadratic\.py has changed"):
        harness.service.extend_sweep(sweep_id, b"epsilon: 0.2")


def test_tpe_samples_plugin_option(harness, plugin_writer):
    plugin_writer()
    cells = harness.run_sweep(
        {"benchmark": {"name": "my-quadratic", "scale": {"from": 1, "to": 3}}, "search": "tpe", "budget": 6}
    ).cells
    assert [cell.mean for cell in cells] == [
        compute_expected_loss(2 * cell.model_extra["benchmark.scale"]) for cell in cells
    ]
    assert len(cells) == 6


def test_changed_data_fails_sweep_until_restored(harness, plugin_writer):
    plugin_writer()
    sweep_id = harness.submit(SPEC)
    plugin_writer(slope=5.0)
    harness.train_all_slices()
    assert "returns different data than at submission" in harness.service.get_status(sweep_id).error
    plugin_writer()
    harness.service.resume_sweep(sweep_id)
    harness.train_all_slices()
    assert harness.service.get_result(sweep_id).cells[0].mean == compute_expected_loss(2)


def test_traceback_is_reported_at_submission_and_in_training(harness, plugin_writer):
    directory = plugin_writer(model_source=MODEL_SOURCE.replace("return self", "return {}['key'] or self")).parent
    response = TestClient(create_app(harness.service), base_url="http://localhost").post("/v1/sweeps", json=SPEC)
    assert (response.status_code, harness.service.list_sweeps().total) == (422, 0)
    assert "KeyError: 'key'" in response.json()["detail"]
    assert f'File "{directory}/parts/quadratic.py", line 10, in forward' in response.json()["detail"]

    plugin_writer(
        model_source=MODEL_SOURCE.replace("return self", "return open('missing') if self.theta < 0.5 else self")
    )
    result = harness.run_sweep(SPEC | {"epsilon": [0.1, 0.01]})
    assert any("reference backend, since the model reads a tensor's values" in note for note in result.notes)
    assert (result.state, result.cells[1].mean) == ("failed", compute_expected_loss(2, 0.01))
    assert f'File "{directory}/parts/quadratic.py", line 10, in forward\n    return open(' in result.cells[0].error


def test_plugin_that_exits_or_hangs_is_rejected(tmp_path, plugin_writer, monkeypatch):
    monkeypatch.setattr("headway.plugins.probe_client.subprocess", subprocess)  # the forked probe captures no output
    plugin_writer(model_source="import os; print('exiting', flush=True); os._exit(7)")
    with pytest.raises(SpecError, match=r"status 7.\s+exiting"):
        InProcessService(tmp_path, tmp_path, plugin_dir=tmp_path / "plugins").submit(SPEC)
    plugin_writer(model_source="import time; time.sleep(600)")
    with pytest.raises(SpecError, match="HEADWAY_PLUGIN_SECONDS"):
        InProcessService(tmp_path, tmp_path, plugin_dir=tmp_path / "plugins", plugin_seconds=1).submit(SPEC)


def test_entry_point_package_is_in_snapshot(tmp_path, file_writer, monkeypatch):
    monkeypatch.setattr("headway.plugins.probe_client.subprocess", subprocess)  # the forked probe ignores PYTHONPATH
    file_writer("lab_models/__init__.py", "")
    file_writer("lab_models/data/slope.json", "2.0")
    file_writer("lab_models/quadratic.py", MODEL_SOURCE)
    module = file_writer("lab_models/tasks.py", PLUGIN_SOURCE.replace("ARGUMENTS", "").replace("from parts", "from ."))
    file_writer("lab_models-1.0.dist-info/METADATA", "Name: lab-models\nVersion: 1.0\n")
    file_writer(
        "lab_models-1.0.dist-info/entry_points.txt",
        "[headway.benchmarks]\nlab-quadratic = lab_models.tasks:my_quadratic\n",
    )
    monkeypatch.syspath_prepend(tmp_path / "plugins")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "plugins"), prepend=":")
    harness = InProcessService(tmp_path, tmp_path)
    sweep_id = harness.submit({"benchmark": "lab-quadratic"})
    module.unlink()
    harness.train_all_slices()
    assert harness.service.get_result(sweep_id).cells[0].mean == compute_expected_loss(2)


def test_discovery_reports_errors_without_executing_files(harness, plugin_writer, file_writer):
    plugin_file = plugin_writer()
    file_writer("train.py", f"open({str(plugin_file.with_name('ran'))!r}, 'w')")
    file_writer("syntax_error.py", "def f(:")
    benchmarks = TestClient(create_app(harness.service), base_url="http://localhost").get("/v1/benchmarks").json()
    assert benchmarks[-1] == {"name": "my-quadratic", "summary": "A quadratic.", "plugin": str(plugin_file)}
    with pytest.raises(SpecError, match=r"Did you mean 'my-quadratic'.*syntax_error.py, line 1"):
        harness.submit({"benchmark": "my-quadratc"})
    with pytest.raises(SpecError, match="is not known"):
        harness.submit({"benchmark": str(plugin_file)})
    duplicate_file = file_writer("copy.py", plugin_file.read_text())
    with pytest.raises(SpecError, match=r"both .*copy\.py and .*user_plugin\.py"):
        harness.submit(SPEC)
    assert [
        plugin.location
        for plugin in resolve_plugins({"benchmark": {"my-quadratic"}}, harness.settings, [duplicate_file])
    ] == [str(duplicate_file)]
    assert harness.run_sweep({"benchmark": "quadratic", "updates": 2}).state == "succeeded"
    assert not plugin_file.with_name("ran").exists()
