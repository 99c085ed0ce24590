"""Converts the field values of a cell to the workload and hyperparameters that the training core consumes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from headway_spaces import limits
from headway_spaces.errors import SpecError
from headway_spaces.planning.data_sizes import count_epoch_updates, count_held_out_samples, resolve_batch_size
from headway_spaces.planning.evaluation_points import plan_evaluation
from headway_spaces.planning.grid import CellValues, get_component_config, omit_implicit_values
from headway_spaces.planning.trials import build_trial_hyperparameters, build_trial_workload
from headway_spaces.spec.fields import get_optimizer, get_optimizer_entries
from headway_spaces.spec.model import Spec
from headway_spaces.spec.warmup import count_warmup_updates
from headway_workers import cost_model
from headway_workers.benchmarks.base import Benchmark
from headway_workers.configs import DatasetInfo, Evaluation, RunHyperparameters, Workload
from headway_workers.optimizers import RULES
from headway_workers.optimizers.base import Optimizer
from headway_workers.optimizers.user_defined import PLUGIN_RULE
from headway_workers.options import ComponentConfig
from headway_workers.schedules import CONSTANT, LearningRateSchedule, MomentumSchedule

DatasetResolver = Callable[[Benchmark, ComponentConfig], DatasetInfo]  # locates a configured benchmark's dataset


@dataclass(frozen=True)
class Cell:
    """One combination of field values, with the training configuration derived from it."""

    values: CellValues
    benchmark: Benchmark
    optimizer: Optimizer
    workload: Workload
    hyperparameters: RunHyperparameters  # the seed is 0
    before_finish: int | None  # the update that diagnostics.before_finish reports, if enabled


def build_momentum_schedule(values: CellValues) -> MomentumSchedule:
    """Return the momentum schedule as specified, before normalization."""
    if "momentum_schedule" not in values:
        return MomentumSchedule(values["mu_max"])
    return MomentumSchedule(values["mu_max"], get_component_config(values, "momentum_schedule"), values["finish"])


class CellFactory:
    """Builds the cells of one spec, caching the datasets, workloads and momentum schedules that they share."""

    def __init__(self, spec: Spec, resolve_dataset: DatasetResolver) -> None:
        self._spec, self._resolve_dataset = spec, resolve_dataset
        self._workloads: dict[str, Workload] = {}
        self._schedules: dict[str, MomentumSchedule] = {}
        self._datasets: dict[str, DatasetInfo] = {}

    def __call__(self, values: CellValues) -> Cell:
        benchmark = get_component_config(values, "benchmark")
        definition = self._spec.benchmarks[benchmark.name]
        dataset = _get_or_build(self._datasets, benchmark, lambda: self._resolve_dataset(definition, benchmark))
        if definition.trial_fields is not None:
            return self._build_trial_cell(values, benchmark, dataset)
        optimizer = self._spec.optimizers[values["optimizer"]]
        held_out_count = count_held_out_samples(self._spec.validation, benchmark.name, dataset)
        options = {option.name: values[option.name] for option in optimizer.options}
        options |= {name: values[name] for name in optimizer.settings_fields}
        rule = optimizer.build_rule_config(optimizer.build_settings(MomentumSchedule(0.0), options))
        sample_count = dataset.train_samples and dataset.train_samples - held_out_count
        batch_size = resolve_batch_size(values["batch_size"], definition, dataset)
        batch_size = optimizer.rule.resolve_batch_size(rule.options, batch_size, sample_count)
        if sample_count and batch_size > sample_count:
            raise SpecError("batch_size", f"{batch_size} exceeds the {sample_count:,} training samples.")
        accumulate, ema = values.get("accumulate", 1), values.get("ema")
        epoch_length = sample_count and sample_count // batch_size // accumulate
        convert_epochs = partial(count_epoch_updates, epoch_length=epoch_length, dataset=dataset)
        updates = values["updates"] if "updates" in values else convert_epochs("epochs", values["epochs"])

        schedule = build_momentum_schedule(values)
        momentum = _get_or_build(self._schedules, (schedule, updates), lambda: schedule.normalize(updates))
        settings = optimizer.build_settings(momentum, options)
        has_diagnostic = self._spec.diagnostics.before_finish and 0 < schedule.finish < updates
        before_finish = updates - schedule.finish if has_diagnostic else None
        precision, eval_every = values["precision"], values["eval_every"]

        def build_workload() -> Workload:
            check_workload_count(len(self._workloads) + 1)
            profile = definition.get_profile(benchmark.options)
            evaluation = Evaluation((), (), 0)  # replaced by _complete_workload
            arguments = (benchmark, dataset, profile, rule, updates, batch_size, evaluation, held_out_count, precision)
            workload = Workload(*arguments, accumulate=accumulate, ema=ema)
            return self._complete_workload(workload, eval_every, before_finish)

        key = (benchmark, rule, updates, batch_size, precision, eval_every, before_finish, accumulate, ema)
        workload = _get_or_build(self._workloads, key, build_workload)
        warmup, is_plugin = count_warmup_updates(values["warmup"], updates), optimizer.rule is PLUGIN_RULE
        hyperparameters = RunHyperparameters(
            seed=0,
            momentum=settings.momentum,
            rate=LearningRateSchedule(values.get("epsilon", 1.0), _build_rate_config(values, convert_epochs), warmup),
            init=_build_init_config(values, definition.initializers),
            init_scale=values["init_scale"],
            weight_decay=values.get("weight_decay", 0.0),
            clip_norm=values.get("clip_norm"),
            constants={} if is_plugin else settings.constants,
            optimizer=ComponentConfig(optimizer.name, options) if is_plugin else None,
        )
        return Cell(values, definition, optimizer, workload, hyperparameters, before_finish)

    def _build_trial_cell(self, values: CellValues, benchmark: ComponentConfig, dataset: DatasetInfo) -> Cell:
        definition, updates = self._spec.benchmarks[benchmark.name], values.get("updates")
        workload = _get_or_build(
            self._workloads, (benchmark, updates), lambda: build_trial_workload(definition, benchmark, dataset, updates)
        )
        check_workload_count(len(self._workloads))
        optimizer = get_optimizer(get_optimizer_entries(self._spec.axes, definition)[0])
        return Cell(values, definition, optimizer, workload, build_trial_hyperparameters(definition, values), None)

    def _complete_workload(self, workload: Workload, eval_every: int | None, before_finish: int | None) -> Workload:
        """Validate `workload`, and add the backend, the diagnostics and the evaluation points."""
        name, options = workload.benchmark.name, workload.benchmark.options
        definition = self._spec.benchmarks[name]
        workload = replace(workload, backend=self._spec.backend or "auto")
        if RULES[workload.rule.name].is_first_order:
            workload = replace(workload, gradient_lags=self._spec.diagnostics.gradient_lags)
        elif workload.accumulate > 1:
            hint = "Set it in the entries of the other optimizers."
            raise SpecError("accumulate", f"Hessian-free optimization does not support accumulate. {hint}")
        elif workload.dataset.is_structured:
            requirement = "it needs Task.loss and plain (inputs, targets) tensors, without a DataLoader"
            raise SpecError("optimizer", f"Hessian-free cannot train {name}, since {requirement}.")
        elif workload.profile.has_parameter_groups:
            raise SpecError("optimizer", f"Hessian-free cannot train {name}, which sets Task.parameter_groups.")
        elif definition.couples_samples(options):
            raise SpecError("optimizer", f"Hessian-free cannot train {name}, which uses batch norm or randomness.")
        elif reason := workload.reference_reason or workload.dataset.streaming_reason:
            raise SpecError("optimizer", f"Hessian-free cannot train {name}, since {reason}.")
        elif workload.precision == "bfloat16":
            raise SpecError("precision", "bfloat16 is too imprecise for Hessian-free optimization. Use float32.")
        if definition.is_built_in and (layer_count := len(options.get("layers", ()))) > limits.MAX_LAYERS:
            raise SpecError("benchmark.layers", f"{layer_count:,} is over the limit of {limits.MAX_LAYERS} layers.")
        if (run_bytes := cost_model.estimate_run_bytes(workload)) > limits.MAX_RUN_BYTES:
            size = f"{run_bytes / 2**30:,.0f} GiB, over the limit of {limits.MAX_RUN_BYTES >> 30} GiB"
            raise SpecError("benchmark", f"one run would require {size}. Use a smaller model or batch_size.")
        samples_per_update = cost_model.count_samples_per_update(workload)
        evaluation = plan_evaluation(self._spec, workload.updates, eval_every, samples_per_update, before_finish)
        return replace(workload, evaluation=evaluation)


def check_workload_count(count: int) -> None:
    """Raise `SpecError` if `count` exceeds the limit on workloads per spec."""
    if count > limits.MAX_WORKLOADS:
        fields = "benchmark options, length, batch size or precision"
        raise SpecError("spec", f"the runs form more than {limits.MAX_WORKLOADS:,} groups that differ in {fields}.")


def _get_or_build(cache: dict[str, Any], key: object, build_value: Callable[[], Any]) -> Any:
    """Return the cached value for `key`, building it on a miss. Keys contain dicts, so they are compared by `repr`."""
    if (key_repr := repr(key)) not in cache:
        cache[key_repr] = build_value()
    return cache[key_repr]


def _build_rate_config(values: CellValues, convert_epochs: Callable[[str, int], int]) -> ComponentConfig:
    if values["epsilon_schedule"] == CONSTANT.name:
        return CONSTANT
    schedule = get_component_config(omit_implicit_values(values), "epsilon_schedule")  # equal schedules share a key
    if schedule.name != "step":
        return schedule
    epochs, updates = schedule.options.get("at_epochs"), schedule.options.get("at_updates")
    if (epochs is None) == (updates is None):
        example = "{name: step, at_updates: [1000, 2000], factor: 0.1}"
        raise SpecError("epsilon_schedule", f"step requires either at_epochs or at_updates. Example: {example}.")
    updates = updates or [convert_epochs("epsilon_schedule.at_epochs", epoch) for epoch in epochs or []]
    other_options = {name: value for name, value in schedule.options.items() if name not in ("at_epochs", "at_updates")}
    return ComponentConfig("step", {"at_updates": sorted(updates)} | other_options)


def _build_init_config(values: CellValues, initializers: tuple[str, ...]) -> ComponentConfig:
    if (name := values["init"]) not in initializers:
        raise SpecError("init", f"{values['benchmark']} has no {name} initializer. Use {', '.join(initializers)}.")
    return get_component_config(values, "init")
