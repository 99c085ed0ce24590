"""Stacked training of the example models matches plain training with `torch.optim`."""

import runpy

import pytest
import safetensors.torch
import torch
import yaml
from torch.utils.data import default_collate

from headway_workers.runtime.partitioning import partition_jobs
from support.exported_loop import compute_plain_curve
from support.in_process import InProcessService
from support.plain_loop import seed_global_generators
from support.processes import ROOT

pytestmark = pytest.mark.usefixtures("forked_probe")

EXAMPLE_DIRECTORY = ROOT / "examples"
SHORT_SPEC = {"updates": 12, "eval_at": [6, 12], "precision": "float64", "seeds": [5]}


def build_sgd(values, model):
    return [torch.optim.SGD(model.parameters(), values["epsilon"], values["mu_max"])]


def build_adamw(values, model):
    matrices, vectors = ([p for p in model.parameters() if (p.ndim > 1) == is_matrix] for is_matrix in (True, False))
    groups = [{"params": matrices, "weight_decay": values["weight_decay"]}, {"params": vectors, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, values["epsilon"], (values["mu_max"], 0.999))
    warmup_scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / 50, total_iters=49)
    return [optimizer, warmup_scheduler]


def convert_to_float64(data):
    pair = data if isinstance(data, tuple) else default_collate(list(data))
    return [tensor.double() if tensor.is_floating_point() else tensor for tensor in pair]


@pytest.mark.parametrize(
    ("example", "function_name", "options", "overrides", "build_optimizers"),
    [
        ("convnet", "digits", {"dropout": 0.3}, {"optimizer": "cm", "epsilon": [0.03, 0.01]}, build_sgd),
        ("transformer", "python_manual", {}, {"epsilon": 0.03, "epsilon_schedule": "constant"}, build_adamw),
    ],
)
def test_stacked_run_matches_plain_loop(
    tmp_path, monkeypatch, example, function_name, options, overrides, build_optimizers
):
    groups = []
    monkeypatch.setattr(
        "headway_workers.runtime.worker.partition_jobs",
        lambda *arguments: groups.extend(partition_jobs(*arguments)) or groups,
    )
    spec = yaml.safe_load((EXAMPLE_DIRECTORY / f"{example}.yaml").read_text()) | SHORT_SPEC | overrides
    spec = {key: value for key, value in spec.items() if key != "epochs"} | {
        "benchmark": {"name": function_name} | options
    }
    harness = InProcessService(tmp_path, tmp_path, worker_count=1, plugin_dir=EXAMPLE_DIRECTORY)
    result = harness.run_sweep(spec)
    assert (result.state, [len(group.jobs) for group in groups]) == ("succeeded", [4])
    assert not any("reference backend" in warning for warning in result.warnings)

    declaration = runpy.run_path(EXAMPLE_DIRECTORY / f"{example}.py")[function_name]
    seed_global_generators(8, 1, 0)
    task = declaration(**options)
    inputs, targets = convert_to_float64(task.val)
    for cell in result.cells[1:3]:
        run = harness.service.get_run(result.id, cell.runs[0].id)
        model, curve = compute_plain_curve(
            task,
            convert_to_float64(task.train),
            lambda model: build_optimizers(run.cell, model),  # noqa: B023
            seed=5,
            batch_size=run.cell["batch_size"],
            points=[6, 12],
            evaluate_model=lambda model, _: [
                float(measure(model(inputs), targets)) for measure in (task.loss, *task.measures.values())
            ],
        )
        metric_names = [f"val_{name}" for name in ("loss", *task.measures)]
        assert curve == {
            point.update: pytest.approx([point.metrics[name] for name in metric_names], rel=1e-7) for point in run.curve
        }
        loaded_model = task.model().double()
        loaded_model.load_state_dict(safetensors.torch.load(harness.service.export_weights(result.id, run.id)))
        torch.testing.assert_close(loaded_model.state_dict(), model.state_dict(), rtol=1e-6, atol=1e-8)


@pytest.mark.slow
def test_stacked_transformer_with_dropout_matches_single_run(tmp_path):
    harness = InProcessService(tmp_path, tmp_path, worker_count=1, plugin_dir=EXAMPLE_DIRECTORY)
    benchmark = {"name": "python-manual", "dropout": 0.2}
    stacked_result, single_result = (
        harness.run_sweep(SHORT_SPEC | {"benchmark": benchmark, "epsilon": rates}) for rates in ([0.03, 0.01], 0.01)
    )
    assert not any("reference backend" in text for text in (*stacked_result.notes, *stacked_result.warnings))
    assert single_result.updates_trained == 12
    assert single_result.cells[0].mean == pytest.approx(stacked_result.cells[1].mean, rel=1e-7)
