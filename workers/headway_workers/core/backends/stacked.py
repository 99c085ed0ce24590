"""Trains several independent runs as one computation. The first axis of every tensor is the run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from headway_workers.core.backends.base import (
    BUFFER,
    EMA,
    PARAM,
    STATE,
    Backend,
    Gradients,
    RunEvaluation,
    Runs,
    update_ema,
)
from headway_workers.core.backends.stack_accelerator import StackAccelerator
from headway_workers.core.backends.stack_initialization import build_initial_tensors, remove_backbone, verify_groups
from headway_workers.core.backends.stack_inputs import InputQueue
from headway_workers.core.candidates import Selection
from headway_workers.core.context import TrainingContext
from headway_workers.core.evaluation import Predictor
from headway_workers.core.initialization import get_named_tensors
from headway_workers.core.models.base import UnstackableError
from headway_workers.core.steppers import build_stepper
from headway_workers.core.steppers.base import StackState
from headway_workers.core.steppers.first_order import FirstOrderStepper
from headway_workers.core.task import Params
from headway_workers.optimizers import RULES


class StackedBackend(Backend):
    """Trains a stack. The rows of a random model share their random numbers, so its runs must all have one seed."""

    def __init__(self, context: TrainingContext, runs: Runs, update: int = 0, checkpoint: Params | None = None) -> None:
        super().__init__(context, runs, update)
        is_random = context.is_random  # the first access builds the template, and reseeds the generators
        verify_groups(context, runs)
        source = build_initial_tensors(context, runs) if checkpoint is None else remove_backbone(context, checkpoint)
        # In the model's order, not the checkpoint's: Hessian-free and the gradient correlation concatenate tensors.
        param_names, buffer_names = get_named_tensors(context.template)
        run_buffer_names = [name for name in buffer_names if name not in context.backbone.names]
        params, buffers = (
            {name: source[prefix + name].to(context.device, copy=True).contiguous() for name in names}
            for prefix, names in ((PARAM, list(param_names)), (BUFFER, run_buffer_names))
        )
        self._state = StackState(context, runs, params, buffers)
        if is_random and len(self._state.seeds) > 1:
            raise ValueError(f"A stack of a random model has seeds={self._state.seeds}; expected exactly one seed.")
        self._stepper = build_stepper(RULES[context.workload.rule.name], self._state)
        self._averages = {} if context.workload.ema is None else {name: p.clone() for name, p in params.items()}
        groups = {PARAM: params, BUFFER: buffers, STATE: self._stepper.state, EMA: self._averages}
        self._tensors = {prefix + name: tensor for prefix, group in groups.items() for name, tensor in group.items()}
        if checkpoint is not None:
            if source.keys() != self._tensors.keys():
                raise UnstackableError("a checkpoint holds state that only the reference backend can restore")
            for name, tensor in self._tensors.items():
                if name.startswith((STATE, EMA)):
                    tensor.copy_(source[name])
        # No bound method, whose reference cycle would keep a finished stack's GPU memory until a garbage collection.
        tables = (self._momentum, self._learning_rate)
        self._compute_schedules = lambda t: np.stack([table.compute_values(t) for table in tables])
        context.stacked_model  # noqa: B018  # the first access builds the model, which may raise
        self._accelerator: StackAccelerator | None = None

    @property
    def selection(self) -> Selection | None:
        """The implementation of the update on a GPU, and why no other is used. None until the first update."""
        return self._accelerator.selection if self._accelerator else None

    @torch.no_grad()
    def run_updates(self, update_count: int) -> None:
        if self.context.cuda and isinstance(self._stepper, FirstOrderStepper):
            if not self._accelerator:
                queue = InputQueue(self._state, self._compute_schedules, self.update)
                self._accelerator = StackAccelerator(self, self._state, self._stepper, self._averages, queue)
            self._accelerator.run_updates(self.update, update_count)
            self.update += update_count
        elif update_count:
            self._run_stepper(update_count)

    def _run_stepper(self, update_count: int) -> None:
        context = self.context
        t = np.arange(self.update, self.update + update_count, dtype=float)
        mu, epsilon = torch.from_numpy(self._compute_schedules(t)[..., None]).to(context.device, context.dtype)
        t_column = torch.from_numpy(t[:, None, None]).to(context.device)
        update_draws = self._state.draw_updates(self.update, update_count)
        for *hyperparams, draws in zip(mu, epsilon, t_column, update_draws, strict=True):
            self._state.seed_update(self.update)
            self._stepper.step(*hyperparams, *draws)
            if context.workload.ema is not None:
                update_ema(self._averages, self._state.params, context.workload.ema, self.update)
            self.update += 1

    @torch.no_grad()
    def compute_gradients(self) -> Gradients:
        state = self._state
        draws = next(state.draw_updates(self.update, 1))
        buffers = {name: buffer.clone() for name, buffer in state.buffers.items()}
        state.seed_update(self.update)
        return Gradients(state.compute_gradient(state.params, buffers, draws), buffers)

    @torch.no_grad()
    def evaluate(self, use_full_splits: bool) -> list[RunEvaluation]:
        predictor = self._build_predictor(self._state.params)
        evaluations = self._evaluate_runs(predictor, use_full_splits, self._stepper.collect_metrics())
        if self._averages:
            self._add_ema_metrics(evaluations, self._build_predictor(self._averages), use_full_splits)
        return evaluations

    def _build_predictor(self, params: Params) -> Predictor:
        def call_rows(method: Callable[[Params, Params, Any], Any], samples: Any, rows: slice) -> Any:
            row_params, buffers = ({name: t[rows] for name, t in group.items()} for group in (params, state.buffers))
            return method(row_params, buffers | state.backbone, samples)

        model, state = self.context.stacked_model, self._state
        return Predictor(
            params,
            partial(call_rows, model.compute_outputs),
            is_stacked=True,
            run_count=len(self.runs),
            update=self.update,
            compute_batch_metrics=partial(call_rows, model.compute_batch_metrics),
        )

    def state_dict(self) -> Params:
        return self._tensors

    def get_weights(self) -> Params:
        model, state = self.context.template, self._state
        names_by_id = {id(tensor): name for name, tensor in (*model.named_parameters(), *model.named_buffers())}
        names = {key: names_by_id.get(id(tensor)) for key, tensor in model.state_dict(keep_vars=True).items()}
        return {
            prefix + key: tensors[name]
            for prefix, tensors in (("", state.params | state.buffers), (EMA, self._averages))
            for key, name in names.items()
            if name in tensors
        }
