"""Sweep extension: explicit with `extend_sweep`, and automatic with `widen` and `confirm`."""

import csv

import numpy as np
import pytest

from headway.errors import Conflict
from headway_spaces.errors import SpecError
from headway_spaces.searches.refinement import MAX_WIDENINGS
from support import oracles
from support.in_process import InProcessService, encode_spec, get_scores
from support.quadratic import GRID_SPEC, QUADRATIC_SPEC, assert_matches_oracle

NOISY_SPEC = QUADRATIC_SPEC | {
    "benchmark": {"name": "quadratic", "eigenvalues": [0.1, 1], "noise": 0.3},
    "optimizer": "sgd",
}
ADAM_ENTRY = {"name": "adam", "epsilon": 0.01, "mu_max": 0.9}
EXTENDED_ADAM_ENTRY = ADAM_ENTRY | {"epsilon": [0.01, 0.1]}
CM_AND_ADAM_SPEC = GRID_SPEC | {"optimizer": ["cm", ADAM_ENTRY]}


def extend_and_train(harness, sweep_id, extension):
    harness.service.extend_sweep(sweep_id, encode_spec(extension))
    harness.train_all_slices()
    return harness.service.get_result(sweep_id)


def summarize_result(result):
    """Return the parts of `result` that are independent of the other sweeps in the database."""
    fields = {"configuration", "mu_max", "epsilon", "state", "n_seeds", "tied_with", "on_edge"}
    entries = (*result.cells, *result.table, *result.best, *result.ranking)
    return [(entry.model_dump(include=fields), pytest.approx(entry.mean)) for entry in entries]


@pytest.mark.parametrize(
    ("spec", "extension", "equivalent_fields"),
    [
        (
            GRID_SPEC,
            {"lr": [0.2, 1.0], "seeds": [5]},
            {"epsilon": [0.05, 0.2, 0.6, 1.0], "seeds": [0, 5]},
        ),
        (GRID_SPEC, {"optimizer": "sgd", "seeds": 2}, {"optimizer": ["cm", "nag", "sgd"], "seeds": 2}),
        (GRID_SPEC, {"warmup": [5]}, {"warmup": [0, 5]}),
        (GRID_SPEC, {"momentum_schedule": "nesterov"}, {"momentum_schedule": ["constant", "nesterov"]}),
        (QUADRATIC_SPEC, {"mu_max": [0.7]}, {"mu_max": [0.5, 0.9, 0.99, 0.7]}),
        (CM_AND_ADAM_SPEC, {"epsilon": [1.0]}, {"epsilon": [0.05, 0.2, 0.6, 1.0]}),
        (GRID_SPEC | {"optimizer": ADAM_ENTRY}, {"epsilon": [0.1]}, {"optimizer": EXTENDED_ADAM_ENTRY}),
        (
            CM_AND_ADAM_SPEC,
            {"optimizer": {"name": "adam", "epsilon": 0.1}},
            {"optimizer": ["cm", EXTENDED_ADAM_ENTRY]},
        ),
    ],
)
def test_extended_grid_equals_directly_submitted_grid(harness, tmp_path, spec, extension, equivalent_fields):
    result = extend_and_train(harness, harness.run_sweep(spec).id, extension)
    expected = InProcessService(tmp_path / "empty", tmp_path).run_sweep(spec | equivalent_fields)
    assert summarize_result(result) == summarize_result(expected)
    assert result.updates_trained == expected.updates_trained
    assert extend_and_train(harness, result.id, extension) == result


def test_running_sweep_is_extendable_and_keeps_its_idempotency_key(harness):
    sweep_id = harness.submit(GRID_SPEC, key="k")
    assignment = harness.take_assignment()
    assert harness.service.extend_sweep(sweep_id, b"epsilon: [1.0]").runs == 24
    harness.train(assignment, max_chunks=2)
    harness.train_all_slices()
    assert_matches_oracle(result := harness.service.get_result(sweep_id))
    assert (result.updates_trained, harness.submit(GRID_SPEC, key="k")) == (24 * 40, sweep_id)


@pytest.mark.parametrize(
    ("extension", "message"),
    [
        ({"epsilon": [0]}, "out of range"),
        ({"epochs": [2]}, "specified in updates"),
        ({"metric": "loss"}, "unknown field"),
        ({"cells": "best"}, "adds nothing"),
        ({"cells": "best", "seeds": [1], "epsilon": [1]}, "only adds seeds to winners"),
        ({"budget": 5}, "full grid"),
        ({"seeds": 100_000}, "limit of 100,000"),
    ],
)
def test_invalid_extension_is_rejected_without_changes(harness, extension, message):
    original_result = harness.run_sweep(GRID_SPEC)
    with pytest.raises(SpecError, match=message):
        harness.service.extend_sweep(original_result.id, encode_spec(extension))
    assert harness.service.get_result(original_result.id) == original_result


def test_extension_is_rejected_after_library_or_data_change(harness, monkeypatch):
    sweep_id = harness.run_sweep(GRID_SPEC).id
    for name, replacement, message in (
        ("get_library_versions", lambda: "new", "torch"),
        ("build_dataset_resolver", lambda _: lambda *args: None, "The data"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(f"headway.sweeps.extension.{name}", replacement)
            with pytest.raises(Conflict, match=message):
                harness.service.extend_sweep(sweep_id, b"seeds: 2")


def test_fresh_seeds_are_reported_separately_and_excluded_from_selection(harness):
    spec = NOISY_SPEC | {"epsilon": [0.1, 0.3, 1.0], "seeds": 2}
    sweep_id = harness.submit(spec)
    with pytest.raises(Conflict, match="no winners yet"):
        harness.service.extend_sweep(sweep_id, b"{cells: best, seeds: [7]}")
    harness.train_all_slices()
    with pytest.raises(SpecError, match=r"such as \[2, 3\]"):
        harness.service.extend_sweep(sweep_id, b"{cells: best, seeds: 2}")
    original_result = harness.service.get_result(sweep_id)
    extended_result = extend_and_train(harness, sweep_id, {"cells": "best", "seeds": [1, 7, 8]})
    assert summarize_result(extended_result) == summarize_result(original_result)
    assert extended_result.updates_trained == original_result.updates_trained + 2 * 40
    expected = harness.run_sweep(
        spec | {"epsilon": extended_result.best[0].epsilon, "seeds": [7, 8], "cache": False}
    ).best[0]
    fresh_summary = extended_result.best[0].fresh
    rows = csv.DictReader("".join(harness.service.iter_curves_csv(extended_result.id)).splitlines())
    fresh_flags = sorted(is_fresh for _, is_fresh in {(row["seed"], row["fresh"]) for row in rows})
    assert fresh_flags == ["False", "False", "True", "True"]
    assert fresh_summary.n_seeds == 2
    assert (fresh_summary.mean, fresh_summary.ci95) == (pytest.approx(expected.mean), pytest.approx(expected.ci95))
    full_result = extend_and_train(harness, sweep_id, {"seeds": [7, 8]})
    assert (full_result.best[0].n_seeds, full_result.best[0].fresh) == (4, None)
    assert full_result.updates_trained == 12 * 40


def test_widening_continues_until_best_learning_rate_is_interior(harness):
    result = harness.run_sweep(
        GRID_SPEC | {"optimizer": "cm", "mu_max": [0, 0.6], "epsilon": [0.1, 0.3], "widen": True}
    )
    assert_matches_oracle(result)
    for entry in result.table:
        epsilons = [0.1 * 3**exponent for exponent in range(6)]
        losses = [oracles.compute_quadratic_loss([0.1, 1], "cm", entry.mu_max, epsilon, 40) for epsilon in epsilons]
        best_epsilon = epsilons[np.argmin(losses)]
        assert (entry.epsilon, entry.on_edge) == (pytest.approx(best_epsilon), [])
        max_epsilon = max(cell.epsilon for cell in result.cells if cell.mu_max == entry.mu_max)
        assert max_epsilon == pytest.approx(3 * best_epsilon)


def test_widening_is_bounded_and_lowers_learning_rate_if_all_runs_diverge(harness):
    spec = QUADRATIC_SPEC | {"optimizer": "sgd", "widen": True}
    underfit_result = harness.run_sweep(spec | {"epsilon": [1e-10, 1e-9]})
    assert (len(underfit_result.cells), underfit_result.best[0].on_edge) == (2 + MAX_WIDENINGS, ["epsilon"])
    diverged_result = harness.run_sweep(spec | {"epsilon": [10, 100], "updates": 400})
    assert [cell.epsilon for cell in diverged_result.cells] == [10, 100, 1, 0.1]


@pytest.mark.parametrize("seed_count", [1, 3])
def test_confirm_adds_seeds_to_top_cells_only_and_selects_among_them(harness, seed_count):
    spec = NOISY_SPEC | {"epsilon": [1e-4, 1e-3, 0.2, 0.25, 0.3]}
    result = harness.run_sweep(spec | {"seeds": seed_count, "confirm": 8})
    assert [len(cell.runs) for cell in result.cells] == [seed_count, seed_count, 8, 8, 8]
    scores = get_scores(harness.run_sweep(spec | {"seeds": 8}))
    means = {epsilon: np.mean([scores["sgd", 0, epsilon, seed] for seed in range(8)]) for epsilon in (0.2, 0.25, 0.3)}
    assert result.best[0].epsilon == min(means, key=means.get)
    assert result.best[0].mean == pytest.approx(min(means.values()))
