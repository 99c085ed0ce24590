"""A specialized stacked model for a sequence of linear layers and activations, with an explicit backward pass."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from headway_workers.core.kernels.activations import ACTIVATIONS, Activation
from headway_workers.core.kernels.matmul import matmul
from headway_workers.core.losses import Loss
from headway_workers.core.models.base import Batch, StackedModel
from headway_workers.core.task import Params


@dataclass
class _Layer:
    weight: str  # parameter name
    bias: str  # parameter name
    activation: Activation | None = None


def extract_dense_layers(model: nn.Module) -> list[_Layer] | None:
    """Return the layers of `model`, or None if `DenseModel` does not support it."""
    if type(model) is not nn.Sequential:
        return None
    layers: list[_Layer] = []
    for name, module in model._modules.items():
        if type(module) is nn.Linear and module.bias is not None:
            layers.append(_Layer(f"{name}.weight", f"{name}.bias"))
        elif type(module) in ACTIVATIONS and layers and layers[-1].activation is None:
            layers[-1].activation = ACTIVATIONS[type(module)]
        else:
            return None
    trainable_names = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    is_supported = layers and layers[-1].activation is None and len(trainable_names) == 2 * len(layers)
    return layers if is_supported else None


def _multiply_by_seed(left: Tensor, x: Tensor, run_counts: tuple[int, ...]) -> Tensor:
    """Return `left` [run, row, k] times its seed's `x` [seed, k, n], with all the rows of a seed in one product."""
    if len(set(run_counts)) <= 1:  # an empty tuple means equal counts
        product = matmul(left.reshape(x.shape[0], -1, left.shape[2]), x)
    else:
        pairs = zip(left.split(list(run_counts)), x.split(1), strict=True)
        product = torch.cat([matmul(rows.reshape(1, -1, left.shape[2]), batch) for rows, batch in pairs], 1)
    return product.reshape(*left.shape[:2], -1)


class DenseModel(StackedModel):
    """A stacked MLP. Runs with the same seed share a batch, so their first layers are one matrix product."""

    should_group_by_seed = True

    def __init__(self, layers: list[_Layer], loss: Loss) -> None:
        self.layers, self.loss = layers, loss

    def _compute_activations(self, params: Params, inputs: Tensor, run_counts: tuple[int, ...]) -> list[Tensor]:
        activations = [inputs]
        for layer in self.layers:
            weight, bias = params[layer.weight], params[layer.bias]
            if activations[-1].shape[0] < weight.shape[0]:
                z = _multiply_by_seed(weight, inputs.mT, run_counts).add_(bias[..., None]).mT
            else:
                z = matmul(activations[-1], weight.mT, bias)
            activations.append(z if layer.activation is None else layer.activation.apply(z))
        return activations

    def compute_outputs(self, params: Params, buffers: Params, inputs: Tensor) -> Tensor:
        return self._compute_activations(params, inputs[None], (len(params[self.layers[0].weight]),))[-1]

    def _iter_deltas(
        self, params: Params, activations: list[Tensor], delta: Tensor
    ) -> Iterator[tuple[_Layer, Tensor, Tensor]]:
        """Backpropagate the output `delta`, yielding each layer with its delta and its inputs.

        A layer's parameters are not read after it is yielded.
        """
        for depth in reversed(range(len(self.layers))):
            layer_delta = delta
            if depth:
                delta = matmul(delta, params[self.layers[depth].weight])
                if activation := self.layers[depth - 1].activation:
                    delta = activation.backward(delta, activations[depth])
            yield self.layers[depth], layer_delta, activations[depth]

    @staticmethod
    def sum_gradients(deltas: Iterable[tuple[_Layer, Tensor, Tensor]], run_counts: tuple[int, ...]) -> Params:
        gradients = {}
        for layer, delta, inputs in deltas:
            is_shared = inputs.shape[0] < delta.shape[0]
            left = delta.mT
            gradients[layer.weight] = _multiply_by_seed(left, inputs, run_counts) if is_shared else matmul(left, inputs)
            gradients[layer.bias] = delta.sum(1)
        return gradients

    def iter_loss_deltas(self, params: Params, batch: Batch, scale: float) -> Iterator[tuple[_Layer, Tensor, Tensor]]:
        """Yield each layer, from the last, with its inputs and the delta of `scale` times the mean loss."""
        activations = self._compute_activations(params, batch.inputs, batch.run_counts)
        delta = self.loss.compute_gradient(activations[-1], batch.expand_to_runs(batch.targets))
        return self._iter_deltas(params, activations, delta.mul_(scale / batch.inputs.shape[1]))

    def compute_gradient(self, params: Params, buffers: Params, batch: Batch, scale: float) -> Params:
        return self.sum_gradients(self.iter_loss_deltas(params, batch, scale), batch.run_counts)

    def compute_squared_gradient(self, params: Params, batch: Batch) -> Params:
        """Return the mean of the squared per-sample gradients, each of which is an outer product."""
        activations = self._compute_activations(params, batch.inputs, batch.run_counts)
        output_delta = self.loss.compute_gradient(activations[-1], batch.expand_to_runs(batch.targets))
        deltas = self._iter_deltas(params, activations, output_delta)
        squares = ((layer, delta.square() / delta.shape[1], inputs.square()) for layer, delta, inputs in deltas)
        return self.sum_gradients(squares, batch.run_counts)

    def build_gauss_newton_product(self, params: Params, batch: Batch, scale: float) -> Callable[[Params], Params]:
        """Return the product with the Gauss-Newton matrix of a stack of one run (Schraudolph, 2002)."""
        activations = self._compute_activations(params, batch.inputs, batch.run_counts)
        multiply_hessian = self.loss.build_hessian_product(activations.pop(), batch.targets)

        def multiply_gauss_newton(v: Params) -> Params:
            tangent = None
            for depth, layer in enumerate(self.layers):
                weight_term = matmul(activations[depth], v[layer.weight].mT, v[layer.bias])
                tangent = weight_term if tangent is None else weight_term.add_(matmul(tangent, params[layer.weight].mT))
                if layer.activation:
                    tangent = layer.activation.backward(tangent, activations[depth + 1])
            assert tangent is not None
            delta = multiply_hessian(tangent).mul_(scale / tangent.shape[1])
            return self.sum_gradients(self._iter_deltas(params, activations, delta), batch.run_counts)

        return multiply_gauss_newton
