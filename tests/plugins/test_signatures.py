"""Options that are derived from signatures, and the signatures and values of optimizers and schedules."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from headway import optimizer, schedule
from headway_spaces.errors import SpecError
from headway_spaces.spec.validators import parse_scalar
from headway_workers.plugin_error import PluginError
from headway_workers.signatures import parse_options


def test_strings_are_options_unless_the_default_is_secret_or_long(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_sesame")

    def example(a="x", b: str | None = None, c=("x", "y"), token="hf_sesame", prompt="x" * 1001, path=Path()): ...

    options = parse_options(example)
    assert [(option.name, option.value_type, option.is_list) for option in options] == [
        ("a", str, False),
        ("b", str, False),
        ("c", str, True),
    ]
    assert parse_scalar("a", "x" * 1000, options[0]) == "x" * 1000
    with pytest.raises(SpecError, match="1000 characters"):
        parse_scalar("a", "x" * 1001, options[0])


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        (optimizer(lambda lr, momentum: None), "must receive model"),
        (optimizer(lambda model, lr, beta: None), "Parameter beta .* needs a default"),
        (schedule(lambda update, offset=100: 1), "must receive update and update_count"),
    ],
)
def test_invalid_signature_is_rejected(declaration, message):
    with pytest.raises(PluginError, match=message):
        declaration.get_options()


def test_optimizer_class_cannot_be_decorated():
    with pytest.raises(TypeError, match="expected a function"):
        optimizer(torch.optim.SGD)


@pytest.mark.parametrize("value", [None, "1", math.nan, math.inf, -1e-9, 1j, [1.0], np.ones(2), torch.ones(2)])
def test_invalid_factor_is_rejected(value):
    with pytest.raises(PluginError, match="finite number of at least 0"):
        schedule(lambda update, update_count: value).compute_factors(np.zeros(1), 1)


@given(st.lists(st.integers(0, 30), max_size=8), st.integers(1, 20), st.sampled_from([int, np.float32, torch.tensor]))
def test_factors_follow_the_order_of_updates_and_stay_within_the_run(updates, update_count, convert):
    declaration = schedule(lambda update, count: convert(range(count)[update]))
    factors = declaration.compute_factors(np.array(updates, dtype=float), update_count)
    assert factors.tolist() == [min(update, update_count - 1) for update in updates]
