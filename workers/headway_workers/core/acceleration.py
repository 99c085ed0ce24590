"""Candidates for a stack's update on a GPU that call its stepper: as it is, with a fused model, or compiled."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from headway_workers.core.candidates import CandidateError
from headway_workers.core.models.base import StackedModel
from headway_workers.core.steppers.base import Schedule, StackState, StackUpdate, Stepper

_MAX_COMPILATIONS = 64  # per process; the updates of all workloads share the code object of `Stepper.step`


class StepperUpdate(StackUpdate):
    """Calls `stepper`, with the gradient of `model` in place of that of the context's stacked model."""

    def __init__(self, stack: StackState, stepper: Stepper, model: StackedModel | None = None) -> None:
        self._stack, self._stepper, self._model = stack, stepper, model

    def apply(self, schedule: Schedule, next_schedule: Schedule, draws: Sequence[Tensor]) -> None:
        self._stack.fused_model = self._model
        try:
            self._stepper.step(*schedule, *draws)
        finally:
            self._stack.fused_model = None


class CompiledUpdate(StackUpdate):
    """Calls `stepper` through `torch.compile` with a dynamic run axis, so that narrower stacks reuse the code.

    Only the first call may compile, and only if `may_compile`. Any other call raises unless existing code applies.
    """

    def __init__(
        self, stack: StackState, stepper: Stepper, may_compile: bool, backend: str | Callable[..., Any] = "inductor"
    ) -> None:
        self._step = torch.compile(stepper.step, fullgraph=True, dynamic=False, backend=backend)
        self._may_compile, self._run_count = may_compile, len(stack.runs)
        torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _MAX_COMPILATIONS)
        self._mark_run_axis(tree_leaves((stack.params, stack.buffers, stack.seed_indices, vars(stepper))))

    def _mark_run_axis(self, values: Sequence[Any]) -> None:
        for value in values:
            if isinstance(value, Tensor) and value.shape[:1] == (self._run_count,):
                torch._dynamo.maybe_mark_dynamic(value, 0)

    def apply(self, schedule: Schedule, next_schedule: Schedule, draws: Sequence[Tensor]) -> None:
        self._mark_run_axis((schedule.mu, schedule.epsilon))
        stance, self._may_compile = "default" if self._may_compile else "fail_on_recompile", False
        try:
            with torch.compiler.set_stance(stance):  # type: ignore[arg-type]
                self._step(*schedule, *draws)
        except RuntimeError as error:
            if "fail_on_recompile" in str(error):
                raise CandidateError(f"a stack of {self._run_count} runs would need another compilation") from error
            raise
