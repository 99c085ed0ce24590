"""Builds the plan of a spec, and estimates its cost without training."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from headway_spaces.errors import SpecError
from headway_spaces.planning.backends import BackendChoice, choose_backends
from headway_spaces.planning.cells import Cell
from headway_spaces.planning.exclusion_rules import check_remaining_benchmarks
from headway_spaces.planning.grid import Subgrid, get_cell_key
from headway_spaces.planning.planner import ResolvedSpec
from headway_spaces.planning.prefixes import count_shared_updates
from headway_spaces.planning.spec_warnings import build_spec_warnings
from headway_spaces.spec.fields import serialize_axes
from headway_spaces.spec.model import Spec
from headway_workers import cost_model

_STARTUP_S = 8  # startup time of Ray and its workers


@dataclass(frozen=True)
class Plan:
    """A resolved spec and the cells of its first round."""

    spec: Spec  # with name, seeds, metric, goal and experiment resolved
    seeds: list[int]
    subgrids: list[Subgrid]
    cells: list[Cell]
    warnings: list[str]

    @property
    def notes(self) -> list[str]:
        """Informational messages about the datasets, benchmarks and backends."""
        notes = []
        for cell in {id(cell.workload): cell for cell in self.cells}.values():
            reason = cell.workload.dataset.streaming_reason
            streaming_note = reason and f"The data of {cell.benchmark.name} is streamed in batches, since {reason}."
            notes += [cell.workload.dataset.note, streaming_note, cell.benchmark.note]
        for name, backend in choose_backends(self.cells).items():
            if backend.name == "reference":
                notes.append(f"{name} trains on the reference backend, since {backend.reason}.")
        return list(dict.fromkeys(filter(None, notes)))


class PlanSummary(BaseModel):
    """The size, resolved settings and estimated cost of a spec.

    Counts and estimates exclude cache hits, runs that a race stops, and runs that `widen` or `confirm` adds.
    """

    name: str = Field(description="The sweep name.")
    search: str = Field(description="The search algorithm: `grid`, `race`, `random` or `tpe`.")
    cells: int = Field(description="The number of cells, or combinations of field values.")
    runs: int = Field(description="The number of runs: cells times seeds.")
    trainings: int = Field(description="The number of distinct trainings. Equivalent runs share one training.")
    updates: int | None = Field(
        description="The total number of updates, with shared prefixes counted once. Null if a trial has no length."
    )
    seeds: list[int] = Field(description="The seeds with which each cell is trained.")
    metric: str = Field(description="The metric that selects the winners.")
    goal: str = Field(description="The optimization direction of the metric: `minimize` or `maximize`.")
    optimizers: list[dict[str, Any]] = Field(description="The resolved fields of each optimizer on each benchmark.")
    backends: dict[str, BackendChoice] = Field(description="The training backend, keyed by benchmark name.")
    time_limit: float | None = Field(description="The time limit in seconds, or null if there is none.")
    workers: int = Field(description="The number of concurrent CPU workers that the estimate assumes.")
    estimated_seconds: float | None = Field(
        description="The estimated wall-clock time on the CPU, including startup, or null for a trial."
    )
    estimated_memory_bytes: int = Field(description="The estimated peak memory of one worker, excluding a trial's own.")
    warnings: list[str] = Field(description="Warnings about settings that are valid but probably unintended.")
    notes: list[str] = Field(description="Informational messages about the datasets, benchmarks and backends.")


def build_plan(resolved_spec: ResolvedSpec) -> Plan:
    """Expand or sample the distinct cells of the first round, and compute the warnings."""
    spec, metric, subgrids = resolved_spec.spec, resolved_spec.metric, resolved_spec.subgrids
    samples = [values for space in resolved_spec.sample_spaces for values in space.sample_first_round(spec.search)]
    cell_values = samples if spec.budget else (values for subgrid in subgrids for values in subgrid.iter_cells())
    cells = [
        resolved_spec.build_cell(values) for values in {get_cell_key(values): values for values in cell_values}.values()
    ]
    check_remaining_benchmarks(spec, {cell.benchmark.name for cell in cells})
    if metric.excess and any(cell.hyperparameters.weight_decay == 0 for cell in cells):
        raise SpecError("metric", f"{metric.name} requires weight_decay above 0; otherwise no optimum exists.")
    return Plan(spec, resolved_spec.seeds, subgrids, cells, build_spec_warnings(spec, metric, subgrids, cells))


def summarize_plan(plan: Plan, cores: int, flops: float = cost_model.DEFAULT_CORE_FLOPS) -> PlanSummary:
    """Summarize `plan`, estimating its cost on `cores` CPU cores of `flops` FLOP/s each."""
    spec, seed_count, cpu_count = plan.spec, len(plan.seeds), plan.spec.resources.cpus
    workloads = {id(cell.workload): cell.workload for cell in plan.cells}
    unique_cells = list({(id(cell.workload), repr(cell.hyperparameters)): cell for cell in plan.cells}.values())
    counts, shared_counts = Counter(id(cell.workload) for cell in unique_cells), Counter[int]()
    for index, update_count in count_shared_updates(unique_cells).items():
        shared_counts[id(unique_cells[index].workload)] += seed_count * update_count
    # TPE's later rounds are extrapolated from its first round.
    cell_count = spec.budget if spec.search == "tpe" and spec.budget else len(plan.cells)
    planned_count = len(plan.cells)
    groups = [(workloads[key], seed_count * round(count * cell_count / planned_count)) for key, count in counts.items()]
    training_count = sum(count for _, count in groups)
    worker_count = max(1, min(cores // cpu_count, spec.resources.max_stacks or cores, training_count))
    update_counts = [workload.updates * count - shared_counts[id(workload)] for workload, count in groups]
    core_seconds = sum(
        cost_model.estimate_core_seconds(workload, count, flops) * update_count / (workload.updates * count)
        for (workload, count), update_count in zip(groups, update_counts, strict=True)
    )
    seconds = core_seconds / (worker_count * cpu_count)
    is_length_unknown = any(workload.is_length_unknown for workload, _ in groups)
    return PlanSummary(
        name=str(spec.name),
        search=spec.search,
        cells=cell_count,
        runs=cell_count * seed_count,
        trainings=min(training_count, cell_count * seed_count),
        updates=None if is_length_unknown else sum(update_counts),
        seeds=plan.seeds,
        metric=str(spec.metric),
        goal=str(spec.goal),
        optimizers=[serialize_axes(subgrid.axes) for subgrid in plan.subgrids],
        backends=choose_backends(plan.cells),
        time_limit=spec.time_limit,
        workers=worker_count,
        estimated_seconds=None if spec.has_trial else round(_STARTUP_S + seconds, 1),
        estimated_memory_bytes=max(cost_model.estimate_worker_bytes(*group) for group in groups),
        warnings=plan.warnings,
        notes=plan.notes,
    )
