"""The checks at submission share their models, without seeing each other's side effects."""

from collections import Counter

import pytest
import torch
from torch import nn

from headway import Task
from headway_workers.plugin_error import PluginError
from headway_workers.plugins import profiling
from headway_workers.plugins.metrics import build_metrics


def profile_model(build_model, **fields):
    task = Task(build_model, nn.CrossEntropyLoss(), train=(torch.randn(8, 4), torch.arange(8) % 2), **fields)
    return profiling.profile_task(task, build_metrics(task, {}), False)


class TrainingCacheNet(nn.Linear):
    """Cannot be evaluated before a training pass."""

    def forward(self, inputs):
        if self.training:
            self.offset = inputs.mean()
        return super().forward(inputs - self.offset)


class SparseStateNet(nn.Linear):
    """Modifies a sparse tensor in training, which a snapshot cannot undo."""

    def __init__(self):
        super().__init__(4, 2)
        self.counts = torch.eye(2).to_sparse()

    def forward(self, inputs):
        if self.training:
            self.counts.mul_(2)
        return super().forward(inputs)


def test_checks_build_two_models_besides_the_resumption_check(monkeypatch):
    call_counts, initialize = Counter(), nn.Linear.reset_parameters
    monkeypatch.setattr(nn.Linear, "reset_parameters", lambda self: call_counts.update(["build"]) or initialize(self))
    monkeypatch.setattr(profiling, "_check_stackability", lambda *_: "a reason")
    profile_model(lambda: nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2)))
    assert call_counts == {"build": 2 + 3}


def test_evaluation_check_does_not_see_state_from_training_check():
    with pytest.raises(AttributeError, match="offset"):
        profile_model(lambda: TrainingCacheNet(4, 2))


def test_model_is_rebuilt_if_its_state_cannot_be_restored(monkeypatch):
    monkeypatch.setattr(profiling, "validate_resumption", lambda *_: None)
    assert profile_model(SparseStateNet).model.unstackable_reason == "model.counts is a sparse tensor"


def test_factory_that_caches_its_module_in_a_closure_is_rejected():
    cache = {}
    with pytest.raises(PluginError, match="same module on each call"):
        profile_model(lambda: cache.setdefault("model", nn.Linear(4, 2)))


def test_factory_with_side_effects_starts_from_its_initial_state():
    seeds = []

    def build_model():
        seeds.append(torch.manual_seed(len(seeds)).initial_seed())
        return nn.Linear(4, 2)

    assert "same weights" in profile_model(build_model).dataset.note
    assert seeds == []
