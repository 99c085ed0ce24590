"""The sequence generators of the recurrent tasks, and the CIFAR-10 augmentation."""

import numpy as np
import pytest
import torch

from headway_workers.tasks.resnets import CropAndFlip
from headway_workers.tasks.sequences import ArithmeticGenerator, MemorizationGenerator


def draw_batch(generator, sample_count=4000):
    return generator.batch(*map(torch.from_numpy, generator.draw(np.random.default_rng(0), sample_count)))


@pytest.mark.parametrize(
    ("name", "expected_error", "tolerance"),
    [
        ("addition", 0.846, 0.011),
        ("multiplication", 0.889, 0.01),
        ("memorization-5", 2.5, 0.035),
        ("memorization-20", 8.0, 0.04),
    ],
)
def test_constant_prediction_matches_the_published_error(harness, name, expected_error, tolerance):
    """With zero weights the network outputs its bias. The tolerances are three standard errors."""
    spec = {"benchmark": {"name": name, "hidden": 1}, "optimizer": "sgd", "epsilon": 1e-30, "init_scale": 0}
    result = harness.run_sweep(spec | {"updates": 1, "seeds": 1})
    assert result.best[0].mean == pytest.approx(expected_error, abs=tolerance)


@pytest.mark.parametrize(("name", "operation"), [("addition", lambda u, v: (u + v) / 2), ("multiplication", torch.mul)])
def test_arithmetic_marker_and_target_steps_match_the_paper(name, operation):
    inputs, targets = draw_batch(ArithmeticGenerator(name, 80))
    marker_indices = (inputs[..., 1] > 0).nonzero()[:, 1].view(-1, 2)
    assert set(marker_indices[:, 0].tolist()) == set(range(8))
    assert set(marker_indices[:, 1].tolist()) == set(range(8, 40))
    assert set((80 + targets[..., 1].argmax(1)).tolist()) == set(range(80, 88))
    torch.testing.assert_close(targets[:, 0, 0], operation(*(inputs[..., 0] + 0.5).gather(1, marker_indices).T))
    assert inputs.mean((0, 1)).abs().max() < 0.002


def test_memorization_targets_repeat_the_prefix_after_the_cue():
    inputs, targets = draw_batch(MemorizationGenerator(10, 5, 80))
    sequence = inputs.argmax(2)
    assert sequence[:, :10].equal(targets[:, 70:])
    assert (sequence[:, 10:] == torch.tensor([4] * 59 + [3] + [4] * 10)).all()
    assert (targets[:, :70] == 4).all()
    assert inputs.mean((0, 1)).abs().max() < 0.002


def test_sum_reduction_equals_mean_with_learning_rate_times_batch_size(harness):
    spec = {
        "optimizer": "nag",
        "mu_max": 0.9,
        "metric": "loss",
        "updates": 10,
        "seeds": 1,
        "batch_size": 20,
        "eval_at": 10,
    }
    benchmark = {"name": "addition", "length": 10, "hidden": 4}
    sum_result = harness.run_sweep(spec | {"benchmark": benchmark, "epsilon": 1e-3})
    mean_result = harness.run_sweep(spec | {"benchmark": benchmark | {"reduction": "mean"}, "epsilon": 2e-2})
    assert sum_result.best[0].mean == pytest.approx(mean_result.best[0].mean, rel=1e-5)


def test_crops_and_flips_match_numpy():
    rng = np.random.default_rng(0)
    images, (offsets, flip_flags) = rng.integers(1, 256, (300, 32, 32, 3), np.uint8), CropAndFlip().draw(rng, 300)
    assert set(offsets.ravel()) == set(range(9))
    assert 0.4 < flip_flags.mean() < 0.6
    outputs = CropAndFlip().apply(*map(torch.from_numpy, (images, offsets, flip_flags))).numpy()
    for image, (top, left), is_flipped, actual in zip(images, offsets, flip_flags, outputs, strict=True):
        window = np.pad(image, [(4, 4), (4, 4), (0, 0)])[top : top + 32, left : left + 32]
        np.testing.assert_array_equal(actual, window[:, ::-1] if is_flipped else window)
