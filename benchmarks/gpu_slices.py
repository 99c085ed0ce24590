"""Builds the slice of a case as the planner and the engine would, without pydantic or a database."""

from dataclasses import replace

import gpu_models
from gpu_data import MISSING_DIRECTORY, patch_dataset_readers
from headway_workers.benchmarks import BENCHMARKS
from headway_workers.configs import DatasetInfo, Evaluation, RunHyperparameters, Workload
from headway_workers.optimizers import OPTIMIZERS
from headway_workers.optimizers.user_defined import PLUGIN_RULE
from headway_workers.options import ComponentConfig
from headway_workers.plugins.loader import build_task
from headway_workers.plugins.metrics import build_metrics
from headway_workers.plugins.profiling import profile_task
from headway_workers.plugins.snapshot import PluginAddress, Snapshot, pack_files
from headway_workers.runtime.messages import Job, Slice
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule

_MOMENTUM, _INITIALIZER = MomentumSchedule(0.9), ComponentConfig("torch")
_SLICE_DURATION_S = 3600.0  # the caller ends each slice


def build_slice(case, evaluated_update):
    """Return a slice of all the runs of `case`, from update 0 to `evaluated_update`, where they are evaluated."""
    build_parts = _build_plugin_parts if case.is_plugin else _build_built_in_parts
    benchmark_fields, runs, snapshots = build_parts(case)
    workload = Workload(
        **benchmark_fields,
        updates=case.update_count,
        batch_size=case.batch_size,
        evaluation=Evaluation((evaluated_update, case.update_count), (case.update_count,), 2 * case.batch_size),
        precision=case.precision,
        allow_tf32=case.precision not in ("float32", "float64"),
        **case.workload_fields,
    )
    jobs = tuple(
        Job(row, replace(run, seed=row * case.seed_count // case.run_count, **case.run_fields))
        for row, run in enumerate(runs)
    )
    return Slice("benchmark", workload, jobs, 0, evaluated_update, _SLICE_DURATION_S, **snapshots)


def _list_learning_rates(case):
    return [1.0 if case.optimizer == "hf" else 1e-4 / (1 + row / case.run_count) for row in range(case.run_count)]


def _build_built_in_parts(case):
    """Return the workload's fields, the runs and the slice's snapshots. For `nag`, the odd rows use CM."""
    patch_dataset_readers(case.sample_count)
    benchmark, optimizer = BENCHMARKS[case.benchmark], OPTIMIZERS[case.optimizer]
    learning_rates = _list_learning_rates(case)
    values = {**optimizer.build_config().options} | dict.fromkeys(optimizer.settings_fields, learning_rates[0])
    settings = optimizer.build_settings(_MOMENTUM, values)
    config = ComponentConfig(case.benchmark, {**benchmark.build_config().options, **case.options})
    dataset = benchmark.describe_dataset(config.options, MISSING_DIRECTORY)
    if dataset.test_samples:
        dataset = DatasetInfo("generated", dataset.train_samples and case.sample_count, case.sample_count)
    runs = [
        RunHyperparameters(0, _MOMENTUM, LearningRateSchedule(epsilon), _INITIALIZER, constants=settings.constants)
        for epsilon in learning_rates
    ]
    if case.optimizer == "nag":
        runs[1::2] = [replace(run, constants={}) for run in runs[1::2]]
    fields = {"benchmark": config, "dataset": dataset, "profile": benchmark.get_profile(config.options)}
    return fields | {"rule": optimizer.build_rule_config(settings)}, runs, {}


def _build_plugin_parts(case):
    def create_snapshot(name):
        return Snapshot(PluginAddress(name.replace("-", "_"), module=gpu_models.__name__), pack_files({}))

    declaration = getattr(gpu_models, case.benchmark)
    options = {option.name: option.default for option in declaration.get_options()} | case.options
    task = build_task(declaration, options, MISSING_DIRECTORY)
    profile = profile_task(task, build_metrics(task, declaration.goals), declaration.stream)
    rates = [LearningRateSchedule(epsilon, ComponentConfig("cosine")) for epsilon in _list_learning_rates(case)]
    optimizer = ComponentConfig(case.optimizer)
    runs = [RunHyperparameters(0, MomentumSchedule(0.0), rate, _INITIALIZER, optimizer=optimizer) for rate in rates]
    fields = {"benchmark": ComponentConfig(case.benchmark, options), "rule": ComponentConfig(PLUGIN_RULE.name)}
    snapshots = {"snapshot": create_snapshot(case.benchmark)}
    snapshots["component_snapshots"] = {case.optimizer: create_snapshot(case.optimizer)}
    return fields | {"dataset": profile.dataset, "profile": profile.model}, runs, snapshots
