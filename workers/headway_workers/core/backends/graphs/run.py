"""One run of the `cuda_graphs` backend: a reference run that can replay its update, or its gradient computation."""

from collections.abc import Callable, Iterable
from enum import Enum
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from headway_workers.configs import RunHyperparameters
from headway_workers.core.backends.graphs import audit
from headway_workers.core.backends.graphs.audit import HostStateGuard, Rollback
from headway_workers.core.backends.graphs.inputs import BatchBuffer, Batches, ScheduleTables
from headway_workers.core.backends.graphs.optimizers import BuiltInDeviceStep, DeviceStep, PluginDeviceStep
from headway_workers.core.backends.plugin_run_optimizer import PluginOptimizer
from headway_workers.core.backends.reference_run import ReferenceRun
from headway_workers.core.backends.run_optimizer import BuiltInOptimizer
from headway_workers.core.candidates import CandidateError
from headway_workers.core.context import TrainingContext
from headway_workers.core.cuda_runtime import CapturedGraph
from headway_workers.core.seeding import RngStream, compute_seed
from headway_workers.core.state.snapshot import StateSnapshot
from headway_workers.core.task import Params

LossFunction = Callable[[nn.Module, Any], Tensor]


class Scope(Enum):
    """The part of an update that a graph holds."""

    UPDATE = "the whole update"
    GRADIENTS = "the forward and backward passes"


class GraphRun(ReferenceRun):
    """All of its methods that train must be called with `stream` as the current stream."""

    def __init__(self, context: TrainingContext, run: RunHyperparameters, update: int, stream: Any) -> None:
        super().__init__(context, run, update)
        assert context.cuda
        self.stream, self._cuda, self._hyperparameters = stream, context.cuda, run
        self._slot = torch.zeros(1, dtype=torch.int64, device=context.device)  # in the `BatchBuffer`
        self._tables = ScheduleTables(context.device, context.dtype)
        self.rejection: str | None = None  # why the run does not replay its whole update
        self.is_compiled, self._first_update = False, update
        self.release_graph()

    def release_graph(self, reason: str | None = None) -> None:
        """Continue with eager updates. The optimizer's host state must be current."""
        if getattr(self, "_graph", None):
            torch.get_device_module(self._context.device).synchronize(self._context.device)
        self.rejection = reason or self.rejection
        self.scope: Scope | None = None
        self._graph: CapturedGraph | None = None
        self._device_step: DeviceStep | None = None
        self._guard: HostStateGuard | None = None
        self._outputs: tuple[Tensor, dict[nn.Parameter, Tensor]] | None = None  # the loss and the gradients
        self._generator_state: Tensor | None = None  # set between a replay and the use of its outputs

    def _get_optimizer_roots(self) -> dict[str, Any]:
        if isinstance(self._optimizer, BuiltInOptimizer):
            return {"optimizer": self._optimizer.rule_optimizer}
        return {"optimizer": self._optimizer.plugin_optimizers}

    def create_rollback(self) -> Rollback:
        counters = self._device_step.counters if self._device_step else []
        other_state = [self._optimizer, self._averages, self.correlation.state, counters]
        return Rollback(self._context, self.model, self._get_optimizer_roots() | {"run": other_state})

    def get_trained_tensors(self) -> Params:
        """Return the live tensors that an update may modify."""
        (optimizers,) = self._get_optimizer_roots().values()
        tensors = dict(self.model.named_parameters()) | dict(self.model.named_buffers())
        tensors = {name: tensor for name, tensor in tensors.items() if name not in self._backbone_names}
        for name, p in self._trainable.items():
            leaves = tree_leaves([optimizer.state.get(p, {}) for optimizer in tree_leaves(optimizers)])
            tensors |= {f"state {i} of {name}": leaf for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
        return tensors | {f"the average of {name}": average for name, average in self._averages.items()}

    def capture_graph(
        self, scope: Scope, compute_loss: LossFunction, buffer: BatchBuffer, update: int, is_compiled: bool
    ) -> None:
        """Capture `scope` of the update `update`, whose batches are in slot 0. The run's state does not change."""
        self.release_graph()
        if reason := audit.find_uncapturable_module_reason(self.model):
            raise CandidateError(reason)
        roots = {"model": self.model} | (self._get_optimizer_roots() if scope is Scope.UPDATE else {})
        self._device_step = self._create_device_step() if scope is Scope.UPDATE else None
        function = partial(self._queue_kernels, compute_loss, buffer, update)
        rollback = self.create_rollback()
        try:
            if is_compiled:  # the compiler reads tensors to the host, and tunes kernels
                self._slot.zero_()
                self._accumulate_gradients(compute_loss, buffer.read_update(self._slot))
            guard = HostStateGuard(self._context, roots, rollback.tensors)
            self.seek(update, 1)
            audit.audit_call(self._context, function, guard)
            self.seek(update, 1)
            self._outputs = None
            self._clear_gradients()
            self._graph = self._cuda.capture_graph(function)
            if path := guard.find_change():
                raise CandidateError(f"{path} changes during training")
            if scope is Scope.GRADIENTS:
                self._require_independent_optimizer(guard.snapshot, rollback.tensors)
        except BaseException:
            self.release_graph()
            raise
        finally:
            self._clear_gradients()
            rollback.restore()
        self.scope, self.is_compiled = scope, is_compiled
        self._guard = HostStateGuard(self._context, {"model": self.model}, rollback.tensors)

    def _create_device_step(self) -> DeviceStep:
        if self._context.workload.gradient_lags:
            raise CandidateError("the gradient correlation depends on the update's index")
        self._tables = ScheduleTables(self._context.device, self._context.dtype)
        if isinstance(self._optimizer, BuiltInOptimizer):
            return BuiltInDeviceStep(self._tables, self._optimizer, self._hyperparameters)
        assert isinstance(self._optimizer, PluginOptimizer)
        return PluginDeviceStep(self._tables, self._optimizer, self._context.device)

    def _require_independent_optimizer(self, model_state: StateSnapshot, tensors: list[Tensor]) -> None:
        optimizer_state = StateSnapshot(self._get_optimizer_roots(), saved_elsewhere=tensors)
        if any(isinstance(node, nn.Module) for node in optimizer_state.find_shared_objects(model_state)):
            raise CandidateError("the optimizer holds a module, so it could change the forward pass")

    def _queue_kernels(self, compute_loss: LossFunction, buffer: BatchBuffer, update: int) -> None:
        with torch.enable_grad():
            loss = self._accumulate_gradients(compute_loss, buffer.read_update(self._slot))
        gradients = {p: p.grad for p in self._parameters.values() if p.grad is not None}
        if any(gradient.layout is not torch.strided for gradient in gradients.values()):
            raise CandidateError("the model has a sparse gradient")
        if not self._device_step:
            self._outputs = loss, gradients
            return
        with self._device_step.use_device_scalars():
            self._device_step.step(loss)
            self._update_averages(update)
        self._slot.add_(1)
        self._tables.advance()

    def seek(self, update: int, update_count: int) -> None:
        """Prepare for `update_count` updates from `update`, whose batches are in the buffer from slot 0."""
        self._first_update = update
        self._slot.zero_()
        self._tables.seek(update, update_count)

    def release_graph_if_tensors_moved(self) -> None:
        if self._guard and (path := self._guard.find_moved_tensor()):
            self.require_unchanged_model()
            self.release_graph(f"{path} is reallocated between updates")

    def require_unchanged_model(self) -> None:
        """Raise `CandidateError` if the model's Python state has changed, since earlier replays have ignored that."""
        if self._guard and (path := self._guard.snapshot.find_change()):
            raise CandidateError(f"{path} changed after the capture")

    def start_update(self, update: int) -> None:
        """Replay the graph, if there is one."""
        if self.scope is Scope.GRADIENTS:
            self.release_graph_if_tensors_moved()  # the optimizer may assign a parameter's `.data`
            self._slot.fill_(update - self._first_update)
        if self._graph:
            self._cuda.generator.manual_seed(compute_seed(self.seed, RngStream.MODEL, update))
            self._graph.replay()
            self._generator_state = self._cuda.generator.get_state() if self._outputs else None

    def finish_update(self, update: int, batches: Batches) -> None:
        """Run the part of the update that `start_update` has not replayed. Its scope must not be `UPDATE`."""
        self.apply_update(update, batches, are_batches_shared=True)

    def _backpropagate(self, update: int, batches: Iterable[Any]) -> Tensor:
        if self._generator_state is None:
            return super()._backpropagate(update, batches)
        assert self._outputs
        self.seed_update(update)  # the optimizer's random numbers follow the model's
        self._cuda.generator.set_state(self._generator_state)
        self._generator_state, (loss, gradients) = None, self._outputs
        self._clear_gradients()
        # An optimizer may keep a reference to a gradient, which the next replay must not overwrite.
        copies = [torch.empty_like(gradient) for gradient in gradients.values()]
        torch._foreach_copy_(copies, list(gradients.values()))
        for p, gradient in zip(gradients, copies, strict=True):
            p.grad = gradient
        return loss.clone()

    def update_host_state(self, update: int) -> None:
        """Bring the optimizer's Python state to the start of `update`."""
        if self._device_step:
            self._device_step.update_host_state(update)
