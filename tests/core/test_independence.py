"""A run's results do not depend on its stack or on its slice boundaries."""

import pytest

from support.in_process import InProcessService, build_stack, get_scores
from support.small_curves import small_curves  # noqa: F401

SPECS = {
    "noisy quadratic": {"benchmark": {"name": "quadratic", "noise": 0.3}},
    "dropout and batch norm": {"benchmark": {"name": "toy", "dropout": 0.3}},
    "batch norm": {"benchmark": "toy"},
    "autoencoder": {"benchmark": {"name": "curves", "layers": [8, 3], "cases": 100}, "batch_size": 16, "finish": 5},
    "recurrent": {"benchmark": {"name": "addition", "length": 10, "hidden": 6}, "batch_size": 8},
}
GRID_SPEC = {"optimizer": ["cm", "nag"], "mu_max": 0.9, "epsilon": [0.003, 1e300], "seeds": [3, 7], "cache": False}
SHORT_RUN_SPEC = {"updates": 24, "eval_every": 6, "eval_cases": 20, "precision": "float64"}


@pytest.mark.parametrize("name", SPECS)
def test_scores_are_independent_of_stacking_slicing_and_diverging_runs(toy_benchmarks, tmp_path, name):
    harness, spec = InProcessService(tmp_path, tmp_path, worker_count=1), GRID_SPEC | SHORT_RUN_SPEC | SPECS[name]
    unsliced_result, sliced_result = harness.run_sweep(spec), harness.run_sweep(spec, max_chunks=2)
    scores = get_scores(unsliced_result)
    assert [cell.state for cell in unsliced_result.cells] == ["finished", "diverged"] * 2
    assert get_scores(sliced_result) == pytest.approx(scores, rel=1e-10)
    assert sliced_result.updates_trained == unsliced_result.updates_trained
    for optimizer, seed in (("cm", 7), ("nag", 3)):
        single_result = harness.run_sweep(spec | {"optimizer": optimizer, "epsilon": 0.003, "seeds": [seed]})
        assert single_result.cells[0].mean == pytest.approx(scores[optimizer, 0.9, 0.003, seed], rel=1e-10)
    assert scores["nag", 0.9, 0.003, 3] != pytest.approx(scores["nag", 0.9, 0.003, 7], rel=1e-6)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "adagrad", "shb-dw", "hf", "hf-momentum"])
def test_optimizer_state_is_restored_between_slices(harness, optimizer):
    """The model has several parameters, whose order in a checkpoint is not their order in the model."""
    benchmark = {"name": "curves", "layers": [2], "cases": 16}
    spec = {"benchmark": benchmark, "optimizer": optimizer, "cache": False, "batch_size": 8} | SHORT_RUN_SPEC
    spec |= {"updates": 6, "eval_every": 3, "cg_steps": 3, "chunks": 2}
    spec |= {"diagnostics": {"gradient_lags": [1, 4]}}
    unsliced_run, sliced_run = (harness.run_sweep(spec, max_chunks).cells[0].runs[0] for max_chunks in (None, 1))
    expected = [point.values for point in harness.get_curve(unsliced_run)]
    assert [point.values for point in harness.get_curve(sliced_run)] == expected


def test_dropout_mask_differs_per_update_and_seed(toy_benchmarks):
    masks = []
    for seed in (0, 1):
        stack = build_stack({"benchmark": {"name": "toy", "dropout": 0.5}, "seeds": [seed]})
        dropout = stack.context.template[3]
        dropout.register_forward_pre_hook(lambda module, inputs: (inputs[0] * 0 + 1,))
        dropout.register_forward_hook(lambda module, inputs, output: masks.append(str(output.tolist())))
        stack.run_updates(3)
    assert len(set(masks)) == len(masks) == 6


def test_seed_determines_initial_weights_and_each_epoch_is_a_new_permutation(toy_benchmarks):
    stack = build_stack({"benchmark": "toy", "epsilon": [0.1, 0.2], "seeds": 2, "batch_size": 25})
    weights = stack.state_dict()["param/0.weight"]
    assert weights[0].equal(weights[1])
    assert not weights[1].equal(weights[2])
    (rows,) = stack.context.data.draw_batches([0, 1], 0, 8)
    epochs = [rows[start : start + 4, seed].flatten().tolist() for start in (0, 4) for seed in (0, 1)]
    assert all(sorted(epoch) == list(range(100)) for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 4
