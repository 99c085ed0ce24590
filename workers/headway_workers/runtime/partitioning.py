"""Partitions a slice's runs into groups, and selects the fastest backend for each on this device."""

import os
import time
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

import torch

from headway_workers import cost_model
from headway_workers.core.backends.base import Backend
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.context import TrainingContext
from headway_workers.optimizers import RULES
from headway_workers.runtime.messages import Job

_SUFFICIENT_WIDTH = 8  # runs of one seed; on a CPU, adding another seed's runs beyond this gives no speedup
MIN_TIMED_UPDATES = 100  # shorter runs do not amortize the timing
_LOCKSTEP_FRACTION = 1 / 6  # of the memory per core, since a checkpoint triples the runs' memory


class JobGroup(NamedTuple):
    """Jobs that train together on one backend instance."""

    backend_class: type[Backend]
    jobs: Sequence[Job]
    reason: str | None = None  # why a GPU worker has selected this backend


def split_for_reference(context: TrainingContext, jobs: Sequence[Job], gpu_share: float) -> list[JobGroup]:
    """Split `jobs` into groups of one seed that train in lockstep, within the memory budget."""
    if (gpu_bytes := get_gpu_bytes(context, gpu_share)) is not None:  # one run at a time holds activations
        budget_bytes = (gpu_bytes - cost_model.estimate_run_bytes(context.workload)) // 2
    else:
        core_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // (os.cpu_count() or 1)
        budget_bytes = min(
            int(_LOCKSTEP_FRACTION * core_bytes * torch.get_num_threads()), cost_model.CPU_LOCKSTEP_BYTES
        )
    width = cost_model.get_max_lockstep_width(context.workload, budget_bytes)
    return [JobGroup(ReferenceBackend, part) for group in split_by_seed(jobs) for part in split_evenly(group, width)]


def partition_jobs(context: TrainingContext, jobs: Sequence[Job], gpu_share: float) -> list[JobGroup]:
    """Split `jobs` into stacks that fit the device, or into reference groups if stacking is invalid or slower."""
    workload = context.workload
    if workload.reference_reason:
        return split_for_reference(context, jobs, gpu_share)
    stacks = _split_into_stacks(context, jobs, gpu_share)
    if workload.profile.user_defined and not context.is_cuda and RULES[workload.rule.name].is_first_order:
        reference_groups, widest_stack = split_for_reference(context, jobs, gpu_share), max(stacks, key=len)
        lockstep_width = max(len(group.jobs) for group in reference_groups)
        if len(widest_stack) < max(lockstep_width, 2):  # narrower stacks would read each batch several times
            return reference_groups
        if workload.updates >= MIN_TIMED_UPDATES and not _is_stacking_faster(context, widest_stack, lockstep_width):
            return reference_groups
    return [JobGroup(StackedBackend, stack) for stack in stacks]


def _get_seed(job: Job) -> int:
    return job.hyperparameters.seed


def split_by_seed(jobs: Sequence[Job]) -> list[list[Job]]:
    return [list(seed_jobs) for _, seed_jobs in groupby(sorted(jobs, key=_get_seed), _get_seed)]


def get_gpu_bytes(context: TrainingContext, gpu_share: float) -> int | None:
    """Return the GPU memory that is available to this worker, or None on a CPU."""
    if context.is_cuda and context.gpu_bytes is None:
        torch.cuda.empty_cache()
        free_bytes, total_bytes = torch.cuda.mem_get_info(context.device)
        context.gpu_bytes = min(free_bytes, int(gpu_share * total_bytes))
    return context.gpu_bytes


def split_evenly(jobs: Sequence[Job], max_width: int) -> list[Sequence[Job]]:
    job_count, part_count = len(jobs), -(-len(jobs) // max_width)
    return [jobs[i * job_count // part_count : (i + 1) * job_count // part_count] for i in range(part_count)]


def _split_into_stacks(context: TrainingContext, jobs: Sequence[Job], gpu_share: float) -> list[Sequence[Job]]:
    width = cost_model.get_max_stack_width(context.workload, get_gpu_bytes(context, gpu_share))
    should_group_by_seed = not context.is_cuda and context.stacked_model.should_group_by_seed
    groups: list[list[Job]] = []
    for seed_jobs in split_by_seed(jobs):
        if not groups or context.is_random or (should_group_by_seed and len(groups[-1]) >= _SUFFICIENT_WIDTH):
            groups.append([])
        groups[-1].extend(seed_jobs)
    return [stack for group in groups for stack in split_evenly(group, width)]


def _measure_seconds(function: Callable[[], object]) -> float:
    durations = []
    for _ in range(3):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return min(durations)


def _is_stacking_faster(context: TrainingContext, jobs: Sequence[Job], lockstep_width: int) -> bool:
    """Time a gradient on both backends, because `vmap` slows down some layers, such as large convolutions."""
    if len(jobs) not in context.is_stacking_faster:
        runs = [job.hyperparameters for job in jobs]
        try:
            stacked_seconds = _measure_seconds(StackedBackend(context, runs).compute_gradients) / len(runs)
            reference = ReferenceBackend(context, runs[:1])
            reference_seconds = _measure_seconds(reference.compute_gradients)
            if lockstep_width > 1:
                read_seconds = context.workload.accumulate * _measure_seconds(reference.load_batch)
                reference_seconds -= read_seconds * (1 - 1 / lockstep_width)
        except Exception:  # training reproduces the error, and the worker handles it there
            return True
        context.is_stacking_faster[len(jobs)] = stacked_seconds < reference_seconds
    return context.is_stacking_faster[len(jobs)]
