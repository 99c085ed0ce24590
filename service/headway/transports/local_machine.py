"""Measures this machine's CPU capacity, for the time estimate of a plan."""

import os
import timeit
from functools import cache

import numpy as np
from threadpoolctl import threadpool_limits

from headway.settings import Settings
from headway_spaces.planning.plan import Plan, PlanSummary, summarize_plan

_PEAK_FLOPS_FRACTION = 0.55  # the built-in benchmarks reach 0.4 to 0.8 of the matmul throughput


def count_local_cores(settings: Settings) -> int:
    """Return `settings.cpus`, or else the number of cores available to this process."""
    available_core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return settings.cpus or available_core_count or 1


@cache
def measure_core_flops() -> float:
    """Estimate one core's training FLOP/s from a 10 ms matmul benchmark. Current CPUs differ by a factor of 3."""
    left, right = np.ones((256, 512), np.float32), np.ones((512, 512), np.float32)
    with threadpool_limits(1):
        duration_s = min(timeit.repeat(lambda: left @ right, number=1, repeat=6))
    return _PEAK_FLOPS_FRACTION * 2 * left.size * right.shape[1] / duration_s


def summarize_for_local_machine(plan: Plan, settings: Settings) -> PlanSummary:
    """Summarize `plan` with estimates for this machine's cores."""
    return summarize_plan(plan, count_local_cores(settings), measure_core_flops())
