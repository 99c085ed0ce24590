"""Planning for a trial: a benchmark whose training loop is a `@trial` function or a script."""

from collections.abc import Sequence

from headway_spaces.errors import SpecError
from headway_spaces.planning.grid import CellValues
from headway_spaces.spec.fields import COMMON_FIELDS, TRIAL_PARAMETERS
from headway_spaces.spec.model import Spec
from headway_workers.benchmarks.base import Benchmark
from headway_workers.configs import UNKNOWN_LENGTH, DatasetInfo, Evaluation, RunHyperparameters, Workload
from headway_workers.optimizers.user_defined import TRIAL_RULE
from headway_workers.options import ComponentConfig
from headway_workers.schedules import LearningRateSchedule, MomentumSchedule

_TRAINING_SETTINGS = ("validation", "eval_at", "eval_cases", "diagnostics")  # implemented by Headway's own loop


def check_trial_fields(spec: Spec) -> None:
    """Raise `SpecError` if `spec` sets a field that one of its trials does not receive."""
    default_spec = Spec({})
    settings = [name for name in _TRAINING_SETTINGS if getattr(spec, name) != getattr(default_spec, name)]
    for benchmark in spec.benchmarks.values():
        if benchmark.trial_fields is None:
            continue
        for name in (*spec.axes, *settings):
            if name not in {"benchmark", "updates", *benchmark.trial_fields}:
                raise SpecError(name, _describe_unused_field(benchmark, name))
        if spec.search == "race" and "updates" not in spec.axes.keys() | benchmark.defaults.keys():
            hint = "Set updates to the last update that it reports."
            raise SpecError("updates", f"a race requires the length of {benchmark.name}'s training loop. {hint}")


def _describe_unused_field(benchmark: Benchmark, name: str) -> str:
    if any(option.name == name for option in benchmark.options):
        return f"this is an option of {benchmark.name}. Write benchmark: {{name: {benchmark.name}, {name}: ...}}."
    cause = f"{benchmark.name} has its own training loop, which does not receive {name}."
    if name in TRIAL_PARAMETERS:
        return f"{cause} Remove the field, or add the parameter {TRIAL_PARAMETERS[name]} to {benchmark.name}."
    return f"{cause} Remove the field."


def list_trial_keys(benchmark: Benchmark) -> Sequence[str]:
    """Return the spec fields that the loop of `benchmark` receives, in a fixed order."""
    return [name for name in COMMON_FIELDS if name in (benchmark.trial_fields or ())]


def build_trial_workload(
    benchmark: Benchmark, config: ComponentConfig, dataset: DatasetInfo, updates: int | None
) -> Workload:
    """Return the workload of a trial. Only the last point is planned, since the loop decides when to report."""
    updates = updates or UNKNOWN_LENGTH
    profile, evaluation = benchmark.get_profile(config.options), Evaluation((updates,), (updates,), 0)
    return Workload(config, dataset, profile, ComponentConfig(TRIAL_RULE.name), updates, 1, evaluation)


def build_trial_hyperparameters(benchmark: Benchmark, values: CellValues) -> RunHyperparameters:
    """Return the hyperparameters of a trial's cell. The loop reads only `seed` and `optimizer.options`."""
    return RunHyperparameters(
        seed=0,
        momentum=MomentumSchedule(values["mu_max"]),
        rate=LearningRateSchedule(values.get("epsilon", 1.0)),
        init=ComponentConfig(COMMON_FIELDS["init"].default),
        optimizer=ComponentConfig(values["optimizer"], {key: values[key] for key in list_trial_keys(benchmark)}),
    )
