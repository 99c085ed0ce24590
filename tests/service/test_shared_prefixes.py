"""Runs with a common prefix train it once, and have the results of separate runs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headway_spaces.planning.plan import summarize_plan
from headway_spaces.planning.prefixes import find_shared_prefixes
from support import oracles
from support.in_process import InProcessService, plan_spec_dict
from support.quadratic import QUADRATIC_SPEC

EIGENVALUES = QUADRATIC_SPEC["benchmark"]["eigenvalues"]
BASE_SPEC = QUADRATIC_SPEC | {"optimizer": "nag", "mu_max": 0.95, "epsilon": [0.01, 0.02]}
LENGTHS = [50, 100, 200]
WSD = {"name": "wsd", "decay": 0.2}
SUTSKEVER = {"name": "sutskever", "period": 10}


def assert_curves_match_oracle(harness, result, **settings):
    assert result.state == "succeeded"
    for cell in result.cells:
        values = {"updates": 40, "finish": 0} | cell.swept_values
        arguments = (EIGENVALUES, "nag", cell.mu_max, cell.epsilon, values["updates"])
        losses = oracles.compute_quadratic_curve(*arguments, finish=values["finish"], **settings)
        for run in cell.runs:
            curve = {point.update: point.values["loss"] for point in harness.get_curve(run)}
            points = [-(-index * len(losses) // 20) for index in range(1, 21)]
            assert curve == pytest.approx({update: losses[update - 1] for update in points}, rel=1e-9)


@pytest.mark.parametrize(("backend", "max_chunks"), [("auto", 17), ("reference", None)])
def test_wsd_lengths_cost_the_longest_run_plus_the_decays(harness, backend, max_chunks):
    spec = BASE_SPEC | {"updates": LENGTHS, "epsilon_schedule": WSD, "backend": backend}
    result = harness.run_sweep(spec, max_chunks)
    assert_curves_match_oracle(harness, result, rate_schedule=WSD)
    assert result.updates_trained == pytest.approx(2 * (200 + 10 + 20), abs=4)


def test_finish_branches_at_momentum_reduction(harness):
    result = harness.run_sweep(BASE_SPEC | {"finish": [0, 5, 10], "seeds": 2})
    assert_curves_match_oracle(harness, result)
    assert result.updates_trained == 2 * 2 * (40 + 5 + 10)


def test_mu_max_branches_where_the_schedule_exceeds_it(harness):
    # The schedule is 0.5, 0.75, 0.833 and 0.875 for ten updates each, so 0.875 and 0.9 are the same run.
    result = harness.run_sweep(BASE_SPEC | {"momentum_schedule": SUTSKEVER, "mu_max": [0.6, 0.8, 0.875, 0.9]})
    assert_curves_match_oracle(harness, result, schedule=SUTSKEVER)
    assert result.updates_trained == 2 * (40 + 30 + 20)


def test_race_over_lengths_trains_no_prefix_twice(harness):
    result = harness.run_sweep(BASE_SPEC | {"updates": LENGTHS, "mu_max": 0.5, "search": "race"})
    assert result.state == "succeeded"
    assert result.updates_trained <= 2 * (200 + 2)


def test_plan_counts_a_shared_prefix_once():
    plan = plan_spec_dict(BASE_SPEC | {"finish": [0, 5, 10], "seeds": 2})
    assert summarize_plan(plan, cores=1).updates == 2 * 2 * (40 + 5 + 10)


def test_cosine_lengths_share_nothing(harness):
    result = harness.run_sweep(BASE_SPEC | {"updates": LENGTHS, "epsilon_schedule": "cosine"})
    assert_curves_match_oracle(harness, result, rate_schedule={"name": "cosine"})
    assert result.updates_trained == 2 * sum(LENGTHS)


def test_worker_death_within_a_prefix_loses_only_its_slice(harness):
    sweep_id = harness.submit(BASE_SPEC | {"updates": LENGTHS, "epsilon_schedule": WSD})
    harness.train(harness.take_assignment(), max_chunks=5)
    harness.dispatcher.handle_worker_death(harness.take_assignment().slice.id, "killed")
    harness.synchronize()
    harness.restart()
    harness.train_all_slices()
    result = harness.service.get_result(sweep_id)
    assert_curves_match_oracle(harness, result, rate_schedule=WSD)
    assert result.updates_trained == pytest.approx(2 * (200 + 10 + 20), abs=4)


@pytest.mark.parametrize(
    "fields", [{}, {"search": "race"}, pytest.param({"select": "best"}, marks=pytest.mark.slow)], ids=repr
)
def test_curves_equal_those_of_separate_sweeps(tmp_path, fields):
    """The lengths have different points and evaluation subsets, and the largest learning rate diverges."""
    benchmark = {"name": "addition", "length": 10, "hidden": 2}
    spec = {"benchmark": benchmark, "optimizer": "cm", "mu_max": 0.9, "epsilon": [1e-4, 1e30], "seeds": 1} | fields
    spec |= {"momentum_schedule": "constant", "finish": 0, "batch_size": 2000, "precision": "float64"}

    def train_curves(name, lengths):
        harness = InProcessService(tmp_path / name, tmp_path)
        cells = harness.run_sweep(spec | {"updates": lengths}).cells
        runs = [run for cell in cells for run in cell.runs]
        return [(run.state, run.initial_value, [(p.update, p.values) for p in harness.get_curve(run)]) for run in runs]

    assert train_curves("shared", [30, 90]) == train_curves("short", 30) + train_curves("long", 90)


def test_seconds_increase_across_slices(harness):
    result = harness.run_sweep(BASE_SPEC | {"updates": LENGTHS}, max_chunks=4)
    for cell in result.cells:
        seconds = [point.seconds for point in harness.get_curve(cell.runs[0])]
        assert 0 < seconds[0] < seconds[-1]
        assert seconds == sorted(seconds)


@given(
    st.fixed_dictionaries(
        {
            "updates": st.lists(st.integers(5, 120), min_size=1, max_size=3, unique=True),
            "mu_max": st.lists(st.sampled_from([0.5, 0.8, 0.92, 0.99]), min_size=1, max_size=3, unique=True),
            "finish": st.lists(st.integers(0, 4), min_size=1, max_size=2, unique=True),
            "warmup": st.lists(st.integers(0, 4), min_size=1, max_size=2, unique=True),
        }
    ),
    st.sampled_from([{"name": "constant"}, {"name": "nesterov"}, {"name": "sutskever", "period": 3}]),
    st.sampled_from([{"name": "constant"}, {"name": "cosine"}, WSD]),
)
def test_cells_with_an_equal_prefix_have_equal_losses_up_to_its_end(axes, schedule, rate_schedule):
    cells = plan_spec_dict(BASE_SPEC | axes | {"momentum_schedule": schedule, "epsilon_schedule": rate_schedule}).cells
    losses_by_prefix = {}
    for index, prefixes in find_shared_prefixes(cells).items():
        values = cells[index].values
        arguments = (values["mu_max"], values["epsilon"], values["updates"], schedule, values["finish"])
        losses = oracles.compute_quadratic_curve(EIGENVALUES, "nag", *arguments, rate_schedule, values["warmup"])
        assert prefixes == sorted(set(prefixes))
        for prefix in prefixes:
            assert prefix.end_update < values["updates"]
            prefix_losses = losses[: prefix.end_update]
            assert losses_by_prefix.setdefault(prefix, prefix_losses) == pytest.approx(prefix_losses, rel=1e-9)
