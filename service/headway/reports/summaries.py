"""Text summaries of statuses, plans and outcomes, for the terminal, the web pages and the client."""

from typing import Any

from headway.reports.formatting import format_count, format_duration, format_inline_yaml, replace_unprintable
from headway.reports.tables import Table
from headway.schemas import StackView, Status
from headway_spaces.planning.plan import PlanSummary
from headway_spaces.results.models import Result
from headway_spaces.spec.fields import COMMON_FIELDS
from headway_spaces.states import OPEN_RUN_STATES, OPEN_SWEEP_STATES


def format_progress(status: Status) -> str:
    """Return a one-line progress message. For an ended sweep, the message is the MLflow backlog."""
    if status.state not in OPEN_SWEEP_STATES:
        return f"sending {format_count(status.mlflow_pending, 'run')} to MLflow"
    if status.waiting_for:
        return f"waiting for {replace_unprintable(status.waiting_for)}"
    ended_count = status.runs - sum(status.run_states.get(state, 0) for state in OPEN_RUN_STATES)
    suffix = "" if status.seconds_left is None else f", {format_duration(status.seconds_left)} remaining"
    return f"{ended_count:,} of {format_count(status.runs, 'run')} done{suffix}"


def format_stack(stack: StackView) -> str:
    gpu_suffix = f" (GPU {', '.join(stack.gpu_ids)})" if stack.gpu_ids else ""
    location = f"on {stack.device}" if stack.device else "starting"
    return f"{stack.sweep}: {format_count(stack.runs, 'run')}, {location}{gpu_suffix}"


def _is_default_value(name: str, value: Any) -> bool:
    return name in COMMON_FIELDS and value == COMMON_FIELDS[name].default


def _format_subgrid(subgrid: dict[str, Any]) -> list[str]:
    names = [name for name, value in subgrid.items() if name != "optimizer" and not _is_default_value(name, value)]
    return [f"{name}: {format_inline_yaml(subgrid[name])}" for name in names]


def format_plan_heading(plan: PlanSummary) -> str:
    grid_text = f"{format_count(plan.cells, 'cell')} × {format_count(len(plan.seeds), 'seed')}"
    runs_text = format_count(plan.runs, "run")
    return f"{replace_unprintable(plan.name)}: {grid_text} = {runs_text}, ranked by {plan.metric} ({plan.goal})."


def build_plan_table(plan: PlanSummary) -> Table:
    """Return each optimizer's non-default settings. Settings that all optimizers share are in a row named `all`."""
    settings = [(subgrid["optimizer"], _format_subgrid(subgrid)) for subgrid in plan.optimizers]
    common_lines = [line for line in settings[0][1] if settings[1:] and all(line in lines for _, lines in settings)]
    rows = [[[name], [line for line in lines if line not in common_lines]] for name, lines in settings]
    if common_lines:
        rows.insert(0, [["all"], common_lines])
    return Table("", ["optimizer", "settings"], rows, [])


def format_plan_details(plan: PlanSummary) -> list[str]:
    """Return sentences about the plan's size, estimated cost, backends and limits."""
    suffix = f" ({plan.runs - plan.trainings:,} more are duplicates)" if plan.trainings < plan.runs else ""
    workers_text, memory_gib = format_count(plan.workers, "CPU worker"), plan.estimated_memory_bytes / 2**30
    total_text = "" if plan.updates is None else f", {format_count(plan.updates, 'update')} in total"
    sentences = [f"{format_count(plan.trainings, 'run')} to train{suffix}{total_text}."]
    if plan.estimated_seconds is None:
        sentences.append(f"A trial's time and memory cannot be estimated. Its runs train on {workers_text}.")
    else:
        duration_text = format_duration(plan.estimated_seconds)
        sentences.append(f"Estimate: {duration_text} on {workers_text}, up to {memory_gib:.1f} GiB each.")
    for name, choice in plan.backends.items():
        if choice.name == "stacked":  # `plan.notes` reports a fallback to the reference backend
            sentences.append(f"{replace_unprintable(name)} trains on the stacked backend, since {choice.reason}.")
    if plan.search == "race" and any(choice.name == "trial" for choice in plan.backends.values()):
        sentences.append("The race stops only trials that checkpoint. If the learning rate decays late, use a grid.")
    elif plan.search == "race":
        sentences.append("These estimates are for the full grid. The race runs fewer updates.")
    if plan.time_limit:
        sentences.append(f"The sweep is stopped after {format_duration(plan.time_limit)} of training.")
    return sentences


def format_outcome(result: Result) -> str:
    """Return a summary of the sweep's state, trained update count and cached run count."""
    cached_count = sum(run.cached for cell in result.cells for run in cell.runs)
    state = f"is {result.state}" if result.state in OPEN_SWEEP_STATES else result.state
    suffix = f" {format_count(cached_count, 'run')} reused cached training." if cached_count else ""
    return f"Sweep {result.id} {state}, with {format_count(result.updates_trained, 'update')} trained.{suffix}"


def find_traceback(result: Result) -> str:
    """Return the traceback of the run whose error message appears in `result.error`, or an empty string."""
    errors = (run.error.partition("\n") for cell in result.cells for run in (*cell.runs, *cell.fresh_runs) if run.error)
    return next((traceback for message, _, traceback in errors if message in (result.error or "")), "").strip("\n")
