"""Specs of the quadratic benchmark, whose expected results `support.oracles` computes independently."""

import pytest

from support import oracles
from support.in_process import get_scores

QUADRATIC_SPEC = {"benchmark": {"name": "quadratic", "eigenvalues": [0.1, 1]}, "precision": "float64", "updates": 40}
GRID_SPEC = QUADRATIC_SPEC | {"optimizer": ["cm", "nag"], "mu_max": [0.3, 0.6, 0.9], "epsilon": [0.05, 0.2, 0.6]}
LONG_SPEC = GRID_SPEC | {"updates": 10**6}
ENDLESS_SPEC = GRID_SPEC | {"updates": 10**9}


def assert_matches_oracle(result, updates=40):
    """Assert that the sweep succeeded and that each finished run has the oracle's loss after `updates` updates."""
    assert result.state == "succeeded"
    assert get_scores(result)
    for (optimizer, mu_max, epsilon, _), score in get_scores(result).items():
        assert score == pytest.approx(oracles.compute_quadratic_loss([0.1, 1], optimizer, mu_max, epsilon, updates))
