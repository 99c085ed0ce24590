"""Fails when a change alters a run's results without incrementing `NUMERICS_VERSION`.

`numerics.json` holds the scores of each version. After an increment, add the scores from the failure message.
"""

import json
from pathlib import Path

import pytest

from headway_workers.version import NUMERICS_VERSION
from support.in_process import get_scores

BASE_SPEC = {"precision": "float64", "updates": 12, "batch_size": 8, "mu_max": 0.9, "epsilon": 0.01, "seeds": [3]}
SPECS = {
    "rules": {
        "benchmark": {"name": "quadratic", "noise": 0.1},
        "optimizer": ["sgd", "cm", "nag", "shb-dw", "adam", "adamw", "rmsprop", "adagrad", "hf", "hf-momentum"],
        "weight_decay": 0.1,
    },
    "schedules": {"benchmark": "quadratic", "optimizer": "nag", "epsilon_schedule": "cosine", "warmup": 3}
    | {"momentum_schedule": ["sutskever", "nesterov", "linear", "cosine"], "clip_norm": 0.5},
    "dense": {"benchmark": {"name": "curves", "layers": [4, 2], "cases": 40}, "optimizer": "nag", "validation": 0.2}
    | {"init": ["sparse", "glorot"], "metric": "val_loss"},
    "rnn": {"benchmark": {"name": "addition", "length": 10, "hidden": 4}, "optimizer": "cm", "metric": "loss"},
    "dropout": {"benchmark": {"name": "toy", "dropout": 0.3}, "optimizer": "nag", "epsilon": [0.01, 0.1]},
}


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.usefixtures("toy_benchmarks")
def test_scores_match_the_declared_numerics_version(harness, name):
    actual = list(get_scores(harness.run_sweep(BASE_SPEC | SPECS[name])).values())
    expected = json.loads(Path(__file__).with_name("numerics.json").read_text()).get(str(NUMERICS_VERSION), {})
    assert actual == pytest.approx(expected.get(name), rel=1e-6), f"{name}: {actual}"
