"""Each example of a user's optimizer, model or loader matches the plain loop of benchmarks/plain_loops.py."""

import ast
import gc
import multiprocessing
import os
import re
import runpy
import signal
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import pytest
import yaml

from support.in_process import InProcessService
from support.processes import ROOT, Server, find_workers, wait_until

EXAMPLE_DIRECTORY = ROOT / "examples"
plain_loops = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks/plain_loops.py"))

SMALL_GPT = {"benchmark": {"name": "char-gpt", "width": 8, "depth": 1}, "batch_size": 4, "warmup": 2}
SHORT_RUN = {"updates": 12, "eval_at": [6, 12], "seeds": [5]}
# By example: the fields that shorten its spec.
OVERRIDES = {
    "signum": SMALL_GPT | {"optimizer": ["signum", "adamw"], "epsilon": 0.02},
    "soap": SMALL_GPT | {"optimizer": {"name": "soap", "precondition_frequency": 4}, "epsilon": [0.01, 0.03]},
    "schedule_free": SMALL_GPT | {"optimizer": {"name": "schedule-free", "warmup_steps": 3}, "epsilon": 0.03},
    "lbfgs": {"benchmark": {"name": "spirals", "width": 8}, "epsilon": 1, "updates": 6, "eval_at": [3, 6]},
    "lora": {"benchmark": {"name": "lora", "sentence_count": 5}, "epsilon": [0.003, 0.01], "updates": 3}
    | {"batch_size": 2, "eval_at": [1, 3]},
    "resnet": {"benchmark": {"name": "resnet", "image_size": 40}, "epsilon": [1e-4, 3e-4], "updates": 4}
    | {"batch_size": 8, "eval_at": [1, 4]},
    "lstm": {"benchmark": {"name": "sequence-maximum", "width": 8}, "epsilon": [0.01, 0.03], "batch_size": 128},
    "lightning_module": {"benchmark": "denoiser", "epsilon": [0.003, 0.01], "batch_size": 256},
}
GPT2_FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
PRETRAINED_FILES = {
    "lora": ("distilbert/distilgpt2", GPT2_FILES),
    "resnet": ("timm/resnet18.a1_in1k", ["model.safetensors"]),
}
FAST_EXAMPLES = ("signum", "lbfgs")


def list_plugin_paths(example):
    """Return the files that the command in the docstring of `example` passes with --plugin."""
    docstring = ast.get_docstring(ast.parse((EXAMPLE_DIRECTORY / f"{example}.py").read_text()))
    return [str(ROOT / path) for path in re.findall(r"--plugin (\S+)", docstring)]


def compute_plain_curve(plugin_paths, data_dir, cell_values, seed, points):
    job = {"plugins": plugin_paths, "data_dir": str(data_dir), "updates": points[-1]}
    run, curve = plain_loops.Run(job | {"batch_size": cell_values["batch_size"]}, cell_values | {"seed": seed}), {}
    for point in points:
        run.run_updates(point - run.update)
        curve[point] = run.evaluate(None, ["val"])
    return curve


def assert_curves_match(actual_metrics_by_update, expected_curve):
    assert actual_metrics_by_update.keys() == expected_curve.keys()
    for update, expected in expected_curve.items():
        actual = {name: actual_metrics_by_update[update][name] for name in expected}
        assert actual == pytest.approx(expected, rel=2e-5), f"at update {update}"


def serve_slices_until_killed(worker, connection):
    """Train each slice that `connection` receives. Send this process SIGKILL within the first resumed slice."""
    gc.freeze()  # a collection would traverse, and so copy, all of the parent's objects
    while True:
        slice_, results = connection.recv(), []
        for _ in worker.train(slice_, results, lambda: False):
            if slice_.start_update:
                os.kill(os.getpid(), signal.SIGKILL)
        connection.send(results)


def train_until_worker_is_killed(harness, checkpoint_update):
    """Train to `checkpoint_update` in a forked process, which is killed after an update of the next slice."""
    connection, child_connection = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    process = context.Process(target=serve_slices_until_killed, args=(harness.worker, child_connection))
    process.start()
    child_connection.close()
    try:
        while not (slice_ := harness.take_assignment().slice).start_update:
            connection.send(replace(slice_, target_update=checkpoint_update))
            results = connection.recv()
            assert [result.error for result in results if result.error] == []
            harness.dispatcher.handle_results(slice_.id, results)
        connection.send(slice_)
        wait_until(lambda: process.exitcode is not None, interval=0.02)
        assert (slice_.start_update, process.exitcode) == (checkpoint_update, -signal.SIGKILL)
    finally:
        process.kill()
        process.join()
        connection.close()
    harness.dispatcher.handle_worker_death(slice_.id, "SIGKILL")


def train_remaining_slices(harness):
    """Train on the worker of this process, which has no state of earlier slices. Return the slices' start updates."""
    start_updates = set()
    while assignment := harness.take_assignment():
        assert [result.error for result in harness.train(assignment) if result.error] == []
        start_updates.add(assignment.slice.start_update)
    return start_updates


@pytest.fixture
def cached_pretrained_model(example, monkeypatch):
    """Downloads the model of `example`, so that no later call of `model()` sends a request to the hub."""
    if example in PRETRAINED_FILES:
        repository, file_names = PRETRAINED_FILES[example]
        script = "import sys, huggingface_hub as hub; [hub.hf_hub_download(sys.argv[1], name) for name in sys.argv[2:]]"
        subprocess.run([sys.executable, "-c", script, repository, *file_names], check=True, timeout=600)
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def data_dir(example, request, tmp_path):
    if example == "resnet":
        write_images = runpy.run_path(EXAMPLE_DIRECTORY / "write_images.py")["write_images"]
        write_images(request.getfixturevalue("real_data_directory"), tmp_path / "data/images", 20, 10)
    needs_text = OVERRIDES[example]["benchmark"] == SMALL_GPT["benchmark"]
    return request.getfixturevalue("real_data_directory") if needs_text else tmp_path / "data"


@pytest.mark.parametrize(
    "example", [pytest.param(name, marks=() if name in FAST_EXAMPLES else pytest.mark.slow) for name in OVERRIDES]
)
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.usefixtures("forked_probe", "cached_pretrained_model", "unload_plugins")
def test_example_matches_plain_loop_before_and_after_sigkill(example, data_dir, tmp_path):
    spec = yaml.safe_load((EXAMPLE_DIRECTORY / f"{example}.yaml").read_text()) | SHORT_RUN | OVERRIDES[example]
    spec.pop("epochs", None)
    harness = InProcessService(tmp_path / "home", data_dir, worker_count=1, plugin_dir=EXAMPLE_DIRECTORY)
    sweep_id, points = harness.submit(spec), spec["eval_at"]
    import_module("torch._dynamo")  # both processes need it and the plug-ins' libraries, so import them before the fork
    list(map(plain_loops._load_plugin, list_plugin_paths(example)))
    train_until_worker_is_killed(harness, points[0])
    assert train_remaining_slices(harness) == {points[0]}

    result = harness.service.get_result(sweep_id)
    assert (result.state, len(result.cells)) == ("succeeded", 2)
    for cell in result.cells:
        run = harness.service.get_run(sweep_id, cell.runs[0].id)
        expected_curve = compute_plain_curve(list_plugin_paths(example), data_dir, run.cell, 5, points)
        assert expected_curve[points[0]] != pytest.approx(expected_curve[points[1]], rel=1e-3)
        assert_curves_match({point.update: point.metrics for point in run.curve}, expected_curve)


@pytest.mark.parametrize("example", OVERRIDES)
def test_example_has_at_most_25_lines_of_code_beside_its_model(example):
    source = (EXAMPLE_DIRECTORY / f"{example}.py").read_text()
    lines = source.splitlines()
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef) and any(ast.unparse(base).endswith("Module") for base in node.bases):
            lines[node.lineno - 1 : node.end_lineno] = [""] * (node.end_lineno - node.lineno + 1)
    assert sum(map(bool, lines)) <= 25


@pytest.mark.slow
def test_optimizer_examples_match_plain_loop_across_a_killed_worker(tmp_path):
    examples, points = ["signum", "soap", "schedule_free", "lbfgs", "lstm"], [20, 40]
    optimizers = [{"name": name, "epsilon": 0.01, "mu_max": 0.9} for name in ("signum", "soap", "schedule-free")]
    spec = {"benchmark": {"name": "sequence-maximum", "width": 8}, "optimizer": optimizers, "seeds": [5]}
    spec |= {"batch_size": 16, "updates": points[-1], "eval_at": points}
    variables = {"HEADWAY_SLICE_SECONDS": "0.05", "HEADWAY_CPUS": "1", "HEADWAY_PLUGIN_DIR": str(EXAMPLE_DIRECTORY)}
    with Server(tmp_path, **variables) as server:
        sweep_id = server.submit(spec)
        wait_until(lambda: server.get_status(sweep_id)["updates_trained"], interval=0.05)
        for worker in find_workers(tmp_path):
            worker.kill()
        assert server.get_status(sweep_id)["updates_trained"] < len(optimizers) * points[-1]
        result = server.wait_for_result(sweep_id)
        assert server.http.get("/v1/cluster").json()["totals"]["worker_deaths"] > 0
        run_urls = [f"/v1/sweeps/{sweep_id}/runs/{cell['runs'][0]['id']}" for cell in result["cells"]]
        runs = [server.http.get(url).json() for url in run_urls]

    assert (result["state"], result["updates_trained"]) == ("succeeded", len(optimizers) * points[-1])
    plugin_paths = [str(EXAMPLE_DIRECTORY / f"{example}.py") for example in examples]
    for run in runs:
        expected_curve = compute_plain_curve(plugin_paths, tmp_path, run["cell"], 5, points)
        assert_curves_match({point["update"]: point["metrics"] for point in run["curve"]}, expected_curve)
