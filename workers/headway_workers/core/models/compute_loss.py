"""The stacked model of a task with `compute_loss`."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from headway_workers.core.batches import copy_batch
from headway_workers.core.models.base import map_tensors
from headway_workers.core.models.vmap import VmapModel
from headway_workers.core.task import Params

BatchMetrics = Callable[[nn.Module, Any], Mapping[str, Any]]  # maps a model and a batch to means, including `loss`


class _MetricsModule(nn.Module):
    """Calls `compute_metrics` in `forward`, so that `functional_call` also covers its access to the parameters."""

    def __init__(self, model: nn.Module, compute_metrics: BatchMetrics) -> None:
        super().__init__()
        self.model, self.compute_metrics = model, compute_metrics

    def forward(self, batch: Any) -> Mapping[str, Any]:
        return self.compute_metrics(self.model, batch)


class ComputeLossModel(VmapModel):
    """Vectorizes `compute_metrics(model, batch)`."""

    def __init__(self, model: nn.Module, compute_metrics: BatchMetrics, use_autocast: bool = False) -> None:
        super().__init__(model, None, use_autocast)
        self._metrics_module = _MetricsModule(model, compute_metrics)

    def _call_metrics_module(self, tensors: Params, batch: Any) -> Mapping[str, Any]:
        prefixed_tensors = {f"model.{name}": tensor for name, tensor in tensors.items()}
        with self._enable_autocast(tensors):
            return functional_call(self._metrics_module, prefixed_tensors, (batch,), tie_weights=self._has_tied_weights)

    def _compute_loss(self, tensors: Params, batch: Any) -> Tensor:
        return self._call_metrics_module(tensors, batch)["loss"]

    def compute_batch_metrics(self, params: Params, buffers: Params, batch: Any) -> Params:
        def compute_metrics(tensors: Params, batch: Any) -> Params:
            means = self._call_metrics_module(tensors, batch)
            return {name: torch.as_tensor(mean, dtype=torch.float64).reshape(()) for name, mean in means.items()}

        shared_batch = map_tensors(lambda tensor: tensor[None], copy_batch(batch))
        with self._use_evaluation_mode():
            return self._map_runs(compute_metrics, params, buffers, shared_batch)
