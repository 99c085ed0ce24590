"""One run of the reference backend: its module, optimizer, weight average and checkpoint."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from headway_workers.configs import RunHyperparameters
from headway_workers.core.backends.base import BUFFER, EMA, PARAM, STATE, Gradients, update_ema
from headway_workers.core.backends.plugin_run_optimizer import PluginOptimizer
from headway_workers.core.backends.run_optimizer import BuiltInOptimizer, RunOptimizer
from headway_workers.core.context import TrainingContext
from headway_workers.core.evaluation import Predictor
from headway_workers.core.gradient_correlation import GradientCorrelation
from headway_workers.core.initialization import get_named_tensors, scale_matrices
from headway_workers.core.plugin_optimizer import OPTIMIZER_FACTORIES, wrap_step_methods
from headway_workers.core.rule_optimizer import build_parameter_groups
from headway_workers.core.seeding import RngStream, seed_globals
from headway_workers.core.state.contents import assign_values, get_storage_address
from headway_workers.core.task import Params
from headway_workers.optimizers import RULES

# A checkpoint key that is present only if a run has such state. The stacked backend cannot restore it.
PYTHON_STATE = "python_state"


class ReferenceRun:
    """Its tensors have no run axis. Creating an instance resets the context's shared state."""

    def __init__(self, context: TrainingContext, run: RunHyperparameters, update: int) -> None:
        self._context, self.seed = context, run.seed
        factory_root = {f"{run.optimizer.name}()": OPTIMIZER_FACTORIES[run.optimizer.name]} if run.optimizer else {}
        if factory_root:  # the plug-in's globals are reset for each run, like the benchmark's
            context.shared_state.restore()
            wrap_step_methods()
            context.shared_state.add_roots(factory_root)
        self.model = context.build_model(run.seed, run.init)
        self._backbone_names = context.backbone.share_with(self.model)
        self.model.to(context.device)
        # Before the weights change, since `Task.parameter_groups` may read them.
        groups = build_parameter_groups(self.model, context.task, RULES[context.workload.rule.name])
        scale_matrices((p for p in self.model.parameters() if p.requires_grad), run.init_scale)
        optimizer_class = PluginOptimizer if run.optimizer else BuiltInOptimizer
        self._optimizer: RunOptimizer = optimizer_class(context.workload, run, self.model, groups, update)
        self._parameters = dict(self.model.named_parameters())
        self._trainable, self._buffers = get_named_tensors(self.model)
        self._initial_state = context.snapshot_state(self.model, (self._trainable | self._buffers).values())
        if factory_root:
            roots = {"optimizer": self._optimizer.plugin_optimizers, **factory_root}
            self._initial_state.add_roots(roots, max_copied_bytes=float("inf"))
        self._averages = {name: p.detach().clone() for name, p in self._trainable.items() if context.workload.ema}
        flat_params = _flatten_tensors(self._trainable.values())
        self.correlation = GradientCorrelation(context.workload.gradient_lags, flat_params)

    def seed_update(self, update: int) -> None:
        seed_globals(self.seed, RngStream.MODEL, update, self._context.is_cuda)

    def apply_update(self, update: int, batches: Sequence[Any], are_batches_shared: bool) -> None:
        """Train on the `accumulate` batches of one update. The model may modify them unless `are_batches_shared`."""
        context, should_record = self._context, bool(self._context.workload.gradient_lags)
        should_copy = are_batches_shared or self._optimizer.plugin_optimizers  # they may call the closure again

        def compute_loss_and_gradients() -> Tensor:
            nonlocal should_record
            loss = self._backpropagate(update, map(context.data.copy_batch, batches) if should_copy else batches)
            if should_record:
                self._record_gradients(update)
            should_record = False
            return loss

        self._optimizer.step(update, compute_loss_and_gradients)
        if are_batches_shared:  # frees their memory for the next run's
            self._clear_gradients()
        self._update_averages(update)

    def _update_averages(self, update: int) -> None:
        if decay := self._context.workload.ema:
            with self._optimizer.move_to_theta():
                update_ema(self._averages, self._trainable, decay, update)

    def _clear_gradients(self) -> None:
        for p in self._parameters.values():
            p.grad = None

    def _backpropagate(self, update: int, batches: Iterable[Any]) -> Tensor:
        self.seed_update(update)
        return self._accumulate_gradients(partial(self._context.compute_loss, update=update), batches)

    def _accumulate_gradients(self, compute_loss: Callable[[Any, Any], Tensor], batches: Iterable[Any]) -> Tensor:
        self._clear_gradients()
        losses, batch_count = [], self._context.workload.accumulate
        for batch in batches:
            loss = compute_loss(self.model, batch)
            loss = loss if batch_count == 1 else loss / batch_count
            loss.backward()
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def _record_gradients(self, update: int) -> None:
        gradients = (torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in self._trainable.values())
        t = torch.full((1, 1), update, dtype=torch.float64, device=self._context.device)
        self.correlation.record_gradients(_flatten_tensors(gradients), t)

    def compute_gradients(self, update: int, batches: Iterable[Any]) -> Gradients:
        with self._isolate_at_theta(), torch.enable_grad():
            self._backpropagate(update, batches)
            buffers = get_named_tensors(self.model)[1]
            return Gradients(
                {name: p.grad.to_dense() for name, p in self._trainable.items() if p.grad is not None},
                {name: t.detach().clone() for name, t in buffers.items() if name not in self._backbone_names},
            )

    @contextmanager
    def _isolate_at_theta(self, use_average: bool = False) -> Iterator[None]:
        """Move the parameters to theta or to its average, and undo every change on exit."""
        snapshot = self._context.snapshot_state(self.model)
        if optimizers := [item for item in self._optimizer.plugin_optimizers if hasattr(item, "eval")]:
            snapshot.add_roots({"optimizer": optimizers}, max_copied_bytes=float("inf"))
        with self._optimizer.move_to_theta():
            for name, average in self._averages.items() if use_average else ():
                self._trainable[name].data.copy_(average)
            yield
        snapshot.restore()

    @contextmanager
    def open_predictor(self, update: int, use_average: bool = False) -> Iterator[Predictor]:
        """Yield the model in evaluation mode. Nothing that happens meanwhile affects training."""

        def predict_outputs(inputs: Any, rows: slice) -> Any:
            return self._context.call_model(self.model, inputs)

        with self._isolate_at_theta(use_average):
            self.model.eval()
            params = {name: p[None] for name, p in self._parameters.items() if p.requires_grad}
            yield Predictor(params, predict_outputs, is_stacked=False, model=self.model, update=update)
            self.model.train()  # reverts an overridden `eval`; the snapshot then restores each module's mode

    def _is_unchanged_backbone(self, name: str | None, tensor: Tensor) -> bool:
        return name in self._backbone_names and self._context.backbone.has_values(name, tensor)

    def state_dict(self) -> Params:
        state = self._optimizer.state_dict()
        tensors = {PARAM + name: p for name, p in self._trainable.items()}
        tensors |= {BUFFER + name: t for name, t in self._buffers.items() if not self._is_unchanged_backbone(name, t)}
        tensors |= {EMA + name: average for name, average in self._averages.items()}
        with self._optimizer.move_to_checkpoint():
            state |= {key: tensor.detach().to("cpu", copy=True) for key, tensor in tensors.items()}
            if changes := self._initial_state.dump_changes():
                state[PYTHON_STATE] = torch.frombuffer(changes, dtype=torch.uint8)
        return state | {STATE + name: tensor[0] for name, tensor in self.correlation.state.items()}

    def load_state_dict(self, state: Params) -> None:
        for name, p in self._trainable.items():
            assign_values(p, state[PARAM + name])
        for name, buffer in self._buffers.items():
            # An older checkpoint has the backbone too. Assigning it would allocate a private copy.
            if BUFFER + name in state and not self._is_unchanged_backbone(name, state[BUFFER + name]):
                assign_values(buffer, state[BUFFER + name])
        for name, average in self._averages.items():
            average.copy_(state[EMA + name])
        if PYTHON_STATE in state:
            self._initial_state.load_changes(state[PYTHON_STATE].numpy().tobytes(), self._context.device)
        for name, tensor in self.correlation.state.items():
            tensor[0] = state[STATE + name]
        self._optimizer.load_state_dict(state)

    def get_weights(self) -> Params:
        backbone_names = {get_storage_address(self._parameters[name]): name for name in self._backbone_names}
        with self._isolate_at_theta():
            weights = {
                key: _copy_to_cpu(tensor)
                for key, tensor in self._iter_model_tensors()
                if not self._is_unchanged_backbone(backbone_names.get(get_storage_address(tensor)), tensor)
            }
        if self._averages:
            with self._isolate_at_theta(use_average=True):
                addresses = set(map(get_storage_address, self._trainable.values()))
                tensors = self._iter_model_tensors()
                weights |= {EMA + key: _copy_to_cpu(t) for key, t in tensors if get_storage_address(t) in addresses}
        return weights

    def _iter_model_tensors(self) -> Iterator[tuple[str, Tensor]]:
        return ((key, value) for key, value in self.model.state_dict().items() if isinstance(value, Tensor))


def _copy_to_cpu(tensor: Tensor) -> Tensor:
    return tensor.to_dense().to("cpu", copy=True)


def _flatten_tensors(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensor.detach().reshape(1, -1) for tensor in tensors]
