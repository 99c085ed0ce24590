"""Planning: defaults, warnings, presets and cost estimates."""

import re

import pytest

from headway_spaces.planning.plan import summarize_plan
from headway_spaces.presets import load_presets
from headway_workers import cost_model
from headway_workers.benchmarks import BENCHMARKS
from support.in_process import plan_spec_dict

PRESETS = load_presets()


def test_benchmark_defaults_match_paper_settings():
    cells = plan_spec_dict("benchmark: curves").cells
    assert len(cells) == 9 * 6
    nag_cell = next(cell for cell in cells if cell.values["optimizer"] == "nag")
    assert (nag_cell.workload.updates, nag_cell.workload.batch_size) == (750_000, 200)
    assert nag_cell.hyperparameters.init.name == "sparse"
    assert (nag_cell.values["momentum_schedule.period"], nag_cell.values["finish"]) == (250, 1000)
    assert summarize_plan(plan_spec_dict("benchmark: addition"), 2).runs == 7 * 4 * 4


def test_resnets_default_to_200_epoch_protocol():
    cells = {cell.values["optimizer"]: cell for cell in plan_spec_dict("benchmark: cifar10-resnet34").cells}
    assert cells["sgd"].workload.updates == 200 * 195
    assert cells["sgd"].hyperparameters.rate.schedule.options == {
        "at_updates": [60 * 195, 120 * 195, 180 * 195],
        "factor": 0.1,
    }
    assert (cells["sgd"].values["epsilon"], cells["adam"].values["epsilon"]) == (0.1, 0.001)


def test_precedence_is_optimizer_entry_then_top_level_then_defaults():
    def get_learning_rates(**spec):
        return [cell.values["epsilon"] for cell in plan_spec_dict({"benchmark": "mnist-mlp", **spec}).cells]

    assert get_learning_rates(optimizer=[{"name": "adam", "lr": 0.3}, "sgd"], epsilon=0.2) == [0.3, 0.2]
    assert get_learning_rates(optimizer=["adam", "rmsprop", "sgd"]) == [1e-4, 1e-2, 0.01]
    assert plan_spec_dict({"benchmark": "mnist-mlp", "updates": 7}).cells[0].workload.updates == 7
    assert plan_spec_dict({"benchmark": "mnist-logreg", "optimizer": "shb-dw"}).cells[0].values["floor"] == 0.1


def test_optimizers_without_momentum_have_one_cell_per_learning_rate():
    spec = {"benchmark": "quadratic", "optimizer": ["sgd", "adagrad"], "mu_max": [0.5, 0.9], "lr": [1, 2]}
    cells = plan_spec_dict(spec).cells
    assert [(cell.values["mu_max"], cell.values["epsilon"]) for cell in cells] == [(0, 1), (0, 2)] * 2


def test_unreached_mu_max_warning_suggests_valid_period():
    spec = {"benchmark": "curves", "optimizer": "nag", "epsilon": 0.01, "updates": 10_000}
    plan = plan_spec_dict(spec)
    (warning,) = plan.warnings
    assert "never reaches mu_max 0.99, 0.995, 0.999" in warning
    assert (summarize_plan(plan, 1).runs, summarize_plan(plan, 1).trainings) == (4, 2)
    period = int(re.search(r"period: (\d+)", warning)[1])
    assert not plan_spec_dict(spec | {"momentum_schedule": {"name": "sutskever", "period": period}}).warnings


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"optimizer": ["nag", "adam"], "epsilon": 0.1}, "adam inherits the epsilon"),
        ({"optimizer": ["shb", "shb-dw"], "mu_max": 0.95}, "shb-dw inherits the mu_max"),
        ({"optimizer": ["sgd", "hf"], "updates": 5000}, "hf inherits the updates"),
        ({"optimizer": "sgd", "mu_max": 0.9}, "mu_max has no effect"),
        ({"metric": "test_accuracy"}, "validation: 0.1 and metric: val_accuracy"),
        ({"goal": "maximize"}, "worst loss"),
        ({"benchmark": "mnist-logreg", "weight_decay": [0.1, 0.01]}, "cannot compare values of weight_decay"),
        ({"optimizer": "hf", "batch_size": [2, 8]}, "batch_size has no effect"),
        ({"optimizer": {"name": "hf-momentum", "stages": "mnist", "chunks": 2}}, "chunks has no effect on hf-momentum"),
        ({"optimizer": "shb-dw", "mu_max": [0.3, 0.5]}, "floor of 0.9"),
        ({"optimizer": "nag", "mu_max": 0.5, "momentum_schedule": "two-stage", "updates": 99}, "stays at 0.9"),
        ({"optimizer": "hf", "diagnostics": {"gradient_lags": 1}}, "gradient_lags 1 has no effect"),
        ({"tune": "weight_decay"}, "only one value"),
        ({"warmup": 10**6}, "warmup"),
        ({"epsilon_schedule": {"name": "step", "at_epochs": 100}}, "before epsilon_schedule's step"),
    ],
)
def test_likely_misconfiguration_produces_one_warning(spec, expected):
    (warning,) = plan_spec_dict({"benchmark": "mnist-mlp"} | spec).warnings
    assert expected in warning


def test_adam_variants_inherit_learning_rate_without_warning():
    spec = {"benchmark": "mnist-mlp", "optimizer": ["adam", "adamw"], "epsilon": [1e-3, 1e-4]}
    assert not plan_spec_dict(spec).warnings


@pytest.mark.parametrize("name", BENCHMARKS)
def test_default_curves_have_20_to_200_points_that_cost_under_5_percent(name):
    plan = plan_spec_dict({"benchmark": name})
    workload = plan.cells[0].workload
    evaluation, dataset = workload.evaluation, workload.dataset
    assert not plan.warnings
    assert 20 <= len(evaluation.points) <= 200
    assert evaluation.full_points == (workload.updates,) == evaluation.points[-1:]
    split_sizes = (dataset.train_samples or 0, dataset.test_samples)
    sample_count = sum(min(evaluation.sample_count, size) for size in split_sizes)
    training_cost = 3 * workload.updates * cost_model.count_samples_per_update(workload)
    assert len(evaluation.points) * sample_count < 0.05 * training_cost


def get_length_independent_key(cell):
    workload, hyperparameters = cell.workload, cell.hyperparameters
    mu_max = cell.values["mu_max"]
    return repr((workload.benchmark, workload.batch_size, hyperparameters.rate, hyperparameters.init, mu_max))


@pytest.mark.parametrize("name", PRESETS)
def test_preset_has_no_warnings_and_has_small_variant(name):
    plan = plan_spec_dict(PRESETS[name])
    assert plan.warnings == []
    assert plan.spec.name == name
    if name.endswith("-small") or name in ("quickstart", "modern-optimizers"):
        assert summarize_plan(plan, 2).estimated_seconds < 900
    elif name.endswith(("-short", "-long", "-addition")):  # same model, data and learning rates as the parent
        parent = max((other for other in PRESETS if name.startswith(f"{other}-")), key=len)
        parent_keys = {get_length_independent_key(cell) for cell in plan_spec_dict(PRESETS[parent]).cells}
        assert {get_length_independent_key(cell) for cell in plan.cells} <= parent_keys
    else:
        assert f"{name}-small" in PRESETS


def test_presets_have_no_warnings_with_real_data(real_data_directory):
    assert [name for name, text in PRESETS.items() if plan_spec_dict(text, real_data_directory).warnings] == []


def test_time_estimate_scales_inversely_with_core_flops():
    """An (m, k) by (k, n) matmul takes 2mkn FLOPs. An update has three per layer, or two for the first layer."""
    plan = plan_spec_dict({"benchmark": "mnist-mlp", "optimizer": "sgd", "updates": 100_000})
    flop_count = 100_000 * 256 * 2 * (2 * 784 * 512 + 3 * 512 * 512 + 3 * 512 * 10)
    slow_seconds, fast_seconds = (summarize_plan(plan, 1, flops).estimated_seconds for flops in (1e10, 2e10))
    assert slow_seconds - fast_seconds == pytest.approx(flop_count / 2e10, rel=0.03)  # the tolerance covers evaluation


def test_hessian_free_epoch_is_one_pass_of_gradient_batches():
    spec = {"benchmark": {"name": "mnist-mlp", "cases": 40}, "optimizer": ["hf", "hf-momentum"], "epochs": 5}
    assert [cell.workload.updates for cell in plan_spec_dict(spec).cells] == [5, 5 * 20]


@pytest.mark.parametrize(
    ("updates", "expected"),
    [(300, 2 * 1250 + 50 * 1250), (600, (52 * 1250 + 202 * 20_000) / 2)],
    ids=["two-stages", "all-stages"],
)
def test_hessian_free_estimate_counts_only_reached_stages(updates, expected):
    """At this scale, the two stages on 1/16 of the 20,000 samples end at update 300. The last stage is unbounded."""
    optimizer = {"name": "hf-momentum", "stage_scale": 0.03, "updates": updates}
    (cell,) = plan_spec_dict({"benchmark": "curves", "optimizer": optimizer}).cells
    assert cost_model.count_samples_per_update(cell.workload) == expected


def test_full_length_linear_ramp_reaches_mu_max():
    assert not plan_spec_dict({"benchmark": "quadratic", "momentum_schedule": {"name": "linear", "ramp": 1}}).warnings
