"""Runs a sweep of a plug-in through the service, and compares every run with the plain loop."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch

from support.in_process import InProcessService
from support.plain_loop import RunConfig, RunOutput, load_task, train_plain_loop

OPTIMIZER_FIELDS = {
    "cm": {"epsilon": (0.01, 0.03), "mu_max": 0.8, "weight_decay": 0.01},
    "nag": {"epsilon": (0.01, 0.03), "mu_max": 0.8, "weight_decay": 0.01},
    "adam": {"epsilon": (0.003, 0.01), "mu_max": 0.9, "weight_decay": 0.0},
    "adamw": {"epsilon": (0.003, 0.01), "mu_max": 0.9, "weight_decay": 0.2},
    "rmsprop": {"epsilon": (0.001, 0.002), "mu_max": 0.5, "weight_decay": 0.01},
    "adagrad": {"epsilon": (0.01, 0.03), "mu_max": 0.0, "weight_decay": 0.01},
}
EPS_FIELD_NAMES = {"adam": "adam_eps", "adamw": "adam_eps", "rmsprop": "rmsprop_eps", "adagrad": "adagrad_eps"}
# With the default eps, an adaptive optimizer scales the rounding error of a zero gradient up to a full step.
DENOMINATOR_EPS = 1e-3
CHUNKS_PER_SLICE = 3


@dataclass(frozen=True)
class IdiomSweep:
    """The benchmark `name` in the file `path`, with the settings of its sweep. `tolerance` is relative."""

    path: Path
    name: str
    optimizers: tuple[str, ...] = tuple(OPTIMIZER_FIELDS)
    seeds: tuple[int, ...] = (0, 1)
    updates: int = 40
    batch_size: int = 16
    learning_rate_scale: float = 1.0
    has_weight_decay: bool = True
    clip_norm: float | None = None
    tolerance: float = 1e-3
    spec_fields: dict = field(default_factory=lambda: {"eval_every": 8})


def build_optimizer_entry(sweep, name):
    """Only the first optimizer has several learning rates, which suffices to detect mixing between a stack's rows."""
    fields = OPTIMIZER_FIELDS[name]
    rates = fields["epsilon"] if name == sweep.optimizers[0] else fields["epsilon"][-1:]
    entry = {
        "name": name,
        "epsilon": [round(rate * sweep.learning_rate_scale, 9) for rate in rates],
        "weight_decay": fields["weight_decay"] if sweep.has_weight_decay else 0.0,
    }
    if name != "adagrad":
        entry["mu_max"] = fields["mu_max"]
    if name in EPS_FIELD_NAMES:
        return entry | {EPS_FIELD_NAMES[name]: DENOMINATOR_EPS}
    return entry | {"momentum_schedule": "constant"}


def build_spec(sweep):
    return {
        "benchmark": sweep.name,
        "optimizer": [build_optimizer_entry(sweep, name) for name in sweep.optimizers],
        "seeds": list(sweep.seeds),
        "updates": sweep.updates,
        "batch_size": sweep.batch_size,
        "clip_norm": sweep.clip_norm,
    } | sweep.spec_fields


def list_run_configs(sweep):
    return [
        RunConfig(
            optimizer=entry["name"],
            epsilon=epsilon,
            mu_max=entry.get("mu_max", 0.0),
            weight_decay=entry["weight_decay"],
            seed=seed,
            updates=sweep.updates,
            batch_size=sweep.batch_size,
            clip_norm=sweep.clip_norm,
            denominator_eps=DENOMINATOR_EPS,
        )
        for entry in build_spec(sweep)["optimizer"]
        for epsilon in entry["epsilon"]
        for seed in sweep.seeds
    ]


def compute_expected_output(sweep, config, **options):
    return train_plain_loop(load_task(sweep.path, sweep.name, options), config)


def run_sweep(sweep, home):
    """Submit `sweep` and train it in several slices. Return (harness, result)."""
    harness = InProcessService(home, home / "data", worker_count=1, plugin_dir=sweep.path.parent)
    return harness, harness.run_sweep(build_spec(sweep), max_chunks=CHUNKS_PER_SLICE)


def find_metric_differences(actual, expected, tolerance):
    def is_close(actual_value, expected_value):
        if actual_value is None or expected_value is None:
            return actual_value is expected_value
        return math.isclose(actual_value, expected_value, rel_tol=tolerance, abs_tol=tolerance * 1e-3)

    return [
        f"{name} is {actual.get(name)}, expected {value}"
        for name, value in expected.items()
        if not is_close(actual.get(name), value)
    ]


def find_weight_differences(actual, expected, tolerance):
    """Compare two state dicts. The error of a tensor is relative to its largest magnitude, or to 0.1 if larger."""
    if actual.keys() != expected.keys():
        return [f"missing keys {sorted(expected.keys() - actual)}, unexpected keys {sorted(actual.keys() - expected)}"]
    differences = []
    for name, tensor in expected.items():
        if (actual[name].dtype, actual[name].shape) != (tensor.dtype, tensor.shape):
            differences.append(
                f"{name} is {actual[name].dtype} {list(actual[name].shape)}, "
                f"expected {tensor.dtype} {list(tensor.shape)}"
            )
        elif not torch.equal(actual[name], tensor):
            if not (tensor.is_floating_point() or tensor.is_complex()):
                differences.append(f"{name} is {actual[name].tolist()}, expected {tensor.tolist()}")
                continue
            error = float((actual[name] - tensor).abs().max() / tensor.abs().max().clamp(min=0.1))
            if not error <= tolerance:
                differences.append(f"{name} has a relative error of {error:.2g}")
    return differences


def find_output_differences(actual, expected, tolerance):
    return [
        *find_metric_differences(actual.metrics, expected.metrics, tolerance),
        *find_weight_differences(actual.weights, expected.weights, tolerance),
    ]


def assert_matches_plain_loop(sweep, harness, result):
    """Assert that every run of `result` finished with the validation metrics and weights of the plain loop."""
    runs = {
        (cell.configuration["optimizer"], cell.epsilon, run.seed): run for cell in result.cells for run in cell.runs
    }
    configs = {(config.optimizer, config.epsilon, config.seed): config for config in list_run_configs(sweep)}
    assert runs.keys() == configs.keys()
    failures = []
    for key, config in configs.items():
        run = runs[key]
        if run.state == "finished":
            actual = RunOutput(run.metrics, safetensors.torch.load(harness.service.export_weights(result.id, run.id)))
            differences = find_output_differences(actual, compute_expected_output(sweep, config), sweep.tolerance)
        else:
            differences = [f"the state is {run.state}, with the error {run.error!r}"]
        if differences:
            failures.append(
                f"{config.optimizer} epsilon={config.epsilon} seed={config.seed}: {'; '.join(differences[:3])}"
            )
    assert not failures, "\n".join([f"{len(failures)} of {len(runs)} runs differ from the plain loop:", *failures])
