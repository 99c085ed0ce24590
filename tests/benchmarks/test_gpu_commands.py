"""The two GPU benchmarks run to their end on a CPU."""

import json
import os
import subprocess
import sys
from importlib import import_module

import pytest
import torch

from headway_workers.core.models.rnn import RnnModel
from support.in_process import InProcessService
from support.processes import ROOT

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="a fork of this process cannot use CUDA"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]


@pytest.fixture(autouse=True)
def benchmark_imports(monkeypatch, unload_plugins):
    """Makes the scripts importable, and undoes their changes to the environment."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")


def exit_process(*_):
    os._exit(7)


def test_gpu_command_reports_each_case_and_survives_a_crash(monkeypatch, capfd):
    gpu = import_module("gpu")
    monkeypatch.setitem(sys.modules, "jax", None)
    monkeypatch.setattr("headway_workers.tasks.classifiers.build_mnist_task", exit_process)
    assert gpu.main(["--tiny", "check-mnist-logreg", "addition", "lstm-float32", "check-quad*"]) == 1
    output = capfd.readouterr().out
    assert "check-mnist-logreg: FAILED: The process exited with status 7." in output
    for target in ("(target 1 ms: ", "(target 10x: ", "(target 3x: ", "JAX is unmeasured"):
        assert target in output
    assert output.endswith("3 of 4 cases passed.\nFailed: check-mnist-logreg\n")


def test_gpu_command_detects_an_incorrect_stacked_gradient(monkeypatch, capfd):
    compute_gradient = RnnModel.compute_gradient

    def compute_scaled_gradient(self, params, buffers, batch, scale):
        return compute_gradient(self, params, buffers, batch, 1.1 * scale)

    monkeypatch.setattr(RnnModel, "compute_gradient", compute_scaled_gradient)
    assert import_module("gpu").main(["--tiny", "check-addition"]) == 1
    assert "FAILED, tolerance" in capfd.readouterr().out


@pytest.mark.slow
def test_gpu_command_needs_no_dependency_of_the_service():
    command = [
        sys.executable,
        "-X",
        "importtime",
        ROOT / "benchmarks/gpu.py",
        "--tiny",
        "check-addition",
        "check-curves",
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    module_names = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "torch" in module_names
    assert not module_names & {"ray", "mlflow", "pydantic", "fastapi", "scipy", "torchvision", "safetensors"}


def test_gpu_command_skips_cases_at_its_timeout_and_rejects_unknown_names(capfd):
    gpu = import_module("gpu")
    assert gpu.main(["--tiny", "--timeout=1", "curves"]) == 1
    assert capfd.readouterr().out.endswith("run them by name: curves\n")
    with pytest.raises(SystemExit):
        gpu.main(["--tiny", "curve"])
    assert "No case matches 'curve'" in capfd.readouterr().err


def test_service_command_compares_with_the_fastest_stock_count(monkeypatch, capsys, tmp_path):
    """Each side runs in this process instead of under Ray, with a fixed duration."""
    gpu_service, plain, requested_gpus = import_module("gpu_service"), import_module("plain"), []

    def run_in_process(command, document, settings, home=None):
        if command[0] == "-m":
            harness = InProcessService(tmp_path / "home", settings.data_dir)
            return 10.0, harness.run_sweep(document).model_dump_json()
        requested_gpus.append(document["gpus"])
        job, durations = document | {"gpus": 0}, []
        update, _ = list(plain.iter_curve_points(job, plain.Run(job, job["runs"][0]), durations))[-1]
        assert len(durations) == 2
        return 20.0, json.dumps([{"update": update, "update_s": 5.0}] * len(job["runs"]))

    monkeypatch.setenv("HEADWAY_DATA_DIR", str(tmp_path))
    monkeypatch.setitem(gpu_service.TINY_BENCHMARKS, "curves", "quadratic")
    monkeypatch.setattr(gpu_service, "time_command", run_in_process)
    monkeypatch.setattr(gpu_service, "read_utilization", lambda gpu_id: 0.0)
    monkeypatch.setattr(gpu_service, "count_local_cores", lambda settings: 16)
    gpu_service.main(["--tiny", "curves", "--trials-per-gpu", "1", "3"])
    headway, *stock, comparison = map(json.loads, capsys.readouterr().out.splitlines())
    assert (headway["runs"], headway["updates"], requested_gpus) == (2, 4, [1, 0.3333])
    # Two runs each lack 2 updates of 5 s, which they train in sequence or concurrently.
    assert [record["extrapolated_stock_s"] for record in stock] == [40, 30]
    assert comparison == {"case": "curves", "over_stock": 3, "is_extrapolated": True}


def test_busy_percent_excludes_only_start_up_and_shutdown():
    summarize_utilization = import_module("gpu_utilization").summarize_utilization
    samples = list(enumerate([0, 3, 0, 100, 0, 90, 50, 0, 0]))
    assert summarize_utilization(samples) == {"busy_percent": 60, "busy_from_and_to_s": [3, 6]}
    assert summarize_utilization(samples[:1]) == {"busy_percent": None}
