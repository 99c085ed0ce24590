"""Loss, gradient and curvature of one run for Hessian-free optimization, on a flat parameter vector."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.func import functional_call, grad, vmap

from headway_workers.core.models.base import Batch
from headway_workers.core.models.dense import DenseModel
from headway_workers.core.steppers.base import StackState
from headway_workers.core.task import Params

ChunkSource = Callable[[], Iterable[tuple[Tensor, Tensor]]]  # yields inputs and targets, one chunk at a time

_MAX_GRADIENT_ELEMENTS = 2**24  # bounds the memory of per-sample gradients


class Curvature:
    """Derivatives of one run's loss. Every result is a mean over the samples of `iter_chunks`, without weight decay."""

    def __init__(self, stack: StackState) -> None:
        self._stack, self._context, self._loss_scale = stack, stack.context, stack.context.loss_scale
        self._buffers = stack.buffers | stack.backbone
        self._seed_indices = torch.zeros(1, dtype=torch.long, device=stack.context.device)

    def flatten_params(self, params: Params) -> Tensor:
        return torch.cat([params[name].flatten() for name in self._stack.params])

    def unflatten_params(self, vector: Tensor) -> Params:
        """Return the parameters as a stack of one run."""
        stack_params = self._stack.params
        segments = vector.split([tensor.numel() for tensor in stack_params.values()])
        return {name: segment.view_as(stack_params[name]) for name, segment in zip(stack_params, segments, strict=True)}

    def _average_over_chunks(self, function: Callable[[Tensor, Tensor], Tensor], iter_chunks: ChunkSource) -> Tensor:
        total, sample_count = torch.zeros((), device=self._context.device), 0
        for inputs, targets in iter_chunks():
            total, sample_count = total + len(inputs) * function(inputs, targets), sample_count + len(inputs)
        return total / sample_count

    def _compute_outputs(self, vector: Tensor, inputs: Tensor) -> Tensor:
        params = {name: tensor[0] for name, tensor in (self.unflatten_params(vector) | self._stack.buffers).items()}
        return functional_call(self._context.template, params | self._stack.backbone, (inputs,))

    def _compute_scaled_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        assert self._context.task.loss is not None
        return self._loss_scale * self._context.task.loss(outputs, targets)

    def compute_loss(self, theta: Tensor, iter_chunks: ChunkSource) -> float:
        model, params, buffers = self._context.stacked_model, self.unflatten_params(theta), self._buffers

        def compute_chunk_loss(inputs: Tensor, targets: Tensor) -> Tensor:
            return self._compute_scaled_loss(model.compute_outputs(params, buffers, inputs)[0], targets).double()

        return float(self._average_over_chunks(compute_chunk_loss, iter_chunks))

    def _build_batch(self, inputs: Tensor, targets: Tensor) -> Batch:
        return Batch((inputs[None], targets[None]), (1,), self._seed_indices)

    def compute_gradient(self, theta: Tensor, iter_chunks: ChunkSource) -> Tensor:
        model, params, buffers = self._context.stacked_model, self.unflatten_params(theta), self._buffers

        def compute_chunk_gradient(*chunk: Tensor) -> Tensor:
            gradients = model.compute_gradient(params, buffers, self._build_batch(*chunk), self._loss_scale)
            return self.flatten_params(gradients)

        return self._average_over_chunks(compute_chunk_gradient, iter_chunks)

    def compute_squared_gradient(self, theta: Tensor, iter_chunks: ChunkSource) -> Tensor:
        """Return the mean of the squared per-sample gradients."""
        model = self._context.stacked_model

        def compute_sample_loss(vector: Tensor, x: Tensor, y: Tensor) -> Tensor:
            return self._compute_scaled_loss(self._compute_outputs(vector, x[None]), y[None])

        def compute_chunk_squares(inputs: Tensor, targets: Tensor) -> Tensor:
            if isinstance(model, DenseModel):
                params, batch = self.unflatten_params(theta), self._build_batch(inputs, targets)
                return self._loss_scale**2 * self.flatten_params(model.compute_squared_gradient(params, batch))
            segment_size = max(1, _MAX_GRADIENT_ELEMENTS // len(theta))
            segments = zip(inputs.split(segment_size), targets.split(segment_size), strict=True)
            compute_gradients = vmap(grad(compute_sample_loss), (None, 0, 0))
            squares = (compute_gradients(theta, *segment).square().sum(0) for segment in segments)
            return sum(squares, torch.zeros_like(theta)) / len(inputs)

        return self._average_over_chunks(compute_chunk_squares, iter_chunks)

    def build_gauss_newton_product(self, theta: Tensor, iter_chunks: ChunkSource) -> Callable[[Tensor], Tensor]:
        """Return v -> J' H J v, where J is the outputs' Jacobian and H the loss's Hessian in the outputs."""
        products = [(len(inputs), self._build_product(theta, inputs, targets)) for inputs, targets in iter_chunks()]
        sample_count = sum(chunk_size for chunk_size, _ in products)

        def multiply_gauss_newton(v: Tensor) -> Tensor:
            total = torch.zeros_like(v)
            for chunk_size, multiply_chunk in products:
                total.add_(multiply_chunk(v), alpha=chunk_size / sample_count)
            return total

        return multiply_gauss_newton

    def _build_product(self, theta: Tensor, inputs: Tensor, targets: Tensor) -> Callable[[Tensor], Tensor]:
        model = self._context.stacked_model
        if isinstance(model, DenseModel):
            batch = self._build_batch(inputs, targets)
            multiply_params = model.build_gauss_newton_product(self.unflatten_params(theta), batch, self._loss_scale)
            return lambda v: self.flatten_params(multiply_params(self.unflatten_params(v)))
        with torch.enable_grad():
            leaf = theta.detach().requires_grad_()
            outputs = self._compute_outputs(leaf, inputs)
            # J' u is linear in u, so its derivative in u gives J v with no second forward pass.
            u = torch.zeros_like(outputs, requires_grad=True)
            (vjp,) = torch.autograd.grad(outputs, leaf, u, create_graph=True)
            z = outputs.detach().requires_grad_()
            (loss_gradient,) = torch.autograd.grad(self._compute_scaled_loss(z, targets), z, create_graph=True)

        def multiply_chunk(v: Tensor) -> Tensor:
            for output, source in ((vjp, u), (loss_gradient, z), (outputs, leaf)):
                (v,) = torch.autograd.grad(output, source, v, retain_graph=True)
            return v

        return multiply_chunk
