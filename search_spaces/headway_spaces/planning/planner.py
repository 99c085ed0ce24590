"""Resolves the defaults of a spec and checks its limits, before the grid is expanded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from headway_spaces import limits
from headway_spaces.errors import TORCH_HINTS, SpecError
from headway_spaces.planning.cells import CellFactory, DatasetResolver, check_workload_count
from headway_spaces.planning.exclusion_rules import apply_exclusions
from headway_spaces.planning.grid import Subgrid, build_subgrids
from headway_spaces.planning.metrics import resolve_metrics
from headway_spaces.planning.sample_spaces import SampleSpace, build_sample_spaces, iter_distribution_fields
from headway_spaces.planning.trials import check_trial_fields
from headway_spaces.search_registry import SAMPLING_SEARCHES
from headway_spaces.spec.fields import LENGTH_FIELDS
from headway_spaces.spec.model import Spec
from headway_workers.benchmarks.base import Metric
from headway_workers.optimizers.user_defined import TRIAL_RULE

_WORKLOAD_FIELDS = {"benchmark", "batch_size", "accumulate", "ema", "precision", "eval_every", *LENGTH_FIELDS}


@dataclass(frozen=True)
class ResolvedSpec:
    """A spec that is within the limits, with the inputs for building its cells."""

    spec: Spec  # with name, seeds, metric, goal and experiment resolved
    seeds: list[int]
    metric: Metric  # of the curve that selects the winners
    subgrids: list[Subgrid]
    sample_spaces: list[SampleSpace]  # empty unless the search samples its cells
    max_run_count: int  # an upper bound, since a cell that occurs in two subgrids is counted twice
    build_cell: CellFactory


def resolve_spec(spec: Spec, resolve_dataset: DatasetResolver) -> ResolvedSpec:
    """Resolve the defaults of `spec`, or raise `SpecError` if it is inconsistent or exceeds a limit."""
    check_trial_fields(spec)
    subgrids = build_subgrids(spec.axes)
    for name in sorted(spec.axes.keys() & TORCH_HINTS.keys()):
        if not any(name in subgrid.axes for subgrid in subgrids):
            raise SpecError(name, f"no optimizer of this spec uses this field. {TORCH_HINTS[name]}")
    seeds = spec.seeds or list(range(max(benchmark.defaults.get("seeds", 1) for benchmark in spec.benchmarks.values())))
    spec = _resolve_search(spec, subgrids)
    subgrids = apply_exclusions(spec, subgrids)
    cell_count = spec.budget or sum(subgrid.count_cells() for subgrid in subgrids)
    if (run_count := cell_count * len(seeds)) > limits.MAX_RUNS:
        size = f"{cell_count:,} cells times {len(seeds):,} seeds is {run_count:,} runs"
        raise SpecError("spec", f"{size}, over the limit of {limits.MAX_RUNS:,}. Use fewer values or seeds.")

    spec, metric = resolve_metrics(spec, subgrids)
    name = spec.name or "+".join(spec.benchmarks)[:200]
    spec = replace(spec, name=name, seeds=seeds, experiment=spec.experiment or name)
    build_cell = CellFactory(spec, resolve_dataset)
    spaces = build_sample_spaces(spec, subgrids) if spec.budget else []
    for space in spaces:  # if any size or length in a range is invalid, an endpoint is invalid
        corners = [space.get_cell(dict.fromkeys(space.distributions, end)) for end in (0, 1)]
        if not (cells := [build_cell(values) for values in corners if not spec.is_excluded(values)]):
            continue
        low, high = cells[0], cells[-1]
        _check_total_points(run_count * max(len(cell.workload.evaluation.points) for cell in (low, high)))
        has_variable_size = low.workload.dataset.sample_counts != high.workload.dataset.sample_counts
        if spec.search == "tpe" and not low.benchmark.is_built_in and has_variable_size:
            raise SpecError("search", "tpe cannot sample an option that changes the dataset size. Use random.")
    if not spaces:
        _check_workloads(spec, subgrids, build_cell, len(seeds))
    return ResolvedSpec(spec, seeds, metric, subgrids, spaces, run_count, build_cell)


def _resolve_search(spec: Spec, subgrids: Sequence[Subgrid]) -> Spec:
    """Validate the search settings, and add the sampled fields to `tune`."""
    sampled_fields = [name for subgrid in subgrids for name in iter_distribution_fields(subgrid.axes)]
    if spec.across_mu_max and spec.search != "race":
        raise SpecError("across_mu_max", "this field applies only to a race. Add search: race, or remove the field.")
    if spec.widen and "epsilon" not in spec.tune:
        raise SpecError("widen", "widening adds learning rates to the grid, so tune must include epsilon.")
    if spec.widen and (subgrid := next((grid for grid in subgrids if "epsilon" not in grid.axes), None)):
        name = subgrid.benchmark if subgrid.definition.rule is TRIAL_RULE else subgrid.optimizer
        raise SpecError("widen", f"widening adds learning rates, but {name} has no parameter lr. Remove this field.")
    if spec.search not in SAMPLING_SEARCHES:
        if sampled_fields:
            raise SpecError(sampled_fields[0], "the range has no 'count'. Add one, or use search: random or tpe.")
        if spec.budget:
            raise SpecError("budget", f"{spec.search} trains the full grid. Use search: random or tpe, or remove it.")
        return spec
    if not spec.budget:
        raise SpecError("budget", f"{spec.search} requires the number of cells to train, such as budget: 30.")
    if spec.widen:
        raise SpecError("widen", f"{spec.search} has no grid to widen. Use a wider range.")
    return replace(spec, tune=list(dict.fromkeys([*spec.tune, *sampled_fields])))


def _check_total_points(point_count: int) -> None:
    if point_count > limits.MAX_TOTAL_POINTS:
        raise SpecError("eval_every", f"the curves would exceed the total limit of {limits.MAX_TOTAL_POINTS:,} points.")


def _check_workloads(spec: Spec, subgrids: Sequence[Subgrid], build_cell: CellFactory, seed_count: int) -> None:
    """Build one cell per workload to check the workload count, the model sizes and the total point count."""
    point_count = 0
    common_fields = _WORKLOAD_FIELDS | ({"finish"} if spec.diagnostics.before_finish else set())
    for subgrid in subgrids:
        optimizer = subgrid.definition
        rule_fields = set() if optimizer.rule.is_first_order else {option.name for option in optimizer.options}
        groups = list(islice(subgrid.iter_cell_groups(common_fields | rule_fields), limits.MAX_WORKLOADS + 1))
        check_workload_count(len(groups))
        for values, cell_count in groups:
            point_count += seed_count * cell_count * len(build_cell(values).workload.evaluation.points)
            _check_total_points(point_count)
