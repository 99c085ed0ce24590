"""Records which backend trains each benchmark of a sweep, and why."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from headway.db.tables import Sweep
from headway_spaces.planning.backends import BackendChoice, choose_backends, merge_backend_choices
from headway_spaces.planning.cells import Cell
from headway_workers.configs import Workload

_FALLBACK_PREFIX = "on a worker, "  # prefix of a fallback's reason; stored in existing sweeps
_GPU_KEY = "on_gpu"  # of an entry: the reason for each backend that GPU workers have selected, by name
_REPORTING_ORDER = ("cuda_graphs", "stacked", "reference")


def record_planned_backends(sweep: Sweep, cells: Sequence[Cell]) -> None:
    """Record the backends for `cells`. A benchmark that already uses the reference backend keeps its entry."""
    for name, choice in choose_backends(cells).items():
        old_choice = BackendChoice(**sweep.backends[name]) if name in sweep.backends else choice
        if _GPU_KEY not in sweep.backends.get(name, {}):  # what has run takes precedence over a plan
            sweep.backends = sweep.backends | {name: merge_backend_choices(old_choice, choice).model_dump()}


def record_gpu_backends(sweep: Sweep, benchmark: str, reasons: Mapping[str, str]) -> None:
    """Report the backends that a GPU worker has used, with `reasons` by name. The entry then lists all used so far."""
    entry = sweep.backends.get(benchmark, {})
    reasons = dict(reasons) | entry.get(_GPU_KEY, {})
    name, *other_names = sorted(reasons, key=_REPORTING_ORDER.index)
    others = "".join(f"; some training used the {other} backend, since {reasons[other]}" for other in other_names)
    entry = {"name": name, "reason": f"on a GPU, {reasons[name]}{others}", _GPU_KEY: reasons}
    if fallback_reason := _get_fallback_reason(sweep, benchmark):
        entry["fallback_reason"] = fallback_reason
    sweep.backends = sweep.backends | {benchmark: entry}


def record_fallback(sweep: Sweep, benchmark: str, reason: str) -> None:
    """Switch `benchmark` to the reference backend for the rest of the sweep."""
    if not _get_fallback_reason(sweep, benchmark):
        choice = BackendChoice(name="reference", reason=_FALLBACK_PREFIX + reason)
        gpu_reasons = sweep.backends.get(benchmark, {}).get(_GPU_KEY)
        sweep.backends = sweep.backends | {benchmark: choice.model_dump()}
        if gpu_reasons:
            record_gpu_backends(sweep, benchmark, gpu_reasons | {choice.name: choice.reason})
        sweep.add_training_warning(f"{benchmark} was moved to the reference backend, since {choice.reason}.")


def _get_fallback_reason(sweep: Sweep, benchmark: str) -> str | None:
    entry = sweep.backends.get(benchmark, {})
    reason = entry.get("fallback_reason", entry.get("reason", ""))
    return reason if reason.startswith(_FALLBACK_PREFIX) else None


def apply_fallback(sweep: Sweep, workload: Workload) -> Workload:
    """Return `workload` marked as unstackable if its benchmark has fallen back to the reference backend."""
    reason = _get_fallback_reason(sweep, workload.benchmark.name)
    return replace(workload, profile=replace(workload.profile, unstackable_reason=reason)) if reason else workload
