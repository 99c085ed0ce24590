"""The modes in which a run's submodules train."""

import pytest
from torch import nn

from headway_workers.core.initialization import build_initialized_model
from headway_workers.options import ComponentConfig


class PretrainedModel(nn.Sequential):
    def save_pretrained(self, directory):
        """Marks a Hugging Face model."""


@pytest.mark.parametrize(
    ("module_class", "is_trainable", "is_dropout_active"),
    [(PretrainedModel, True, True), (PretrainedModel, False, False), (nn.Sequential, True, False)],
)
def test_only_a_fine_tuned_pretrained_submodule_leaves_evaluation_mode(module_class, is_trainable, is_dropout_active):
    def build_model():
        return nn.Sequential(module_class(nn.Linear(1, 1), nn.Dropout()).requires_grad_(is_trainable).eval())

    model = build_initialized_model(build_model, ComponentConfig("torch"), 0, None)
    assert model[0][1].training == is_dropout_active
