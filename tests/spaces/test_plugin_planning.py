"""Planning of optimizer plug-ins, schedule plug-ins, trials and DataLoader benchmarks."""

import re

import jsonschema
import pytest

from headway.db.documents import HYPERPARAMETERS_FORMAT
from headway_spaces.errors import SpecError
from headway_spaces.planning.backends import choose_backends, merge_backend_choices
from headway_spaces.planning.configurations import split_cell_values
from headway_spaces.planning.plan import summarize_plan
from headway_spaces.spec.fields import find_component_names
from headway_spaces.spec.json_schema import build_spec_schema
from headway_spaces.spec.registry import Registry
from headway_workers.benchmarks import BENCHMARKS
from headway_workers.benchmarks.base import Benchmark, Metric
from headway_workers.configs import UNKNOWN_LENGTH, DatasetInfo, ModelProfile
from headway_workers.optimizers import OPTIMIZERS, PLUGIN_RULE
from headway_workers.optimizers.base import MOMENTUM_FIELDS, Optimizer
from headway_workers.options import ComponentConfig, Option
from headway_workers.schedules import BUILT_IN_RATE_SCHEDULES, ScheduleDefinition
from support.planning import extend_plan, list_values, plan_document


def define_optimizer(name, *options):
    ignored_fields = MOMENTUM_FIELDS | {"weight_decay"}
    return Optimizer(
        name=name, summary="", options=options, rule=PLUGIN_RULE, family=name, ignored_fields=ignored_fields
    )


def define_benchmark(name, defaults, dataset, has_parameter_groups=False, **attributes):
    return Benchmark(
        name=name,
        summary="",
        metrics=(Metric("val_loss", "val"),),
        defaults=defaults,
        get_profile=lambda options: ModelProfile(1, 1, 1, 1, has_parameter_groups=has_parameter_groups),
        describe_dataset=lambda options, data_dir: dataset,
        **attributes,
    )


def define_trial(name, *options, **defaults):
    dataset = DatasetInfo("generated", None, 0)
    return define_benchmark(name, defaults, dataset, options=options, trial_fields=frozenset(defaults))


def define_loader_benchmark(name, sample_count, **attributes):
    dataset = DatasetInfo("original", sample_count, 0, is_structured=True, batch_size=8, **attributes)
    return define_benchmark(name, {"optimizer": "sgd", "epsilon": 0.1, "batch_size": 8, "epochs": 2}, dataset)


PLUGIN_OPTIMIZERS = [
    define_optimizer(
        "soap",
        Option("betas", float, (0.95, 0.99), "", is_list=True),
        Option("mode", str, "fast", ""),
        Option("alpha", int, 3, ""),
        Option("beta", float, 0.5, ""),
    ),
    define_optimizer("required", Option("rho", float, None, "")),
]
PLUGIN_BENCHMARKS = [
    define_trial("loop", Option("model.width", int, 64, ""), epsilon=0.1, weight_decay=0.0, epochs=3),
    define_trial("script", Option("depth", int, 2, "")),
    define_loader_benchmark("bucketed", 80, has_fixed_batches=True, has_custom_order=True),
    define_loader_benchmark("stream", None, has_custom_order=True),
    define_benchmark("grouped", {"batch_size": 8}, DatasetInfo("generated", None, 0), has_parameter_groups=True),
]
SCHEDULE_OPTIONS = (Option("min_factor", float, 0.0, ""),)
SCHEDULE = ScheduleDefinition(name="root", summary="", options=SCHEDULE_OPTIONS, compute_values=None, formula=None)
REGISTRY = Registry(
    BENCHMARKS | {benchmark.name: benchmark for benchmark in PLUGIN_BENCHMARKS},
    OPTIMIZERS | {optimizer.name: optimizer for optimizer in PLUGIN_OPTIMIZERS},
    BUILT_IN_RATE_SCHEDULES | {SCHEDULE.name: SCHEDULE},
)
BASE = {"benchmark": "quadratic", "optimizer": "soap", "epsilon": 0.1}


def plan_with_plugins(document):
    return plan_document(document, REGISTRY)


def test_component_names_include_schedules_in_optimizer_entries():
    document = {"Benchmark": "My_Task", "optimizer": ["nag", {"Name": "soap", "epsilon-schedule": [{"name": "root"}]}]}
    expected = {"benchmark": {"my-task"}, "optimizer": {"nag", "soap"}, "epsilon_schedule": {"root"}}
    assert find_component_names(document) == expected


def test_plugin_options_reach_only_their_optimizer():
    entry = {"name": "soap", "betas": [[0.9, 0.9], [0.8, 0.9]], "beta": 2}
    plan = plan_with_plugins(BASE | {"optimizer": ["adamw", entry], "mode": " Q: ", "epsilon_schedule": "root"})
    built_in_cell, *plugin_cells = plan.cells
    assert built_in_cell.hyperparameters.optimizer is None
    assert built_in_cell.values.keys().isdisjoint({"mode", "betas"})
    assert [cell.hyperparameters.optimizer for cell in plugin_cells] == [
        ComponentConfig("soap", {"betas": betas, "mode": " Q: ", "alpha": 3, "beta": 2.0}) for betas in entry["betas"]
    ]
    assert {cell.workload.rule.name for cell in plugin_cells} == {"plugin"}
    hyperparameters = plugin_cells[0].hyperparameters
    assert HYPERPARAMETERS_FORMAT.load(HYPERPARAMETERS_FORMAT.dump(hyperparameters)) == hyperparameters
    assert plan.warnings == []
    assert hyperparameters.rate.schedule == ComponentConfig("root", {"min_factor": 0.0})


@pytest.mark.parametrize(("name", "field"), [("learning_rate", "epsilon"), ("Warmup", "warmup"), ("target", "target")])
def test_option_named_like_a_spec_field_is_rejected(name, field):
    registry = Registry(optimizers={"soap": define_optimizer("soap", Option(name, float, 0.1, ""))})
    with pytest.raises(SpecError, match=f"the parameter {name} of soap collides with the spec field {field}"):
        plan_document(BASE, registry)


def test_top_level_option_takes_the_type_of_each_optimizer():
    plan = plan_with_plugins(BASE | {"optimizer": ["rmsprop", "soap"], "alpha": 0})
    assert repr(list_values(plan, "alpha", "betas")) == "[(0.0, None), (0, [0.95, 0.99])]"
    plan = plan_with_plugins(BASE | {"optimizer": ["rmsprop", {"name": "soap", "alpha": 7}], "alpha": 0.5})
    assert list_values(plan, "alpha") == [(0.5,), (7,)]


def test_plugin_options_can_be_tuned_sampled_and_extended():
    plan = plan_with_plugins(BASE | {"mode": ["a", "b"], "beta": [1, 2], "tune": ["lr", "beta"]})
    pairs = split_cell_values([cell.values for cell in plan.cells], plan.spec.tune)
    assert [(configuration["mode"], tuned["beta"]) for configuration, tuned in pairs] == list_values(
        plan, "mode", "beta"
    )
    sampled_plan = plan_with_plugins(BASE | {"alpha": {"from": 10, "to": 99}, "search": "random", "budget": 5})
    assert [cell.hyperparameters.optimizer.options["alpha"] in range(10, 100) for cell in sampled_plan.cells] == [
        True
    ] * 5
    extended_plan = extend_plan(plan_with_plugins(BASE), {"alpha": [5], "mode": "exact"}, REGISTRY)
    assert list_values(extended_plan, "mode", "alpha") == [("fast", 3), ("fast", 5), ("exact", 3), ("exact", 5)]


def test_plugin_without_epsilon_uses_the_benchmark_defaults_with_a_warning():
    plan = plan_with_plugins({"benchmark": "curves", "optimizer": "soap"})
    assert [cell.values["epsilon"] for cell in plan.cells] == BENCHMARKS["curves"].defaults["epsilon"]
    assert any(warning.startswith("soap has no epsilon") for warning in plan.warnings)
    assert not plan_with_plugins(BASE).warnings


def test_backend_reason_distinguishes_plugin_and_built_in_optimizers():
    def get_choice(*names):
        return choose_backends(plan_with_plugins(BASE | {"optimizer": list(names)}).cells)["quadratic"]

    mixed_choice = get_choice("nag", "soap")
    assert mixed_choice.name == "reference"
    assert mixed_choice.reason == "soap is an optimizer plug-in; the built-in optimizers are stacked"
    assert get_choice("soap").reason == "soap is an optimizer plug-in"
    assert merge_backend_choices(get_choice("nag"), get_choice("soap")) == mixed_choice
    assert merge_backend_choices(get_choice("soap"), get_choice("nag")) == mixed_choice


def test_trial_receives_only_its_fields_and_tunes_its_options():
    benchmark = {"name": "loop", "model.width": [8, 16]}
    exclude = [{"benchmark.model.width": 8, "lr": 0.2}]
    plan = plan_with_plugins({"benchmark": benchmark, "lr": [0.1, 0.2], "weight_decay": 0.5, "exclude": exclude})
    assert list_values(plan, "benchmark.model.width", "epsilon") == [(8, 0.1), (16, 0.1), (16, 0.2)]
    cell = plan.cells[-1]
    assert cell.hyperparameters.optimizer == ComponentConfig(
        "custom", {"epsilon": 0.2, "weight_decay": 0.5, "epochs": 3}
    )
    assert (cell.workload.is_trial, cell.workload.evaluation.points) == (True, (UNKNOWN_LENGTH,))
    pairs = split_cell_values([cell.values for cell in plan.cells], plan.spec.tune)
    assert [configuration for configuration, _ in pairs] == [{"optimizer": "custom"}] * 3
    summary = summarize_plan(plan, 2)
    assert (summary.runs, summary.updates, summary.estimated_seconds, summary.warnings) == (3, None, None, [])
    assert summary.backends["loop"].name == "trial"


def test_trial_length_is_declared_beside_its_epochs():
    plan = plan_with_plugins({"benchmark": "loop", "epochs": 5, "updates": 50, "search": "race"})
    (cell,) = plan.cells
    assert (cell.workload.updates, summarize_plan(plan, 2).updates) == (50, 50)
    assert cell.hyperparameters.optimizer.options == {"epsilon": 0.1, "weight_decay": 0.0, "epochs": 5}
    assert split_cell_values([cell.values], plan.spec.tune)[0][0] == {"optimizer": "custom"}


def test_trial_extension_adds_to_the_default_values():
    plan = extend_plan(plan_with_plugins({"benchmark": "loop"}), {"epochs": 6, "lr": 0.3}, REGISTRY)
    assert list_values(plan, "epochs", "epsilon") == [(3, 0.1), (3, 0.3), (6, 0.1), (6, 0.3)]
    with pytest.raises(SpecError, match="optimizer: loop has its own training loop"):
        extend_plan(plan, {"optimizer": "nag"}, REGISTRY)


def test_trial_without_lr_has_no_epsilon():
    (cell,) = plan_with_plugins({"benchmark": "script"}).cells
    assert cell.values == {"benchmark": "script", "benchmark.depth": 2, "optimizer": "custom", "mu_max": 0.0}


def test_fixed_batches_determine_the_epoch_length():
    assert plan_with_plugins({"benchmark": "bucketed"}).cells[0].workload.updates == 20


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (BASE | {"optimizer": "required"}, "Write optimizer: {name: required, rho: ...}"),
        (BASE | {"optimizer": "nag", "mode": "a"}, "mode: unknown field"),
        (BASE | {"optimizer": {"name": "adam", "mode": "a"}}, "optimizer.adam.mode: unknown field"),
        (BASE | {"optimizer": {"name": "soap", "momentum": 0.9}}, "soap has no mu_max"),
        (BASE | {"optimizer": ["soap", "rmsprop"], "alpha": 5}, "This top-level value also applies to rmsprop"),
        (BASE | {"optimizer": "sop"}, "Did you mean 'soap'?"),
        ({"benchmark": "loop", "optimizer": "adam"}, "optimizer: loop has its own training loop"),
        ({"benchmark": "loop", "mu_max": 0.9}, "add the parameter momentum to loop"),
        ({"benchmark": "loop", "warmup": 5}, "does not receive warmup"),
        ({"benchmark": "loop", "validation": 0.1}, "does not receive validation"),
        ({"benchmark": "loop", "search": "race"}, "updates: a race requires the length"),
        ({"benchmark": "script", "widen": True}, "script has no parameter lr"),
        ({"benchmark": "script", "depth": 3}, "Write benchmark: {name: script, depth: ...}"),
        ({"benchmark": "bucketed", "batch_size": 4}, "bucketed forms its own batches"),
        ({"benchmark": "bucketed", "validation": 0.1}, "no samples can be held out"),
        ({"benchmark": "bucketed", "optimizer": "hf"}, "without a DataLoader"),
        ({"benchmark": "grouped", "optimizer": "hf"}, "which sets Task.parameter_groups"),
        ({"benchmark": "stream"}, "give the IterableDataset a __len__"),
    ],
)
def test_invalid_spec_is_rejected_with_a_fix(document, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        plan_with_plugins(document)


def test_json_schema_accepts_plugin_names_and_the_training_options():
    schema = build_spec_schema({"optimizer": ["soap"], "epsilon_schedule": ["root"]})
    validator = jsonschema.Draft202012Validator(schema)
    document = BASE | {
        "optimizer": [{"name": "soap", "mode": "a"}, {"name": "nag", "epsilon_schedule": "root"}],
        "epsilon_schedule": {"name": "wsd", "decay": 0.1, "min_factor": 0.1},
        "warmup": 0.05,
        "accumulate": [1, 2],
        "ema": [None, 0.9],
        "target": 0.5,
        "exclude": [{"optimizer": "nag", "ema": 0.9}],
    }
    validator.validate(document)
    validator.validate(plan_with_plugins(document).spec.to_document())
    for fields in ({"optimizer": "root"}, {"benchmark": "soap"}, {"ema": 1}, {"exclude": [{}]}, {"target": "low"}):
        assert not validator.is_valid(document | fields)
