"""Trains a slice: its groups of runs in sequence, until the slice's deadline."""

import gc
import pkgutil
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from headway_workers.benchmarks import BENCHMARKS
from headway_workers.benchmarks.base import Metric, add_validation_metrics
from headway_workers.configs import Workload
from headway_workers.core.backends.graphs.backend import CudaGraphsBackend
from headway_workers.core.backends.reference import ReferenceBackend, SharedStateError
from headway_workers.core.backends.selection import describe_stacking_error, verify_stack
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.context import TrainingContext
from headway_workers.core.task import Task
from headway_workers.datasets.files import DataError
from headway_workers.optimizers import RULES
from headway_workers.plugins.loader import build_task_from_snapshot, install_components
from headway_workers.plugins.snapshot import Snapshot
from headway_workers.plugins.tracebacks import format_traceback
from headway_workers.redaction import redact_secrets
from headway_workers.runtime.checkpoint_saver import PendingSave
from headway_workers.runtime.gpu_selection import GpuBackendSelector
from headway_workers.runtime.kept_session import KeptSession
from headway_workers.runtime.messages import Job, JobResult, LostCheckpointError, Progress, Slice
from headway_workers.runtime.partitioning import JobGroup, partition_jobs, split_for_reference
from headway_workers.runtime.session import TrainingSession
from headway_workers.runtime.slice_state import SliceState

if TYPE_CHECKING:  # benchmarks/gpu.py uses this module without safetensors and PyArrow
    from headway_workers.runtime.checkpoint_io import CheckpointIO

_MIN_TRAIN_TO_OVERHEAD_RATIO = 30  # if saving or building the runs is slow, slices grow to keep this ratio
_MAX_EXTENDED_SLICE_S = 300.0
_MAX_OPEN_EXTENSION = 4  # a multiple of the slice's duration
_GPU_WARMUP_UPDATES = 4  # they include compilation, verification and capture, so a slice's time starts after them


class Worker:
    """Trains slices on one device, and caches the last workload's data between slices.

    With `should_keep_session`, it also keeps the last group's runs, in case the next slice continues them.
    """

    def __init__(
        self,
        device: torch.device,
        data_dir: Path,
        checkpoint_io: "CheckpointIO",
        gpu_share: float = 1.0,
        should_keep_session: bool = False,
    ) -> None:
        self.should_keep_session = should_keep_session
        self._kept_session: KeptSession | None = None
        self._selector: GpuBackendSelector | None = None
        self.device, self.data_dir, self._checkpoint_io, self._gpu_share = device, data_dir, checkpoint_io, gpu_share
        self._context: TrainingContext | None = None
        self._task_and_metrics: tuple[Task, tuple[Metric, ...]] | None = None
        self._task_key: object = None
        self._save_durations = deque([0.0], maxlen=2)  # the minimum is used, since a save may span a store outage
        self._open_durations = deque([0.0], maxlen=2)  # the minimum is used, since the first includes imports
        self._has_shared_state = False  # the context's runs modify state that they share, which rules out lockstep

    def get_context(self, workload: Workload, snapshot: Snapshot | None = None) -> TrainingContext:
        """Return the context of `workload`. The last context is cached; its task is reused if only settings differ."""
        task_key = (snapshot, workload.benchmark, workload.dataset, snapshot and workload.precision)
        if self._context is None or (self._task_key, self._context.workload) != (task_key, workload):
            previous_context, self._context = self._context, None
            self._selector = self._kept_session = None
            if previous_context:
                previous_context.shared_state.restore()
            del previous_context  # frees the old data before the new data is loaded
            self._save_durations.append(0.0)
            self._open_durations.append(0.0)
            self._has_shared_state = False
            if self._task_key != task_key:
                self._task_and_metrics = self._task_key = None
            self._task_and_metrics = self._task_and_metrics or self._build_task(workload, snapshot)
            self._task_key = task_key
            task, metrics = self._task_and_metrics
            metrics = add_validation_metrics(metrics, workload.validation_samples > 0)
            self._context = TrainingContext(task, metrics, workload, self.device)
        self._context.activate()
        return self._context

    def _get_selector(self, context: TrainingContext) -> GpuBackendSelector:
        self._selector = self._selector or GpuBackendSelector(context, self._gpu_share)
        return self._selector

    def _build_task(self, workload: Workload, snapshot: Snapshot | None) -> tuple[Task, tuple[Metric, ...]]:
        if snapshot:
            return build_task_from_snapshot(snapshot, workload, self.data_dir)
        benchmark = BENCHMARKS[workload.benchmark.name]
        assert benchmark.builder
        build_task = pkgutil.resolve_name(benchmark.builder)
        return build_task(workload.benchmark, workload.dataset, self.data_dir), benchmark.metrics

    def train(
        self, slice_: Slice, results: list[JobResult], is_stop_requested: Callable[[], bool]
    ) -> Iterator[Progress]:
        """Yield progress several times a second, and append a result for each job that was started."""
        if slice_.workload.is_trial:
            from headway_workers.runtime.trial_slices import train_trials  # imports PyArrow

            store, thread_count = self._checkpoint_io.store, torch.get_num_threads()
            yield from train_trials(slice_, results, is_stop_requested, store, self.data_dir, thread_count)
            return
        try:
            session = self._resume_kept_session(slice_)
            install_components(slice_.component_snapshots, slice_.snapshot)
            context = self.get_context(slice_.workload, slice_.snapshot)
            state = SliceState(slice_, results, is_stop_requested, self._extend_duration(slice_.duration_s), session)
        except Exception as error:
            results.extend(_build_error_results(slice_, slice_.jobs, error))
            return
        del session
        if state.session:  # before the other jobs are partitioned, since timing a backend invalidates the live one
            yield from self._train_group(context, state, state.session.group)
        while state.count_unstarted_jobs() and not (state.has_results and state.should_stop()):
            self._close_session(state)
            if group := self._take_group(context, state):
                yield from self._train_group(context, state, group)
        yield from self._keep_session(state)
        if not any(result.error for result in results):  # otherwise the fault is in the plug-in, not in the stack
            for result in results:
                result.fallback_reason = state.fallback_reason

    def _resume_kept_session(self, slice_: Slice) -> TrainingSession | None:
        kept, self._kept_session = self._kept_session, None
        if kept and (jobs := kept.find_continued_jobs(slice_)):
            with suppress(Exception):  # the runs then start from their checkpoints
                kept.session.select_jobs(jobs)
                return kept.session
        should_collect = kept and _needs_garbage_collection(kept.session)
        del kept
        if should_collect:
            gc.collect()
        return None

    def _close_session(self, state: SliceState) -> None:
        """Free the last group's tensors before the next group's are allocated."""
        should_collect = state.should_collect_garbage or (state.session and _needs_garbage_collection(state.session))
        state.session, state.should_collect_garbage = None, False
        if should_collect:
            gc.collect()

    def _take_group(self, context: TrainingContext, state: SliceState) -> JobGroup | None:
        jobs, state.unpartitioned_jobs = state.unpartitioned_jobs, []
        try:
            if jobs:
                default_groups = partition_jobs(context, jobs, self._gpu_share)
                state.groups.extend(self._get_selector(context).select_groups(default_groups))
        except Exception as error:
            state.results.extend(_build_error_results(state.slice, jobs, error))
            return None
        group = state.groups.popleft()
        if self._has_shared_state and group.backend_class is ReferenceBackend and len(group.jobs) > 1:
            state.groups.extendleft(group._replace(jobs=[job]) for job in reversed(group.jobs[1:]))
            return group._replace(jobs=group.jobs[:1])
        return group

    def _train_group(self, context: TrainingContext, state: SliceState, group: JobGroup) -> Iterator[Progress]:
        slice_, start_time, is_new = state.slice, time.monotonic(), state.session is None
        try:
            session = state.session = state.session or self._open_session(context, slice_, group)
            if not context.cuda and is_new:
                self._open_durations.append(time.monotonic() - start_time)
            if state.should_verify and isinstance(session.backend, StackedBackend):
                verify_stack(session.backend, [len(session.backend.runs) - 1])
                state.should_verify = False
            is_warm = not (context.cuda and is_new)
            if is_warm:
                state.start_clock(start_time)
            for _ in session.train(slice_.target_update, state.should_stop):
                if not is_warm and session.backend.update >= slice_.start_update + _GPU_WARMUP_UPDATES:
                    is_warm = True
                    self._open_durations.append(time.monotonic() - start_time)
                    state.start_clock(time.monotonic())
                yield state.get_progress(session.results)
            state.start_clock(start_time)
            self._finish_save(state)
            state.save = PendingSave(self._checkpoint_io, f"{slice_.id}-{uuid.uuid4().hex[:8]}", session)
            if isinstance(backend := session.backend, CudaGraphsBackend) and backend.has_lost_graphs:
                self._get_selector(context).disable_graphs(str(backend.rejection))
        except Exception as error:
            state.session, state.should_collect_garbage = None, context.is_cuda
            self._handle_error(context, state, group, error)

    def _handle_error(self, context: TrainingContext, state: SliceState, group: JobGroup, error: Exception) -> None:
        """Report the error of `group`, or queue its jobs to restart from their checkpoints in another way."""
        slice_, remaining_jobs = state.slice, [job for pending in (group, *state.groups) for job in pending.jobs]
        if isinstance(error, LostCheckpointError):
            for job in group.jobs:
                if job.checkpoint in error.checkpoints:
                    for training_id in (job.training_id, *job.followers):
                        state.results.append(JobResult(training_id, slice_.start_update, is_checkpoint_lost=True))
        elif issubclass(group.backend_class, CudaGraphsBackend) and not _is_resource_error(group, error):
            self._get_selector(context).disable_graphs(str(error) if isinstance(error, SharedStateError) else error)
            state.groups.clear()
            state.unpartitioned_jobs += remaining_jobs
        elif isinstance(error, SharedStateError):  # the runs then train one at a time
            self._has_shared_state = True
            state.groups.appendleft(group)
        elif _can_fall_back(slice_, group, error):
            state.fallback_reason = redact_secrets(describe_stacking_error(error))
            state.groups = deque(split_for_reference(context, remaining_jobs, self._gpu_share))
        elif len(group.jobs) > 1 and not isinstance(error, OSError):
            # Bisection isolates a failing run or finds a width that fits in memory. It cannot fix an I/O error.
            middle = len(group.jobs) // 2
            state.groups.extendleft(group._replace(jobs=half) for half in (group.jobs[middle:], group.jobs[:middle]))
        else:
            state.results.extend(_build_error_results(slice_, group.jobs, error))

    def _finish_save(self, state: SliceState) -> Sequence[JobResult]:
        """Wait for the pending checkpoint, and report its results. Return them, unless the write has failed."""
        save, state.save = state.save, None
        if save is None:
            return ()
        try:
            state.results.extend(save.wait_for_results())
        except Exception as error:
            state.results.extend(_build_error_results(state.slice, save.jobs, error))
            return ()
        self._save_durations.append(save.blocked_seconds)
        return save.results

    def _keep_session(self, state: SliceState) -> Iterator[Progress]:
        """Finish the last save, and keep its session. Until the write ends, the session trains for the next slice."""
        session, save, slice_ = state.session, state.save, state.slice
        if not (session and save and self.should_keep_session and session.backend.update < slice_.workload.updates):
            self._finish_save(state)
            return
        session.start_next_results()
        try:
            if not (save.is_done() or state.is_stop_requested()):
                for _ in session.train(slice_.target_update, lambda: save.is_done() or state.is_stop_requested()):
                    yield state.get_progress(())
        except Exception:  # the next slice reproduces the error from the checkpoint
            session = None
        if (results := self._finish_save(state)) and session:
            self._kept_session = KeptSession(session, slice_, results)

    def _extend_duration(self, duration_s: float) -> float:
        """Return the slice's duration, extended so that it amortizes saving and building the runs."""
        save_s = _MIN_TRAIN_TO_OVERHEAD_RATIO * min(self._save_durations)
        open_s = min(_MIN_TRAIN_TO_OVERHEAD_RATIO * min(self._open_durations), _MAX_OPEN_EXTENSION * duration_s)
        return max(duration_s, min(max(save_s, open_s), _MAX_EXTENDED_SLICE_S))

    def _open_session(self, context: TrainingContext, slice_: Slice, group: JobGroup) -> TrainingSession:
        checkpoints = [job.checkpoint for job in group.jobs if job.checkpoint]
        state = self._checkpoint_io.load(checkpoints) if slice_.start_update else None
        context.backbone.verify_fingerprint(state or {})
        return TrainingSession(context, group, slice_.start_update, state)


def _needs_garbage_collection(session: TrainingSession) -> bool:
    """Return whether reference cycles would keep much GPU memory after `session` is dropped. A collection is slow."""
    return session.backend.context.is_cuda and isinstance(session.backend, CudaGraphsBackend)


def _is_resource_error(group: JobGroup, error: Exception) -> bool:
    """Return whether `error` is due to the store, or to a lack of memory that a narrower group may avoid."""
    is_out_of_memory = isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)
    return isinstance(error, OSError) or (is_out_of_memory and len(group.jobs) > 1)


def _can_fall_back(slice_: Slice, group: JobGroup, error: Exception) -> bool:
    """Return whether the reference backend may avoid `error`, which `group` raised."""
    workload = slice_.workload
    has_reference = workload.profile.user_defined and RULES[workload.rule.name].is_first_order
    return group.backend_class is StackedBackend and has_reference and not _is_resource_error(group, error)


def _build_error_results(slice_: Slice, jobs: Sequence[Job], error: Exception) -> list[JobResult]:
    has_plugins = bool(slice_.snapshot or slice_.component_snapshots)
    is_self_explanatory = isinstance(error, DataError) or (isinstance(error, OSError) and not has_plugins)
    message = str(error) if is_self_explanatory else format_traceback(error, is_plugin_error=has_plugins)
    return [JobResult(job.training_id, slice_.start_update, error=redact_secrets(message)) for job in jobs]
