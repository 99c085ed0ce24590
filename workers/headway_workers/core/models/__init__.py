"""Stacked models: a generic implementation, and faster specialized ones with the same results."""

from torch import nn

from headway_workers.core.layers import TanhRNN
from headway_workers.core.losses import Loss
from headway_workers.core.models.base import StackedModel
from headway_workers.core.models.compute_loss import BatchMetrics, ComputeLossModel
from headway_workers.core.models.dense import DenseModel, extract_dense_layers
from headway_workers.core.models.persistent_rnn import list_persistent_models
from headway_workers.core.models.rnn import RnnModel
from headway_workers.core.models.vmap import VmapModel
from headway_workers.core.task import Measure


def build_stacked_model(
    model: nn.Module, loss: Measure | None, precision: str, compute_metrics: BatchMetrics | None = None
) -> StackedModel:
    """Return the fastest implementation for `model` and `precision`. Without `loss`, it uses `compute_metrics`."""
    if loss is None:
        assert compute_metrics
        return ComputeLossModel(model, compute_metrics, use_autocast=precision == "bfloat16")
    if isinstance(loss, Loss) and precision != "bfloat16":
        if layers := extract_dense_layers(model):
            return DenseModel(layers, loss)
        if type(model) is TanhRNN:
            return RnnModel(model, loss)
    return VmapModel(model, loss, use_autocast=precision == "bfloat16")


def list_fused_models(model: nn.Module, loss: Measure | None, allow_tf32: bool) -> dict[str, StackedModel]:
    """Return the implementations of a float32 `model` that use Triton kernels, by a name for logs."""
    return list_persistent_models(model, loss, allow_tf32) if type(model) is TanhRNN and isinstance(loss, Loss) else {}
