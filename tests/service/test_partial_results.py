"""Results of sweeps that are canceled or still training, and extensions that repeat a value."""

import numpy as np
import pytest
import safetensors.numpy

from headway.exports import FORMATS
from headway.exports.tabular import build_cell_rows
from headway.reports.learning_curves import select_column_winners
from headway.transports.winner_lookup import find_winning_run
from support import oracles
from support.in_process import encode_spec, get_scores
from support.quadratic import QUADRATIC_SPEC, assert_matches_oracle

SPEC = QUADRATIC_SPEC | {"optimizer": "sgd", "epsilon": [0.1, 0.2, 0.3], "seeds": 2}
NOISY_SPEC = SPEC | {"benchmark": {"name": "quadratic", "eigenvalues": [0.1, 1], "noise": 0.3}}


def compute_loss(epsilon, updates=40):
    return oracles.compute_quadratic_loss([0.1, 1], "sgd", 0, epsilon, updates)


def train_subset(harness, predicate):
    """Train one slice, but store only the jobs whose (epsilon, seed) satisfies `predicate`."""
    assignment, results = harness.take_assignment(), []
    list(harness.worker.train(assignment.slice, results, lambda: False))
    selected_ids = {
        job.training_id
        for job in assignment.slice.jobs
        if predicate(job.hyperparameters.rate.epsilon, job.hyperparameters.seed)
    }
    harness.dispatcher.handle_results(
        assignment.slice.id, [result for result in results if result.training_id in selected_ids]
    )
    harness.synchronize()


@pytest.mark.parametrize("should_cancel", [False, True])
def test_result_is_preserved_during_an_unfinished_seed_extension(harness, should_cancel):
    sweep_id = harness.run_sweep(SPEC).id
    harness.service.extend_sweep(sweep_id, b"seeds: [5, 6]")
    if should_cancel:
        harness.service.cancel_sweep(sweep_id)
    result = harness.service.get_result(sweep_id)
    assert [cell.mean for cell in result.cells] == pytest.approx([compute_loss(rate) for rate in (0.1, 0.2, 0.3)])
    assert [(entry.epsilon, entry.n_seeds) for entry in (*result.best, *result.table)] == [(0.3, 2)] * 2
    assert "2 of 4" in result.warnings[0]
    assert [(row["n_seeds"], row["loss"]) for row in build_cell_rows(result)[1] if row["best"]] == [
        (2, pytest.approx(compute_loss(0.3)))
    ]
    weights = safetensors.numpy.load(harness.service.export_weights(sweep_id, find_winning_run(result)))
    assert weights["theta"].tolist() == [pytest.approx([0.97**40, 0.7**40])]
    assert [
        cell.epsilon for _, cell in select_column_winners(harness.service.build_chart_set(sweep_id).panels[0], result)
    ] == [0.3, 0.2, 0.1]


def test_added_seed_counts_only_when_every_cell_has_finished_it(harness):
    sweep_id = harness.run_sweep(NOISY_SPEC).id
    harness.service.extend_sweep(sweep_id, b"seeds: [5, 6]")
    train_subset(harness, lambda epsilon, seed: seed == 5 or epsilon == 0.1)
    harness.service.cancel_sweep(sweep_id)
    result = harness.service.get_result(sweep_id)
    assert [run.state for run in result.cells[0].runs] == ["finished"] * 4
    expected = [np.mean([get_scores(result)["sgd", 0, rate, seed] for seed in (0, 1, 5)]) for rate in (0.1, 0.2, 0.3)]
    assert [cell.mean for cell in result.cells] == pytest.approx(expected)
    assert (result.best[0].n_seeds, result.best[0].mean) == (3, pytest.approx(min(expected)))


@pytest.mark.parametrize("finished_seed_count", [1, 3])
def test_cancel_during_confirm_keeps_the_best_cells(harness, finished_seed_count):
    sweep_id = harness.submit(SPEC | {"epsilon": [0.05, 0.1, 0.2, 0.3], "seeds": 1, "confirm": 5})
    harness.train(harness.take_assignment())
    train_subset(harness, lambda epsilon, seed: seed < finished_seed_count or epsilon == 0.1)
    harness.service.cancel_sweep(sweep_id)
    result = harness.service.get_result(sweep_id)
    assert [len(cell.runs) for cell in result.cells] == [1, 5, 5, 5]
    (best,) = result.best
    assert (best.epsilon, best.n_seeds, best.mean) == (0.3, finished_seed_count, pytest.approx(compute_loss(0.3)))
    assert f"{finished_seed_count} of 5" in result.warnings[0]
    assert harness.service.get_run(sweep_id, find_winning_run(result)).cell["epsilon"] == 0.3


def test_canceled_epsilon_extension_preserves_on_edge_and_seed_count(harness):
    sweep_id = harness.run_sweep(SPEC).id
    harness.service.extend_sweep(sweep_id, b"epsilon: [0.5, 1]")
    train_subset(harness, lambda epsilon, seed: (epsilon, seed) == (0.5, 0))
    harness.service.cancel_sweep(sweep_id)
    result = harness.service.get_result(sweep_id)
    assert result.cells[3].runs[0].state == "finished"
    assert (result.best[0].epsilon, result.best[0].n_seeds, result.best[0].on_edge) == (0.3, 2, ["epsilon"])
    for name in ("markdown", "latex"):
        assert "The sweep was cancelled: this compares 3 of 5 cells." in FORMATS[name].write(result)
    assert {row["sweep_state"] for row in build_cell_rows(result)[1]} == {"cancelled"}


def test_slice_saved_after_cancellation_updates_its_runs(harness):
    sweep_id = harness.submit(SPEC | {"eval_every": 1})
    assignment = harness.take_assignment()
    harness.service.cancel_sweep(sweep_id)
    revision = harness.service.get_revision(sweep_id)
    (saved_update_count,) = {result.update for result in harness.train(assignment, max_chunks=3)}
    assert 0 < saved_update_count < 40
    assert harness.service.get_revision(sweep_id) != revision
    canceled_result = harness.service.get_result(sweep_id)
    for cell in canceled_result.cells:
        expected = ("cancelled", saved_update_count, pytest.approx(compute_loss(cell.epsilon, saved_update_count)))
        assert [(run.state, run.updates, run.metrics["loss"]) for run in cell.runs] == [expected] * 2
    harness.run_sweep(SPEC | {"eval_every": 1})  # another sweep's progress on the same trainings is not copied
    assert harness.service.get_result(sweep_id) == canceled_result
    harness.service.resume_sweep(sweep_id)
    assert_matches_oracle(harness.service.get_result(sweep_id))


def test_slice_completed_after_cancellation_finishes_its_runs(harness):
    sweep_id = harness.submit(SPEC)
    assignment = harness.take_assignment()
    harness.service.cancel_sweep(sweep_id)
    harness.train(assignment)
    result = harness.service.get_result(sweep_id)
    assert (result.state, result.best[0].mean) == ("cancelled", pytest.approx(compute_loss(0.3)))
    assert harness.service.resume_sweep(sweep_id).state == "succeeded"


@pytest.mark.parametrize(
    ("fields", "extension", "expected_epsilons"),
    [
        ({"epsilon": [0.3]}, {"epsilon": [0.1 + 0.2]}, [0.3]),
        ({"epsilon": [0.1 + 0.2]}, {"epsilon": [0.3, 0.5]}, [0.1 + 0.2, 0.5]),
        ({"epsilon": [0.3, 0.1 + 0.2]}, {"epsilon": [0.3]}, [0.3]),
        ({"epsilon": [0.3]}, {"optimizer": {"name": "sgd", "epsilon": 0.1 + 0.2}}, [0.3]),
        ({"epsilon": [0.3]}, {"epsilon": [0.3000001]}, [0.3, 0.3000001]),
        ({"epsilon": [0.1, 0.3], "widen": True}, {"epsilon": [0.3 * 3]}, [0.1, 0.3, 0.9, 2.7]),
    ],
)
def test_values_that_differ_by_rounding_error_are_one_cell(harness, fields, extension, expected_epsilons):
    sweep_id = harness.run_sweep(SPEC | fields).id
    harness.service.extend_sweep(sweep_id, encode_spec(extension))
    assert [cell.epsilon for cell in harness.service.get_result(sweep_id).cells] == expected_epsilons
