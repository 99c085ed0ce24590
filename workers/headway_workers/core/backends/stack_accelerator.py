"""Selects the fastest verified implementation of a stack's update on a GPU, and trains with it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from weakref import WeakKeyDictionary

import torch

from headway_workers import cost_model
from headway_workers.core.acceleration import CompiledUpdate, StepperUpdate
from headway_workers.core.backends.base import Backend
from headway_workers.core.backends.stack_inputs import InputQueue
from headway_workers.core.backends.stack_runner import UpdateRunner
from headway_workers.core.backends.update_check import UpdateCheck
from headway_workers.core.candidates import CandidateError, Selection, TimedFunction, select_fastest
from headway_workers.core.context import TrainingContext
from headway_workers.core.models import list_fused_models
from headway_workers.core.steppers import list_fused_updates
from headway_workers.core.steppers.base import StackState, StackUpdate, UpdateBuilders
from headway_workers.core.steppers.first_order import FirstOrderStepper
from headway_workers.core.task import Params

log = logging.getLogger(__name__)

# The names of the candidates without custom kernels. Every candidate but `EAGER` is captured in CUDA graphs.
EAGER, CAPTURED, COMPILED = "eager kernels", "CUDA graphs", "torch.compile"

_SMALL_GRAPH_UPDATES, _LARGE_GRAPH_UPDATES = 4, 16
_MIN_GRAPH_S = 4e-3  # a graph that takes less is too short to amortize the host's work for its launch
_CHECKED_UPDATES = _SMALL_GRAPH_UPDATES + 1  # replays a graph of several updates and the graph of one


@dataclass
class _History:
    """What the earlier stacks of a context have established."""

    selections: dict[tuple[object, ...], Selection] = field(default_factory=dict)
    compiled_widths: dict[int, int] = field(default_factory=dict)  # of the widest stack, by seed count


_histories: WeakKeyDictionary[TrainingContext, _History] = WeakKeyDictionary()


class StackAccelerator:
    """Trains `backend`, a stack with a first-order rule. `selection` names the implementation that it uses."""

    def __init__(
        self, backend: Backend, stack: StackState, stepper: FirstOrderStepper, averages: Params, queue: InputQueue
    ) -> None:
        self._stack, self._stepper, self._averages, self._queue = stack, stepper, averages, queue
        self._history = _histories.setdefault(stack.context, _History())
        self._subject = f"A stack of {len(stack.runs)} runs"
        builders = self._list_candidates()
        key = (len(stack.runs), len(stack.seeds), *builders)
        if key in self._history.selections:
            self.selection = self._history.selections[key]
        elif backend.update + _CHECKED_UPDATES <= stack.context.workload.updates:
            self.selection = self._history.selections[key] = self._select_candidate(backend, builders)
        else:  # too few updates remain to verify a candidate
            self.selection = Selection(EAGER)
        self._runner = self._build_selected_runner(backend, builders)

    def run_updates(self, start: int, update_count: int) -> None:
        """Queue `update_count` updates from the index `start`, and load the next inputs while the device runs them."""
        self._runner.run_updates(start, update_count)
        self._queue.prefetch_inputs(start + update_count, update_count)

    def _list_candidates(self) -> UpdateBuilders:
        stack, stepper, context = self._stack, self._stepper, self._stack.context
        workload, build_update = context.workload, partial(StepperUpdate, stack, stepper)
        builders: UpdateBuilders = {EAGER: build_update, CAPTURED: build_update}
        if cost_model.should_fuse(workload):
            builders |= list_fused_updates(stack, stepper)
            if context.dtype == torch.float32 and workload.precision != "bfloat16":
                models = list_fused_models(context.template, context.task.loss, workload.allow_tf32)
                builders |= {name: partial(build_update, model) for name, model in models.items()}
        # Compiled code draws different random numbers from the reference backend.
        is_compilable = context.stacked_model.is_fast_to_compile and not context.is_random
        is_compiled = len(stack.seeds) in self._history.compiled_widths
        if is_compilable and (is_compiled or cost_model.should_compile(workload, len(stack.runs))):
            builders[COMPILED] = self._build_compiled_update
        return builders

    def _build_compiled_update(self) -> StackUpdate:
        """Allow a compilation only for a stack that is wider than all before it, so that narrowing never compiles."""
        widths, seed_count, run_count = self._history.compiled_widths, len(self._stack.seeds), len(self._stack.runs)
        may_compile = run_count > widths.get(seed_count, 0)
        widths[seed_count] = max(run_count, widths.get(seed_count, 0))
        return CompiledUpdate(self._stack, self._stepper, may_compile)

    def _build_runner(
        self, backend: Backend, name: str, builders: UpdateBuilders, sizes: Sequence[int]
    ) -> UpdateRunner:
        """Return the candidate `name` with graphs of `sizes` updates. The runs are unchanged, even after an error."""
        update = builders[name]()
        if update.has_private_state and self._averages:
            raise CandidateError("ema needs the parameters after every update")
        runner = UpdateRunner(self._stack, update, self._averages, self._queue)
        if name != EAGER:
            with _save_state(backend.state_dict()):
                runner.capture_graphs(backend.update, sizes)
        return runner

    def _select_candidate(self, backend: Backend, builders: UpdateBuilders) -> Selection:
        get_check = cache(partial(UpdateCheck, backend, _CHECKED_UPDATES))

        def prepare_candidate(name: str, restore_state: Callable[[], None]) -> TimedFunction:
            restore_state()
            runner = self._build_runner(backend, name, builders, [_SMALL_GRAPH_UPDATES])
            check = None if name == EAGER else get_check()  # the eager kernels are the fallback, see `verify_stack`
            runner.run_updates(backend.update, _CHECKED_UPDATES)
            if check:
                check.verify_state(backend.state_dict())
            return runner.build_timed_function(backend.update, _SMALL_GRAPH_UPDATES)

        try:
            with _save_state(backend.state_dict()) as restore_state:
                candidates = {name: partial(prepare_candidate, name, restore_state) for name in builders}
                selection = select_fastest(self._subject, candidates, self._stack.context.device)
        except torch.OutOfMemoryError as error:  # the copy of the state does not fit
            selection = Selection()
            for name in builders.keys() - {EAGER}:
                selection.reject_candidate(self._subject, name, error)
        selection.name = selection.name or EAGER  # training reproduces its error, and the worker handles it there
        log.info("%s uses %s.", self._subject, selection.name)
        return selection

    def _build_selected_runner(self, backend: Backend, builders: UpdateBuilders) -> UpdateRunner:
        """Return the selected candidate or, if it now fails, the next fastest."""
        selection = self.selection
        while selection.name and selection.name != EAGER:
            is_short = selection.seconds[selection.name] < _MIN_GRAPH_S
            sizes = [_SMALL_GRAPH_UPDATES, _LARGE_GRAPH_UPDATES] if is_short else [_SMALL_GRAPH_UPDATES]
            try:
                return self._build_runner(backend, selection.name, builders, sizes)
            except Exception as error:
                selection.reject_candidate(self._subject, selection.name, error)
            del selection.seconds[selection.name]
            selection.name = min(selection.seconds, key=selection.seconds.__getitem__, default=EAGER)
            selection.rejections.pop(selection.name, None)
        return self._build_runner(backend, EAGER, builders, [])


@contextmanager
def _save_state(tensors: Params) -> Iterator[Callable[[], None]]:
    """Restore the values of `tensors` on exit. Yield a function that restores them earlier."""
    copies = {name: tensor.clone() for name, tensor in tensors.items()}

    def restore_state() -> None:
        for name, tensor in tensors.items():
            tensor.copy_(copies[name])

    try:
        yield restore_state
    finally:
        restore_state()
