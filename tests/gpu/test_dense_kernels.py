"""The fused dense kernels on a GPU, against float64 autograd."""

import pytest
import torch
from torch import nn

from headway_workers.core.steppers import FUSED_DENSE, list_fused_updates
from support.dense_stacks import ELEMENTWISE_RULES, DenseStack

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

UPDATE_COUNT, TF32_TOLERANCE = 4, 5e-2  # TF32 rounding alone gives a relative error of 6e-3 on LAYERS
# Wide and narrow layers, with aligned and unaligned inputs.
LAYERS = (784, 200, nn.Sigmoid, 25, 100, nn.Sigmoid, 784)
TF32_FIELDS = {"device": "cuda", "seeds": (4, 2, 2), "batch_size": 200, "workload_fields": {"allow_tf32": True}}


@torch.no_grad()
def apply_fused_updates(stack, should_capture=False):
    """With `should_capture`, every update but the first is replayed from a CUDA graph."""
    update = list_fused_updates(stack.state, stack.stepper)[FUSED_DENSE]()
    for index, (schedule, draws) in enumerate(stack.iter_updates(UPDATE_COUNT)):
        if should_capture and index:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                update.apply(schedule, schedule, draws)
            graph.replay()
        else:
            update.apply(schedule, schedule, draws)
        torch.cuda.synchronize()
    return stack


@pytest.mark.parametrize("rule", ELEMENTWISE_RULES)
def test_each_rule_matches_autograd_in_float32(rule):
    stack = DenseStack((5, 3), rule, device="cuda", group_scales={"0.weight": (0.5, 2.0)})
    assert apply_fused_updates(stack).measure_error(UPDATE_COUNT) < 1e-3


def test_a_classifier_of_odd_shapes_matches_autograd_in_float32():
    stack = DenseStack((3, 67, nn.ReLU, 6, nn.Tanh, 3), loss="softmax", seeds=(4, 2, 2), batch_size=33, device="cuda")
    assert apply_fused_updates(stack).measure_error(UPDATE_COUNT) < 1e-3


def test_concurrent_streams_in_a_graph_match_autograd_and_eager_launches():
    captured = apply_fused_updates(DenseStack(LAYERS, loss="logistic", **TF32_FIELDS), should_capture=True)
    assert captured.measure_error(UPDATE_COUNT) < TF32_TOLERANCE
    eager = apply_fused_updates(DenseStack(LAYERS, loss="logistic", **TF32_FIELDS))
    torch.testing.assert_close(captured.state.params, eager.state.params, rtol=0, atol=0)


@pytest.mark.parametrize("index", range(3))
def test_each_tile_matches_autograd(index, monkeypatch):
    from headway_workers.core.kernels import fused_layer

    if torch.cuda.get_device_properties(0).shared_memory_per_block_optin < 160 * 1024 and index:
        pytest.skip("the tile exceeds this GPU's shared memory")
    monkeypatch.setattr(fused_layer, "PROPAGATION_TILES", [fused_layer.PROPAGATION_TILES[index]])
    monkeypatch.setattr(fused_layer, "UPDATE_TILES", [fused_layer.UPDATE_TILES[index]])
    stack = DenseStack(LAYERS, loss="logistic", **TF32_FIELDS)
    assert apply_fused_updates(stack).measure_error(UPDATE_COUNT) < TF32_TOLERANCE
