"""The race's stopping rule, replayed on closed-form, simulated and recorded curves."""

import math

import numpy as np
import pytest

from headway_spaces.presets import load_presets
from headway_spaces.spec.loader import load_document
from support import oracles
from support.in_process import plan_spec_dict
from support.race_replay import compare_tables, get_cell_key, replay_race

RUN_LENGTH = 400
EVAL_POINTS = range(20, RUN_LENGTH + 1, 20)
LEARNING_RATES = [0.003, 0.01, 0.03, 0.1, 0.3, 1.0]


def plan_race(**fields):
    defaults = {"benchmark": "quadratic", "optimizer": "sgd", "epsilon": LEARNING_RATES, "updates": RUN_LENGTH}
    return plan_spec_dict(defaults | {"search": "race"} | fields)


def replay_closed_form(compute_value, **fields):
    """Race SGD on the curves `compute_value(epsilon, update)`. Return the update that each learning rate reached."""
    race_plan = plan_race(**fields)
    keys = map(get_cell_key, race_plan.cells)
    curves = {key: [{update: compute_value(key[2], update) for update in EVAL_POINTS}] for key in keys}
    return {key[2]: update for key, update in replay_race(race_plan, curves).updates.items()}


def get_finished_rates(updates):
    return [epsilon for epsilon, update in updates.items() if update == RUN_LENGTH]


def compute_power_law(epsilon, update):
    """A smooth error that depends only on epsilon * update, so the largest learning rate wins."""
    return (1 + epsilon * update) ** -0.5


def test_regression_race_on_default_quadratic_matches_closed_form_table(harness):
    """CM oscillates here, and at mu_max 0.9 its best learning rate ranks last at the first rung."""
    result = harness.run_sweep({"benchmark": "quadratic", "search": "race", "precision": "float64"})
    assert len(result.table) == 7
    for entry in result.table:
        optimizer = entry.configuration["optimizer"]
        losses = [
            oracles.compute_quadratic_loss([0.01, 0.1, 1], optimizer, entry.mu_max, rate, 200)
            for rate in (0.01, 0.1, 1)
        ]
        assert entry.mean == pytest.approx(min(losses), rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("goal", "compute_value"),
    [
        ("minimize", compute_power_law),
        ("minimize", lambda epsilon, update: -1 / compute_power_law(epsilon, update)),
        ("maximize", lambda epsilon, update: 1 - compute_power_law(epsilon, update)),
        ("maximize", lambda epsilon, update: -compute_power_law(epsilon, update)),
    ],
)
def test_only_best_rate_finishes_on_smooth_curves_of_either_sign(goal, compute_value):
    updates = replay_closed_form(compute_value, goal=goal)
    assert get_finished_rates(updates) == [1.0]
    assert sum(updates.values()) <= len(LEARNING_RATES) * RUN_LENGTH / 3


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
@pytest.mark.parametrize("seed", range(10))
def test_decisions_are_invariant_under_positive_scaling(goal, seed):
    """Counts of errors out of 500 samples tie often, and float32 rounds each scale differently."""
    rng, race_plan = np.random.default_rng(seed), plan_race(goal=goal, seeds=2)
    sample_counts = {}
    for key in map(get_cell_key, race_plan.cells):
        errors = [[60 + 300 / (1 + key[2] * update) + rng.normal(0, 1.5) for update in EVAL_POINTS] for _ in range(2)]
        sample_counts[key] = np.round(errors) if goal == "minimize" else 500 - np.round(errors)

    def replay_scaled(scale):
        values = {key: (runs * scale / 500).astype(np.float32).tolist() for key, runs in sample_counts.items()}
        curves = {key: [dict(zip(EVAL_POINTS, run, strict=True)) for run in runs] for key, runs in values.items()}
        return replay_race(race_plan, curves).updates

    expected = replay_scaled(1)
    assert min(expected.values()) < RUN_LENGTH
    for scale in (100, 1e-6, 7.3):
        assert replay_scaled(scale) == expected


@pytest.mark.parametrize("undefined_value", [None, math.nan, math.inf])
@pytest.mark.parametrize(("final_value", "expected_rates"), [(0.9, [0.01, 1.0]), (1e-3, LEARNING_RATES)])
def test_cell_is_not_stopped_while_its_value_is_undefined(undefined_value, final_value, expected_rates):
    """If that cell has the best final value, its single defined point cannot stop the other cells."""

    def compute_value(epsilon, update):
        if epsilon == 0.01:
            return undefined_value if update < RUN_LENGTH else final_value
        return compute_power_law(epsilon, update)

    assert get_finished_rates(replay_closed_form(compute_value)) == expected_rates


@pytest.mark.parametrize("first_undefined_update", [20, 200, RUN_LENGTH])
def test_cell_with_undefined_final_value_does_not_stop_other_cells(first_undefined_update):
    def compute_value(epsilon, update):
        return None if epsilon == 1 and update >= first_undefined_update else compute_power_law(epsilon, update)

    assert get_finished_rates(replay_closed_form(compute_value)) == [0.3, 1.0]


def test_undefined_value_in_mean_of_last_window_excludes_best_cell():
    def compute_value(epsilon, update):
        return None if (epsilon, update) == (1, 360) else compute_power_law(epsilon, update)

    assert 0.3 in get_finished_rates(replay_closed_form(compute_value, select={"mean_of_last": 3}))


def test_mean_of_last_window_excludes_before_finish_point():
    fields = {"optimizer": "cm", "mu_max": 0.95, "finish": 10, "diagnostics": {"before_finish": True}}
    race_plan = plan_race(**fields, select={"mean_of_last": 14})
    keys = map(get_cell_key, race_plan.cells)
    curves = {key: [{update: compute_power_law(key[2], update) for update in (*EVAL_POINTS, 390)}] for key in keys}
    curves["cm", 0.95, 1.0][0][EVAL_POINTS[-14]] = None
    assert replay_race(race_plan, curves).updates["cm", 0.95, 0.3] == RUN_LENGTH


def test_undefined_value_on_one_seed_makes_the_mean_undefined():
    race_plan = plan_race(seeds=2)
    keys = map(get_cell_key, race_plan.cells)
    curves = {
        key: [{update: compute_power_law(key[2], update) for update in EVAL_POINTS} for _ in range(2)] for key in keys
    }
    curves["sgd", 0, 1.0][1][RUN_LENGTH] = None
    assert replay_race(race_plan, curves).updates["sgd", 0, 0.3] == RUN_LENGTH


def test_race_resumes_stopping_cells_after_early_undefined_values():
    updates = replay_closed_form(lambda epsilon, update: compute_power_law(epsilon, update) if update > 60 else None)
    assert get_finished_rates(updates) == [1.0]
    assert min(updates.values()) > 80  # a slope requires two defined points


@pytest.mark.parametrize("value", [None, 0.0])
def test_every_cell_finishes_if_all_log_errors_are_undefined(value):
    assert get_finished_rates(replay_closed_form(lambda epsilon, update: value)) == LEARNING_RATES


def test_larger_rate_that_leaves_a_plateau_late_is_not_stopped():
    def compute_value(epsilon, update):
        return 0.01 if epsilon == 1 and update > 300 else 0.7 + 0.02 * epsilon

    assert replay_closed_form(compute_value)[1.0] == RUN_LENGTH


def test_smaller_rate_continues_if_best_cell_degrades_at_its_final_point():
    def compute_value(epsilon, update):
        return 0.9 if (epsilon, update) == (1, RUN_LENGTH) else compute_power_law(epsilon, update)

    assert replay_closed_form(compute_value)[0.3] == RUN_LENGTH


def test_regression_smaller_rate_outperforms_larger_rate_at_noise_floor():
    """The training error of table1-curves-short under CM at 0.999, every 1,000 updates, by learning rate."""
    recorded_errors = {
        0.001: "12.2 7.23 6.02 5.08 4.82 4.24 3.72 3.46 3.42 3.21 3.33 3.36 3.45 "
        "3.05 2.92 3.08 3 2.98 3.15 3.21 3.17 2.99 3.31 3.08 1.84",
        0.0005: "14.2 10.2 6.88 5.88 5.16 4.47 3.73 3.26 2.83 2.55 2.29 2.05 1.92 "
        "1.83 1.88 1.81 1.67 1.64 1.59 1.54 1.27 1.13 0.996 1.01 0.607",
        0.0001: "15.9 14.4 12.4 10.9 8.87 7.33 6.4 5.84 5.23 4.83 4.37 3.95 3.63 "
        "3.21 2.79 2.3 1.97 1.68 1.48 1.37 1.23 1.13 1.04 1 0.904",
    }
    spec = load_document(load_presets()["table1-curves-short"].encode())
    race_plan = plan_spec_dict(spec | {"optimizer": "cm", "mu_max": 0.999, "epsilon": list(recorded_errors)})
    curves = {
        ("cm", 0.999, epsilon): [{1000 * index: float(error) for index, error in enumerate(errors.split(), 1)}]
        for epsilon, errors in recorded_errors.items()
    }
    assert replay_race(race_plan, curves).updates["cm", 0.999, 0.0005] == 25_000


def simulate_grid(family, rng):
    """Train CM on a random objective in NumPy, with three seeds. Return the plan and its curves."""
    eigenvalues, max_rate = 10 ** rng.uniform(-2.5, 0, 8), 10 ** rng.uniform(-0.8, -0.2)
    noise = {"oscillating": 0, "noisy": 10 ** rng.uniform(-2, -0.5), "accuracy": 0.3, "late-learning": 0.01}[family]
    race_plan = plan_race(
        optimizer="cm",
        mu_max=[0.5, 0.95 if family == "oscillating" else 0.8],
        epsilon=[max_rate / 3**index for index in range(6)],
        seeds=3 if noise else 1,
        goal="maximize" if family == "accuracy" else "minimize",
    )
    keys = list(map(get_cell_key, race_plan.cells))
    mu, epsilon = np.array([key[1:] for key in keys]).T[:, :, None, None]
    theta = np.full((len(keys), len(race_plan.seeds), 8), 0.03 if family == "late-learning" else -1.0)
    v, samples, values = 0, rng.normal(size=(8, 500)), []
    for update in range(1, RUN_LENGTH + 1):
        # theta^3 has a saddle point at 0, near which the late-learning runs start.
        weights, derivative = (theta**3, theta**2) if family == "late-learning" else (theta, 1)
        gradient = eigenvalues * (weights - 1) * derivative + noise * rng.normal(size=theta.shape[1:])
        v = mu * v - epsilon * gradient
        theta = theta + v
        if update in EVAL_POINTS:
            accuracy = (np.sign(weights @ samples) == np.sign(samples.sum(0))).mean(-1)
            values.append(accuracy if family == "accuracy" else (eigenvalues * (weights - 1) ** 2).sum(-1))
    runs = np.stack(values, -1).tolist()
    cells = zip(keys, runs, strict=True)
    return race_plan, {key: [dict(zip(EVAL_POINTS, run, strict=True)) for run in cell] for key, cell in cells}


@pytest.mark.parametrize("family", ["oscillating", "noisy", "accuracy", "late-learning"])
def test_regression_no_table_entry_is_missed_on_development_grids(family):
    """These grids were committed together with the rule, so they detect changes but do not measure accuracy."""
    update_fractions = []
    for seed in range(8):
        race_plan, curves = simulate_grid(family, np.random.default_rng(seed))
        replay = replay_race(race_plan, curves)
        errors = compare_tables(race_plan, curves, replay)
        assert len(errors) == 2
        assert [error for error in errors if error.is_miss(origin=float(family == "accuracy"))] == []
        update_fractions.append(replay.update_fraction)
    assert min(update_fractions) < 0.9


def simulate_held_out_grid(seed, noise):
    """Train NAG on a random quadratic in NumPy. Return the plan and its curves.

    The seeds, dimension, run length, momenta, learning rate ratio and nonzero noise levels differ from those of
    benchmarks/race_grids.py and `simulate_grid`. Do not tune the rule on these grids.
    """
    rng, update_count = np.random.default_rng(seed), 500
    eigenvalues = 2 * 10 ** rng.uniform(-3.3, 0, 12)
    max_rate = rng.uniform(0.5, 1.3) / eigenvalues.max()
    rates, points = [max_rate / 2.5**index for index in range(6)], range(25, update_count + 1, 25)
    race_plan = plan_race(optimizer="nag", mu_max=[0.6, 0.85], epsilon=rates, updates=update_count, seeds=3)
    keys = list(map(get_cell_key, race_plan.cells))
    mu, epsilon = np.array([key[1:] for key in keys]).T[:, :, None, None]
    theta, v, losses = np.tile(rng.normal(size=12), (len(keys), 3, 1)), 0, []
    for update in range(1, update_count + 1):
        v = mu * v - epsilon * (eigenvalues * (theta + mu * v) + noise * rng.normal(size=(3, 12)))
        theta = theta + v
        if update in points:
            losses.append((eigenvalues * theta**2).sum(-1) / 2)
    cells = zip(keys, np.stack(losses, -1).tolist(), strict=True)
    return race_plan, {key: [dict(zip(points, run, strict=True)) for run in runs] for key, runs in cells}


@pytest.mark.parametrize(("noise", "max_miss_count"), [(0, 0), (0.02, 1), (0.2, 1)])
def test_table_is_within_five_percent_or_seed_noise_on_held_out_grids(noise, max_miss_count):
    """The limits follow docs/racing.md: no miss without gradient noise, and 1 in 48 entries with it."""
    errors, update_fractions = [], []
    for seed in range(7001, 7025):
        race_plan, curves = simulate_held_out_grid(seed, noise)
        replay = replay_race(race_plan, curves)
        errors += compare_tables(race_plan, curves, replay)
        update_fractions.append(replay.update_fraction)
    misses = [error for error in errors if error.is_miss()]
    print(f"noise={noise} misses={misses} mean update fraction={np.mean(update_fractions):.3f}")
    assert len(errors) == 48
    assert len(misses) <= max_miss_count
    assert min(update_fractions) < 1  # a race that stops no cell would pass trivially


@pytest.mark.parametrize("seed", range(5))
def test_decisions_are_independent_of_initial_progress(seed):
    """A resumed sweep may contain runs that another rule trained to other updates."""
    rng = np.random.default_rng(seed)
    race_plan, curves = simulate_grid("oscillating", rng)
    initial_updates = {key: int(rng.choice([0, 7, *EVAL_POINTS])) for key in curves}
    expected = {
        key: max(update, initial_updates[key]) for key, update in replay_race(race_plan, curves).updates.items()
    }
    assert replay_race(race_plan, curves, initial_updates).updates == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"epsilon_schedule": "wsd"},
        {"epsilon_schedule": {"name": "wsd", "decay": 0.005}},
        {"epsilon_schedule": {"name": "linear", "min_factor": 0.5}},
        {"epsilon_schedule": "wsd", "optimizer": "nag", "mu_max": 0.5, "finish": 100},
        {"ema": 0.99, "metric": "ema_loss"},
    ],
    ids=str,
)
def test_every_cell_finishes_under_late_decay_or_slow_weight_average(fields):
    assert get_finished_rates(replay_closed_form(compute_power_law, **fields)) == LEARNING_RATES
    assert any("cannot rank some cells early" in warning for warning in plan_race(**fields).warnings)


def test_first_rung_follows_warmup_of_weight_average():
    assert min(replay_closed_form(compute_power_law, ema=0.975, metric="ema_loss").values()) == 4 / 0.025
    assert min(replay_closed_form(compute_power_law, ema=0.975).values()) == RUN_LENGTH / 10
