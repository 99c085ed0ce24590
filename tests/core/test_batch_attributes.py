"""A stack or a graph copies only a batch's items, so a batch with attributes must use the reference backend."""

from collections import OrderedDict, UserDict

import torch

from headway_workers.core.structured_loader import find_unstackable_batch_reason


class WeightedBatch(dict):
    def __init__(self, weight, **items):
        super().__init__(**items)
        self.weight = weight


def test_only_a_container_with_attributes_is_unstackable():
    x = torch.ones(2)
    for batch in ({"x": x}, OrderedDict(x=x), UserDict(x=x), WeightedBatch(None, x=x)):
        assert find_unstackable_batch_reason([batch, batch]) is None
    reason = find_unstackable_batch_reason([(WeightedBatch(weight, x=x), x) for weight in (0.3, 0.7)])
    assert reason == "its batches hold a WeightedBatch with the attribute weight"
