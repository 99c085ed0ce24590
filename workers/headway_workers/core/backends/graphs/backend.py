"""Trains runs concurrently on one GPU: each replays its own CUDA graph on its own stream."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any, cast

import torch
from torch import Tensor, nn

from headway_workers.configs import RunHyperparameters
from headway_workers.core.backends.base import BackendUse, Runs
from headway_workers.core.backends.graphs.audit import find_uncapturable_task_reason
from headway_workers.core.backends.graphs.inputs import BatchBuffer, Batches
from headway_workers.core.backends.graphs.run import GraphRun, LossFunction, Scope
from headway_workers.core.backends.graphs.verification import ReplayCheck
from headway_workers.core.backends.reference import ReferenceBackend, SharedStateError
from headway_workers.core.candidates import CandidateError, Selection
from headway_workers.core.context import TrainingContext
from headway_workers.core.task import Params
from headway_workers.plugin_error import PluginError

EAGER_UPDATE_COUNT = 2  # before the capture; they create the optimizer's state and fill caches

_UpdateBatches = dict[int, Batches]  # by seed


class CudaGraphsBackend(ReferenceBackend):
    """The reference backend with captured updates, for runs of any seeds.

    A run uses the widest `Scope` that passes the audit and matches an eager update, and otherwise stays eager. Any
    method raises `SharedStateError` once state outside the runs has changed, even with a single run.
    """

    name = "cuda_graphs"
    should_compile = False
    _requires_one_seed = False

    def __init__(self, context: TrainingContext, runs: Runs, update: int = 0, checkpoint: Params | None = None) -> None:
        assert context.cuda
        self._cuda, self._capture_update = context.cuda, update + EAGER_UPDATE_COUNT
        self._buffers: dict[int, BatchBuffer] = {}  # by seed
        self._selection = Selection()
        self.replayed_scopes: set[Scope] = set()
        self.has_lost_graphs = False  # the batches prevent capture or replay, in another instance too
        super().__init__(context, runs, update, checkpoint)

    def _create_run(self, run: RunHyperparameters, state: Params | None) -> GraphRun:
        stream = self._cuda.create_stream()
        with self._cuda.use_stream(stream):  # freed memory is reused only on the stream that allocated it
            graph_run = GraphRun(self.context, run, self.update, stream)
            if state is not None:
                graph_run.load_state_dict(state)
        return graph_run

    @property
    def graph_runs(self) -> list[GraphRun]:
        return cast(list[GraphRun], self._reference_runs)

    @property
    def rejection(self) -> str | None:
        """Why some run does not replay its whole update."""
        return next((run.rejection for run in self.graph_runs if run.rejection), None)

    def _check_shared_state(self) -> None:
        if path := self.context.shared_state.find_change():
            raise SharedStateError(f"{path} is outside the module, and changes during training")
        for run in self.graph_runs:
            run.require_unchanged_model()

    def require_graphs(self) -> None:
        """Raise unless the runs are valid so far, and some run replays a graph of the preferred kind."""
        self._check_shared_state()
        if not any(run.scope and run.is_compiled == self.should_compile for run in self.graph_runs):
            raise CandidateError(next(iter(self._selection.rejections.values()), self.rejection))

    def describe_use(self, reason: str) -> BackendUse:
        if not self.replayed_scopes:
            cause = (
                f"CUDA graphs cannot be used ({self.rejection})" if self.rejection else "a slice ended before capture"
            )
            return ReferenceBackend.name, cause
        return (self.name, reason + (f"; part of the training is eager ({self.rejection})" if self.rejection else ""))

    def run_updates(self, update_count: int) -> None:
        seeds, end_update = sorted({run.seed for run in self.graph_runs}), self.update + update_count
        iterators = [self._iter_update_batches(seed, update_count) for seed in seeds]
        updates = (dict(zip(seeds, batches, strict=True)) for batches in zip(*iterators, strict=True))
        for run in self.graph_runs:
            run.release_graph_if_tensors_moved()  # by an evaluation
        chunk: list[_UpdateBatches] = []
        try:
            while self.update < end_update:
                if not all(run.scope for run in self.graph_runs):  # an eager update may free main-stream memory
                    self._join_streams()
                next_chunk = list(islice(updates, self._get_chunk_size()))  # overlaps the previous chunk's training
                self._join_streams()
                chunk = next_chunk  # frees the previous batches, which the runs' streams may have read until the join
                self._stage_chunk(chunk)
                self._run_chunk(chunk)
            next(updates, None)  # exhausts the batch iterators
        finally:
            self._join_streams()
        self._update_host_state()

    def _get_chunk_size(self) -> int:
        capacity = min((buffer.capacity for buffer in self._buffers.values()), default=1)
        return max(1, min(capacity, self.context.workload.updates - 1 - self.update))

    def _join_streams(self) -> None:
        main_stream = self._cuda.get_current_stream()
        for run in self.graph_runs:
            main_stream.wait_stream(run.stream)

    def _update_host_state(self) -> None:
        for run in self.graph_runs:
            run.update_host_state(self.update)

    def _release_graphs(self, reason: str | None = None) -> None:
        self._check_shared_state()
        self._update_host_state()
        for run in self.graph_runs:
            run.release_graph(reason)
        self._buffers = {}

    def _stage_chunk(self, chunk: Sequence[_UpdateBatches]) -> None:
        """Copy the batches to the buffers that the graphs read, and capture the graphs at `_capture_update`."""
        if self.update >= self.context.workload.updates - 1:  # NAG's last update does not move to a look-ahead point
            self._release_graphs()
            return
        should_capture = self.update == self._capture_update
        try:
            if should_capture:
                if reason := find_uncapturable_task_reason(self.context):
                    raise CandidateError(reason)
                self._buffers = {seed: BatchBuffer(batches) for seed, batches in chunk[0].items()}
            for seed in self._buffers.keys() & chunk[0].keys():
                self._buffers[seed].write_updates([batches[seed] for batches in chunk])
        except CandidateError as error:
            self._release_graphs(self._reject_candidate("CUDA graphs", str(error)))
            self.has_lost_graphs = True
        if should_capture and self._buffers:
            self._check_shared_state()
            self._capture_graphs(chunk[0])

    def _run_chunk(self, chunk: Sequence[_UpdateBatches]) -> None:
        self.replayed_scopes |= {run.scope for run in self.graph_runs if run.scope}
        self._queue_updates(self.graph_runs, chunk)
        self.update += len(chunk)

    def _queue_updates(self, runs: Sequence[GraphRun], chunk: Sequence[_UpdateBatches]) -> None:
        set_stream, main_stream = self._cuda.set_stream, self._cuda.get_current_stream()
        unfinished_runs = [run for run in runs if run.scope is not Scope.UPDATE]
        try:
            for run in runs:
                run.stream.wait_stream(main_stream)
                set_stream(run.stream)
                run.seek(self.update, len(chunk))
            for update, batches in enumerate(chunk, self.update):
                for run in runs:  # all graphs are queued before an eager optimizer can wait for one
                    set_stream(run.stream)
                    run.start_update(update)
                for run in unfinished_runs:
                    set_stream(run.stream)
                    run.finish_update(update, batches[run.seed])
        finally:
            set_stream(main_stream)

    def _capture_graphs(self, batches: _UpdateBatches) -> None:
        """Give each run the first candidate that can be captured and that matches when all runs replay concurrently."""
        compute_loss: LossFunction = partial(_compute_loss, self.context)
        functions = {"": compute_loss}
        if self.should_compile:
            functions = {"compiled ": partial(self._cuda.compile_function(_compute_loss), self.context)} | functions
        pending_runs = self.graph_runs
        for prefix, function in functions.items():
            for scope in Scope:
                name = f"{prefix}CUDA graphs of {scope.value}"
                runs = [run for run in pending_runs if self._try_capture(run, name, scope, function, bool(prefix))]
                self._verify_graphs(runs, name, batches)
                pending_runs = [run for run in pending_runs if not run.scope]
                for run in runs:
                    run.rejection = None if run.scope is Scope.UPDATE else run.rejection
        if len(pending_runs) == len(self.runs):
            self._buffers = {}

    def _try_capture(self, run: GraphRun, name: str, scope: Scope, function: LossFunction, is_compiled: bool) -> bool:
        try:
            with self._cuda.use_stream(run.stream):
                run.capture_graph(scope, function, self._buffers[run.seed], self.update, is_compiled)
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError | PluginError):  # the latter is from a failed rollback
                raise
            run.rejection = self._reject_candidate(name, str(error) if isinstance(error, CandidateError) else error)
        return run.scope is not None

    def _verify_graphs(self, runs: Sequence[GraphRun], name: str, batches: _UpdateBatches) -> None:
        checks = []
        for run in runs:
            with self._cuda.use_stream(run.stream):
                checks.append(ReplayCheck(run, self.context.workload, self.update, batches[run.seed]))
        self._queue_updates(runs, [batches])
        for run, check in zip(runs, checks, strict=True):
            with self._cuda.use_stream(run.stream):
                run.update_host_state(self.update + 1)
                if tensor_name := check.find_mismatch():
                    cause = CandidateError(f"after a replay, {tensor_name} differs from the reference backend's")
                    run.release_graph(self._reject_candidate(name, cause))

    def _reject_candidate(self, name: str, cause: Exception | str) -> str:
        """Log why the candidate `name` is not used, once for all runs. Return the reason."""
        if name not in self._selection.rejections:
            self._selection.reject_candidate(self.context.workload.benchmark.name, name, cause)
        return self._selection.rejections[name]


class CompiledCudaGraphsBackend(CudaGraphsBackend):
    """Prefers graphs of the compiled model. Parameters are inputs of the compiled code, so all runs share it."""

    should_compile = True


def _compute_loss(context: TrainingContext, model: nn.Module, batch: Any) -> Tensor:
    return context.compute_loss(model, batch, None)  # a LightningModule that reads the update's index then raises
