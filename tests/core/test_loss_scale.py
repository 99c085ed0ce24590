"""The loss scale of the recurrent tasks, and sweeps that were stored under its former default."""

import pytest
import torch
from torch.nn import functional

from headway.db.tables import Sweep
from headway.exports.optimizer import render_optimizer_file
from support.in_process import build_stack, get_run_params, get_scores

BATCH_SIZE, LENGTH = 6, 21
BENCHMARK = {"name": "memorization-5", "length": LENGTH, "hidden": 3}
SPEC = {"optimizer": "sgd", "epsilon": 1e-3, "updates": 4, "batch_size": BATCH_SIZE, "seeds": 1, "metric": "loss"}


@pytest.mark.parametrize("name", ["memorization-5", "memorization-20"])
@pytest.mark.parametrize(
    ("options", "divisor"), [({}, LENGTH), ({"reduction": "sum"}, 1), ({"reduction": "mean"}, BATCH_SIZE)]
)
def test_update_follows_the_gradient_of_the_scaled_cross_entropy(name, options, divisor):
    stack = build_stack(SPEC | {"benchmark": BENCHMARK | {"name": name} | options, "precision": "float64"})
    model = stack.context.build_model(0)
    model.load_state_dict(get_run_params(stack))
    inputs, targets = stack.context.data.load_batch(0, 0)
    (functional.cross_entropy(model(inputs).mT, targets, reduction="sum") / divisor).backward()
    torch.optim.SGD(model.parameters(), lr=1e-3).step()
    stack.run_updates(1)
    torch.testing.assert_close(get_run_params(stack), dict(model.state_dict()), rtol=1e-10, atol=1e-12)


def test_step_mean_equals_sum_with_one_scored_step():
    benchmark = BENCHMARK | {"name": "addition", "reduction": "step-mean"}
    assert build_stack(SPEC | {"benchmark": benchmark}).context.loss_scale == BATCH_SIZE


def test_trainings_are_reused_only_at_the_same_scale(harness):
    harness.run_sweep(SPEC | {"benchmark": BENCHMARK | {"reduction": "sum"}})
    assert harness.run_sweep(SPEC | {"benchmark": BENCHMARK}).updates_trained == 4
    assert harness.run_sweep(SPEC | {"benchmark": BENCHMARK | {"reduction": "step-mean"}}).updates_trained == 0


@pytest.mark.parametrize("is_former_sweep", [True, False])
def test_stored_sweep_resumes_and_extends_at_its_own_scale(harness, is_former_sweep):
    reduction, spec = "sum" if is_former_sweep else "step-mean", SPEC | {"eval_every": 2, "cache": False}
    sweep_id = harness.submit(spec | {"benchmark": BENCHMARK | ({"reduction": "sum"} if is_former_sweep else {})})
    if is_former_sweep:
        with harness.service.database.write() as session:
            sweep = session.get_one(Sweep, sweep_id)
            sweep.spec = sweep.spec | {"benchmark": BENCHMARK}
    harness.train(harness.take_assignment(), max_chunks=1)
    harness.service.cancel_sweep(sweep_id)
    harness.service.resume_sweep(sweep_id)
    for extension in (b"epsilon: [0.01]", b"seeds: [1]"):
        harness.service.extend_sweep(sweep_id, extension)
        harness.train_all_slices()
    fields = {"benchmark": BENCHMARK | {"reduction": reduction}, "epsilon": [1e-3, 1e-2], "seeds": 2}
    expected = get_scores(harness.run_sweep(spec | fields))
    assert len(expected) == 4
    assert get_scores(harness.service.get_result(sweep_id)) == pytest.approx(expected)


def test_exported_optimizer_names_the_loss_scale():
    stack = build_stack(SPEC | {"benchmark": BENCHMARK})
    source = render_optimizer_file(stack.context.workload, stack.runs[0], {})
    assert "# the sum over the batch of the mean over the scored steps\n" in source
