"""Selects the fastest of the stacked, `cuda_graphs` and reference backends on a worker's GPU."""

import gc
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

from headway_workers import cost_model
from headway_workers.core.backends.base import Backend
from headway_workers.core.backends.graphs.audit import find_uncapturable_task_reason
from headway_workers.core.backends.graphs.backend import CompiledCudaGraphsBackend, CudaGraphsBackend
from headway_workers.core.backends.reference import SharedStateError
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.candidates import CandidateError, Selection, measure_seconds
from headway_workers.core.context import TrainingContext
from headway_workers.core.models.vmap import VmapModel
from headway_workers.optimizers import RULES
from headway_workers.runtime.messages import Job
from headway_workers.runtime.partitioning import (
    MIN_TIMED_UPDATES,
    JobGroup,
    get_gpu_bytes,
    split_by_seed,
    split_evenly,
    split_for_reference,
)

log = logging.getLogger(__name__)

_MAX_GRAPH_WIDTH = 32  # the size of torch's stream pool
_MAX_TIMED_WIDTH = 8  # runs with graphs of their own; more rarely raise the throughput, and each takes a capture
_GRAPH_MEMORY_FRACTION = 0.75
_WARMUP_UPDATE_COUNT, _TIMED_UPDATE_COUNT = 6, 8
_MIN_COMPILED_SECONDS = 180.0  # of training; compiling takes up to a minute, and saves about a third
_DEFAULT_REASON = "the runs can be stacked, and no other backend was timed"
_FORCED_REASON = "the spec sets backend: cuda_graphs"


class _Candidate(NamedTuple):
    """A partition of jobs. `name` identifies its cached timing."""

    name: str
    groups: list[JobGroup]


def split_for_graphs(context: TrainingContext, jobs: Sequence[Job], gpu_share: float) -> list[Sequence[Job]]:
    """Split `jobs` into groups that fit the GPU. Streamed batches are read for one seed at a time."""
    workload, width = context.workload, _MAX_GRAPH_WIDTH
    if (gpu_bytes := get_gpu_bytes(context, gpu_share)) is not None:
        # Verification holds the activations of the graph and of an eager update, and three more copies of the state.
        run_bytes = 2 * (cost_model.estimate_run_bytes(workload) + cost_model.estimate_state_bytes(workload))
        width = max(1, min(width, int(_GRAPH_MEMORY_FRACTION * gpu_bytes) // run_bytes))
    seed_groups = split_by_seed(jobs)
    groups = seed_groups if workload.dataset.streaming_reason else [[job for group in seed_groups for job in group]]
    return [part for group in groups for part in split_evenly(group, width)]


class GpuBackendSelector:
    """Times the backends on temporary runs, once per context, optimizer plug-in and approximate width."""

    def __init__(self, context: TrainingContext, gpu_share: float) -> None:
        self._context, self._gpu_share, self._subject = context, gpu_share, context.workload.benchmark.name
        self._selections: dict[str | None, Selection] = {}  # by optimizer plug-in; in seconds per update of one run
        self._failure: str | None = None

    def disable_graphs(self, cause: Exception | str) -> None:
        """Exclude the `cuda_graphs` backend for the rest of this context, after it has failed in training."""
        selection = Selection()
        selection.reject_candidate(self._subject, CudaGraphsBackend.name, cause)
        self._failure = selection.rejections[CudaGraphsBackend.name]

    def _may_use_graphs(self) -> bool:
        context, workload = self._context, self._context.workload
        if not RULES[workload.rule.name].is_first_order or workload.backend == "reference":
            return False
        if workload.backend == CudaGraphsBackend.name:
            return True
        if workload.updates < MIN_TIMED_UPDATES or (workload.backend == "stacked" and not workload.reference_reason):
            return False
        # The built-in dense and recurrent models have stacked kernels that one graph per run cannot match.
        is_plugin = workload.profile.user_defined or workload.reference_reason
        return bool(is_plugin or isinstance(context.stacked_model, VmapModel))

    def select_groups(self, default_groups: list[JobGroup]) -> list[JobGroup]:
        """Return the fastest partition of the jobs of `default_groups`, which are stacks or reference groups."""
        if not self._context.cuda:
            return default_groups
        if not self._may_use_graphs():
            reason = self._context.workload.reference_reason or _DEFAULT_REASON
            return [group._replace(reason=reason) for group in default_groups]
        if not self._failure and (cause := find_uncapturable_task_reason(self._context)):
            self.disable_graphs(cause)
        if self._failure:
            return [group._replace(reason=_describe_rejection(self._failure)) for group in default_groups]
        jobs_by_optimizer: dict[str | None, list[Job]] = {}
        for job in (job for group in default_groups for job in group.jobs):
            optimizer = job.hyperparameters.optimizer
            jobs_by_optimizer.setdefault(optimizer.name if optimizer else None, []).append(job)
        stacks = [group for group in default_groups if group.backend_class is StackedBackend]  # never with a plug-in
        groups = []
        for name, jobs in jobs_by_optimizer.items():
            groups += self._select_for_jobs(self._selections.setdefault(name, Selection()), jobs, stacks)
        return groups

    def _select_for_jobs(self, selection: Selection, jobs: Sequence[Job], stacks: list[JobGroup]) -> list[JobGroup]:
        context, workload = self._context, self._context.workload
        parts = split_for_graphs(context, jobs, self._gpu_share)
        graphs, compiled_graphs = (
            _Candidate(name, [JobGroup(backend_class, part) for part in parts])
            for name, backend_class in (
                ("cuda_graphs", CudaGraphsBackend),
                ("compiled cuda_graphs", CompiledCudaGraphsBackend),
            )
        )
        reference = _Candidate("reference", split_for_reference(context, jobs, self._gpu_share))
        is_forced, candidates = workload.backend == CudaGraphsBackend.name, [graphs]
        if workload.updates >= MIN_TIMED_UPDATES:
            self._measure_candidate(selection, graphs)
        if selection.seconds.get(graphs.name, 0) * workload.updates * len(jobs) >= _MIN_COMPILED_SECONDS:
            self._measure_candidate(selection, compiled_graphs)
        candidates.append(compiled_graphs)  # a narrower slice still uses the code that a wider one has compiled
        if not is_forced:
            candidates.append(reference)
            self._measure_candidate(selection, reference)
        if stacks and not is_forced:
            width_limit = 4 ** math.ceil(math.log2(max(len(stack.jobs) for stack in stacks)) / 2)
            candidates.append(_Candidate(f"stacked (up to {width_limit} runs)", stacks))
            self._measure_candidate(selection, candidates[-1])
        timed_candidates = [candidate for candidate in candidates if candidate.name in selection.seconds]
        if not timed_candidates:  # training reproduces any error, and the worker handles it there
            groups = graphs.groups if is_forced else stacks or reference.groups
            return [group._replace(reason=_FORCED_REASON if is_forced else None) for group in groups]
        fastest = min(timed_candidates, key=lambda candidate: selection.seconds[candidate.name])
        reason = _FORCED_REASON if is_forced else _describe_timings(selection, timed_candidates)
        if selection.name != fastest.name:
            selection.name = fastest.name
            log.info("%s trains on %s, since %s", self._subject, fastest.name, reason)
        return [group._replace(reason=reason) for group in fastest.groups]

    def _measure_candidate(self, selection: Selection, candidate: _Candidate) -> None:
        if candidate.name in selection.seconds or candidate.name in selection.rejections:
            return
        group = max(candidate.groups, key=lambda group: len(group.jobs))
        jobs = group.jobs if group.backend_class is StackedBackend else group.jobs[:_MAX_TIMED_WIDTH]
        try:
            selection.seconds[candidate.name] = self._measure_update(group.backend_class, jobs)
        except Exception as error:
            is_expected = isinstance(error, CandidateError | SharedStateError)
            selection.reject_candidate(self._subject, candidate.name, str(error) if is_expected else error)
        if self._context.is_cuda:
            gc.collect()  # optimizers and graphs can be in reference cycles

    def _measure_update(self, backend_class: type[Backend], jobs: Sequence[Job]) -> float:
        """Return the seconds per update of one run."""
        backend = backend_class(self._context, [job.hyperparameters for job in jobs])
        backend.run_updates(_WARMUP_UPDATE_COUNT)
        seconds = measure_seconds(lambda: backend.run_updates(_TIMED_UPDATE_COUNT), self._context.device)
        if isinstance(backend, CudaGraphsBackend):
            backend.require_graphs()
        return seconds / (_TIMED_UPDATE_COUNT * len(jobs))


def _describe_rejection(reason: str) -> str:
    return f"CUDA graphs cannot be used ({reason})"


def _describe_timings(selection: Selection, candidates: Sequence[_Candidate]) -> str:
    names = sorted((candidate.name for candidate in candidates), key=selection.seconds.__getitem__)
    timings = ", ".join(f"{1e3 * selection.seconds[name]:.3g} ms on {name}" for name in names)
    rejection = selection.rejections.get(CudaGraphsBackend.name)
    return f"an update of one run takes {timings}" + (f", and {_describe_rejection(rejection)}" if rejection else "")
