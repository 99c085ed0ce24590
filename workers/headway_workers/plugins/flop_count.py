"""Counts the floating-point operations of a forward pass with torch's `FlopCounterMode`."""

import inspect
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, _FlopCounterMode


class _EagerCounterMode(_FlopCounterMode):
    """The dispatch mode of `FlopCounterMode`, without the wrapper whose first call imports `torch._dynamo`."""

    __torch_dispatch__ = inspect.unwrap(_FlopCounterMode.__torch_dispatch__)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def _count_rnn_layer_flops(
    input_shape: Sequence[int],
    input_weight_shape: Sequence[int],
    hidden_weight_shape: Sequence[int],
    *_: Any,
    **__: Any,
) -> int:
    """Return the FLOPs of one layer and direction of the fused CPU operator of `nn.LSTM`."""
    return 2 * math.prod(input_shape[:-1]) * (math.prod(input_weight_shape) + math.prod(hidden_weight_shape))


def count_flops(function: Callable[[], object]) -> int:
    """Call `function`, and return the FLOPs of its matrix products, convolutions and attention, all counted as dense.

    Return 0 if it raises, since the counter does not support every operator.
    """
    counter = FlopCounterMode(display=False, custom_mapping={torch.ops.aten.mkldnn_rnn_layer: _count_rnn_layer_flops})
    stance = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
    # Entering `counter` itself would also register global module hooks, which only its per-module table needs.
    try:
        with stance, warnings.catch_warnings(action="ignore"), _EagerCounterMode(counter):
            function()
    except Exception:
        return 0
    return counter.get_total_flops()
