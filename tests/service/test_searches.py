"""Race, random and TPE searches, on a real database and with real training."""

import math

import numpy as np
import pytest
import scipy.stats

from headway_spaces.errors import SpecError
from headway_workers.runtime.messages import JobResult
from support.in_process import InProcessService, encode_spec, get_scores, plan_spec_dict
from support.quadratic import QUADRATIC_SPEC, assert_matches_oracle

ILL_CONDITIONED_SPEC = QUADRATIC_SPEC | {
    "benchmark": {"name": "quadratic", "eigenvalues": [0.001, 1]},
    "updates": 200,
    "seeds": 2,
}
RACE_SPEC = ILL_CONDITIONED_SPEC | {
    "optimizer": ["cm", "nag"],
    "mu_max": [0, 0.5],
    "epsilon": [0.003, 0.01, 0.03, 0.1, 0.3, 1],
    "search": "race",
}
SAMPLING_SPEC = QUADRATIC_SPEC | {
    "optimizer": "cm",
    "mu_max": {"from": 0, "to": 0.99},
    "epsilon": {"from": 1e-3, "to": 1},
    "budget": 30,
}


def get_decisions(result):
    return [(cell.mu_max, cell.epsilon, [(run.state, run.updates) for run in cell.runs]) for cell in result.cells]


def get_table(result):
    return [(entry.configuration, entry.mu_max, entry.epsilon, pytest.approx(entry.mean)) for entry in result.table]


def test_race_matches_grid_table_with_a_third_of_the_updates(harness):
    race_result = harness.run_sweep(RACE_SPEC)
    grid_result = harness.run_sweep(RACE_SPEC | {"search": "grid", "cache": False})
    assert get_table(race_result) == get_table(grid_result)
    assert race_result.updates_trained <= grid_result.updates_trained / 3
    for cell in race_result.cells:
        assert len({(run.state, run.updates) for run in cell.runs}) == 1
        assert (cell.state, cell.mean is None) in (("finished", False), ("stopped", True))
    assert harness.run_sweep(RACE_SPEC).updates_trained == 0
    assert (
        harness.run_sweep(RACE_SPEC | {"search": "grid"}).updates_trained
        == grid_result.updates_trained - race_result.updates_trained
    )


def test_progress_excludes_stopped_runs_of_a_completed_bracket(harness):
    """The leader at mu_max 0.5 diverges at its last update, so its bracket completes after the other one."""
    sweep_id, progress_values = harness.submit(RACE_SPEC | {"optimizer": "cm", "seeds": 1}), []
    while assignment := harness.take_assignment():
        slice_, status = assignment.slice, harness.service.get_status(sweep_id)
        if status.run_states.keys() >= {"finished", "diverged"}:
            progress_values.append(status.progress)
        diverging_jobs = [
            job
            for job in slice_.jobs
            if (job.hyperparameters.momentum.mu_max, job.hyperparameters.rate.epsilon) == (0.5, 1)
        ]
        if diverging_jobs and slice_.target_update == 200:
            harness.dispatcher.handle_results(
                slice_.id, [JobResult(job.training_id, 200, diverged=True) for job in diverging_jobs]
            )
        else:
            harness.train(assignment)
    assert min(progress_values) >= 9 / 12  # at most a leader and its two neighbors remain


def test_race_across_mu_max_finishes_only_configuration_winners(harness):
    race_result = harness.run_sweep(RACE_SPEC | {"search": {"name": "race", "across_mu_max": True}})
    per_momentum_result = harness.run_sweep(RACE_SPEC)
    assert [(entry.mu_max, entry.epsilon) for entry in race_result.best] == [
        (entry.mu_max, entry.epsilon) for entry in per_momentum_result.best
    ]
    assert [entry.state for entry in race_result.table] == ["stopped", "finished"] * 2


def test_race_decisions_are_unchanged_by_restarts(harness, tmp_path):
    sweep_id, slice_count = harness.submit(RACE_SPEC), 0
    while assignment := harness.take_assignment():
        slice_count += 1
        if slice_count % 3 == 0:
            harness.restart()
        else:
            harness.train(assignment, max_chunks=3)
    assert get_decisions(harness.service.get_result(sweep_id)) == get_decisions(
        InProcessService(tmp_path / "empty", tmp_path, worker_count=5).run_sweep(RACE_SPEC)
    )


def test_paused_cell_resumes_when_leaders_degrade(harness):
    """Just above the stability limit, the low-curvature terms decay long before the high-curvature term diverges."""
    benchmark = {"name": "quadratic", "eigenvalues": [0.01] * 2000 + [1]}
    spec = RACE_SPEC | {
        "benchmark": benchmark,
        "optimizer": "sgd",
        "epsilon": [0.1, 0.5, 1, 2.0101, 2.0102],
        "seeds": 1,
    }
    race_result = harness.run_sweep(spec)
    assert get_table(race_result) == get_table(harness.run_sweep(spec | {"search": "grid"}))
    assert [cell.state for cell in race_result.cells][:3] == ["stopped", "stopped", "finished"]
    leader_curve, resumed_curve = (harness.get_curve(race_result.cells[index].runs[0]) for index in (3, 2))
    assert leader_curve[1].values["loss"] < resumed_curve[1].values["loss"]


def test_paused_cell_resumes_when_winner_diverges_on_a_confirmation_seed(harness):
    sweep_id = harness.submit(RACE_SPEC | {"optimizer": "sgd", "confirm": 3})
    while assignment := harness.take_assignment():
        diverging_jobs = [
            job
            for job in assignment.slice.jobs
            if (job.hyperparameters.seed, job.hyperparameters.rate.epsilon) == (2, 1)
        ]
        if diverging_jobs:
            harness.dispatcher.handle_results(
                assignment.slice.id, [JobResult(job.training_id, 10, diverged=True) for job in diverging_jobs]
            )
        else:
            harness.train(assignment)
    assert [(entry.epsilon, entry.n_seeds) for entry in harness.service.get_result(sweep_id).best] == [(0.3, 3)]


def test_slice_count_is_bounded_for_a_large_bracket(harness):
    harness.run_sweep(
        RACE_SPEC | {"optimizer": "sgd", "seeds": 1, "epsilon": {"from": 1e-3, "to": 1, "count": 200, "scale": "log"}}
    )
    assert harness.service.get_cluster().totals.slices_started < 80


def test_no_cell_is_stopped_before_momentum_reaches_mu_max(harness):
    spec = RACE_SPEC | {"mu_max": [0.5, 0.9], "updates": 400, "momentum_schedule": {"name": "two-stage", "switch": 120}}
    result = harness.run_sweep(spec | {"optimizer": "nag"})
    assert min(run.updates for cell in result.cells if cell.mu_max == 0.5 for run in cell.runs) > 120
    assert min(run.updates for cell in result.cells if cell.mu_max == 0.9 for run in cell.runs) == 40


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"benchmark": {"name": "addition", "length": 10, "hidden": 4}, "epsilon": [1e-4, 1e-5]}, "abruptly and late"),
        ({"epsilon_schedule": "cosine"}, "converge too late"),
        ({"select": "best"}, "any later point"),
        ({"eval_at": [10, 20]}, "too few points"),
    ],
)
def test_unraceable_spec_trains_all_cells_and_warns(harness, overrides, message):
    result = harness.run_sweep(RACE_SPEC | {"optimizer": "sgd", "updates": 40, "seeds": 1} | overrides)
    assert {cell.state for cell in result.cells} == {"finished"}
    assert any(message in warning for warning in result.warnings)


def test_race_on_maximized_metric_selects_highest_value(toy_benchmarks, harness):
    spec = {"benchmark": "toy", "metric": "test_accuracy", "epsilon": [1e-6, 1e-5, 0.1], "updates": 100, "mu_max": 0.5}
    result = harness.run_sweep(spec | {"search": "race"})
    assert result.best[0].epsilon == 0.1
    assert get_table(result) == get_table(harness.run_sweep(spec))


def test_extended_race_matches_table_of_extended_grid(harness):
    sweep_id = harness.run_sweep(RACE_SPEC | {"epsilon": [0.003, 0.01, 0.03]}).id
    harness.service.extend_sweep(sweep_id, b"epsilon: [0.1, 0.3, 1]")
    harness.train_all_slices()
    assert get_table(harness.service.get_result(sweep_id)) == get_table(
        harness.run_sweep(RACE_SPEC | {"search": "grid"})
    )


@pytest.mark.parametrize("search", ["random", "tpe"])
def test_sampling_search_uses_its_budget_and_is_reproducible(harness, tmp_path, search):
    spec = SAMPLING_SPEC | {"search": search, "optimizer": ["sgd", "cm"], "budget": 16}
    assert_matches_oracle(result := harness.run_sweep(spec))
    assert [cell.configuration["optimizer"] for cell in result.cells].count("cm") == 8 == len(get_scores(result)) / 2
    assert list(
        get_scores(InProcessService(tmp_path / "empty", tmp_path, worker_count=1).run_sweep(spec, max_chunks=2))
    ) == list(get_scores(result))
    assert not get_scores(harness.run_sweep(spec | {"search_seed": 1})).keys() & get_scores(result).keys()
    harness.service.extend_sweep(result.id, encode_spec({"budget": 21}))
    harness.train_all_slices()
    assert len(get_scores(harness.service.get_result(result.id))) == 21


def test_tpe_samples_later_cells_at_lower_loss(harness):
    cells = harness.run_sweep(SAMPLING_SPEC | {"search": "tpe", "budget": 60}).cells
    losses = np.log([cell.mean for cell in cells])
    assert np.median(losses[-20:]) < np.quantile(losses[:20], 0.25)


def test_momentum_complement_and_learning_rate_are_log_uniform():
    cells = [cell.values for cell in plan_spec_dict(SAMPLING_SPEC | {"search": "random", "budget": 2000}).cells]
    for samples, lower_bound in (
        ([1 - cell["mu_max"] for cell in cells], 0.01),
        ([cell["epsilon"] for cell in cells], 1e-3),
    ):
        assert scipy.stats.kstest(np.log(samples) / math.log(lower_bound), "uniform").pvalue > 0.01


def test_sampled_ranges_are_tuned_and_tuned_lists_are_sampled(harness):
    spec = SAMPLING_SPEC | {"search": "tpe", "budget": 9, "mu_max": [0.5, 0.9], "warmup": {"from": 0, "to": 20}}
    result = harness.run_sweep(spec)
    assert (len(result.best), {cell.mu_max for cell in result.cells}) == (1, {0.5, 0.9})
    assert all(isinstance(cell.warmup, int) and 0 <= cell.warmup <= 20 for cell in result.cells)
    assert len(harness.run_sweep(spec | {"warmup": 0, "epsilon": [0.1, 0.2]}).cells) == 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({}, "has no 'count'"),
        ({"search": "tpe", "budget": 1, "optimizer": ["cm", "nag"]}, "too few for 2"),
        ({"search": {"name": "tpe", "budget": 3}}, "both at the top level and inside"),
        ({"widen": True, "tune": "mu_max"}, "must include epsilon"),
        ({"search": "random", "widen": True}, "no grid to widen"),
        ({"search": "random", "across_mu_max": True}, "only to a race"),
    ],
)
def test_settings_incompatible_with_search_are_rejected(overrides, message):
    with pytest.raises(SpecError, match=message):
        plan_spec_dict(SAMPLING_SPEC | overrides)
