"""Estimates how many stacks the open sweeps could train concurrently on an unlimited cluster."""

import math
from collections import Counter
from collections.abc import Mapping

from sqlalchemy import distinct, func, select
from sqlalchemy.orm import Session

from headway.db.tables import Run
from headway.engine.capacity import Capacity, ResourceShape
from headway.engine.state import OpenSweep
from headway.sweeps.rounds import RUN_BELOW_TARGET
from headway_workers.cost_model import STACK_UPDATE_S

# The estimated core seconds that justify starting one more worker. One wide stack saturates a GPU.
_CORE_SECONDS_PER_CPU_WORKER, _CORE_SECONDS_PER_GPU_WORKER = 60, 6000
_MAX_STACKS_PER_SHAPE = 1000


def estimate_demand(session: Session, sweeps: Mapping[str, OpenSweep], capacity: Capacity) -> dict[ResourceShape, int]:
    """Return the stack count of each shape."""
    remaining_updates = Run.target - Run.updates
    remaining_cost = func.sum(remaining_updates * Run.update_cost) + func.max(remaining_updates) * STACK_UPDATE_S
    query = select(Run.sweep_id, func.count(distinct(Run.training_id)), remaining_cost).group_by(Run.sweep_id)
    demand: Counter[ResourceShape] = Counter()
    for sweep_id, training_count, cost in session.execute(query.where(Run.sweep_id.in_(sweeps), RUN_BELOW_TARGET)):
        resources = sweeps[sweep_id].resources
        shape = capacity.resolve_shape(resources)
        worker_count = math.ceil(cost / (_CORE_SECONDS_PER_GPU_WORKER if shape.gpus else _CORE_SECONDS_PER_CPU_WORKER))
        demand[shape] += min(training_count, worker_count, resources.max_stacks or training_count)
    return {shape: min(stack_count, _MAX_STACKS_PER_SHAPE) for shape, stack_count in demand.items()}
