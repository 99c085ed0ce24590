"""Selects the training backend for each benchmark of a plan."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from headway_spaces.planning.cells import Cell
from headway_workers.optimizers.user_defined import PLUGIN_RULE

_BUILT_IN_REASON = "the benchmark is built in and tested against the reference backend"
_PLUGIN_REASON = "the benchmark's gradients, buffers and metrics equal those of the reference backend"
_TRIAL_REASON = "the benchmark has its own training loop"
_MIXED_SCOPE = "; the built-in optimizers are stacked"


class BackendChoice(BaseModel):
    """The backend that trains one benchmark, and the reason for selecting it."""

    name: Literal["reference", "stacked", "cuda_graphs", "trial"] = Field(
        description="`reference` uses a plain loop. `stacked` trains runs together, unless that is slower. "
        "`cuda_graphs` replays the plain loop's update on a GPU, and appears only in results. "
        "`trial` calls the user's own loop."
    )
    reason: str = Field(description="The reason for selecting this backend, as a lowercase clause.")


def choose_backends(cells: Sequence[Cell]) -> dict[str, BackendChoice]:
    """Return the backend of each benchmark in `cells`, keyed by benchmark name."""
    groups: dict[str, list[Cell]] = defaultdict(list)
    for cell in {(id(cell.workload), cell.optimizer.name): cell for cell in cells}.values():
        groups[cell.benchmark.name].append(cell)
    return {name: _choose_backend(group) for name, group in groups.items()}


def _choose_backend(cells: Sequence[Cell]) -> BackendChoice:
    """Return `reference` if any of `cells` requires it. The reason then states which other cells are stacked."""
    if cells[0].workload.is_trial:
        return BackendChoice(name="trial", reason=_TRIAL_REASON)
    workloads = [cell.workload for cell in cells if cell.optimizer.rule is not PLUGIN_RULE]
    reasons = [reason for workload in workloads if (reason := workload.reference_reason)]
    if reasons:
        scope = "" if len(reasons) == len(workloads) else " with some of its options; the others are stacked"
        return BackendChoice(name="reference", reason=reasons[0] + scope)
    if plugin_names := list(dict.fromkeys(cell.optimizer.name for cell in cells if cell.optimizer.rule is PLUGIN_RULE)):
        predicate = "is an optimizer plug-in" if len(plugin_names) == 1 else "are optimizer plug-ins"
        scope = _MIXED_SCOPE if workloads else ""
        return BackendChoice(name="reference", reason=f"{', '.join(plugin_names)} {predicate}{scope}")
    return BackendChoice(
        name="stacked", reason=_PLUGIN_REASON if workloads[0].profile.user_defined else _BUILT_IN_REASON
    )


def merge_backend_choices(old_choice: BackendChoice, new_choice: BackendChoice) -> BackendChoice:
    """Return the choice for a benchmark after an extension has added cells with `new_choice`."""
    choice = old_choice if old_choice.name == "reference" else new_choice
    if old_choice.name != new_choice.name and choice.reason.endswith(("optimizer plug-in", "optimizer plug-ins")):
        return BackendChoice(name=choice.name, reason=choice.reason + _MIXED_SCOPE)
    return choice
