"""Terminal output of the sweep list, a sweep's status and the cluster state."""

import typer

from headway.cli.output import create_console, show_table, show_warnings
from headway.reports.formatting import format_count, replace_unprintable
from headway.reports.summaries import format_progress, format_stack
from headway.reports.tables import Table
from headway.schemas import Cluster, Status, StatusPage
from headway_spaces.states import OPEN_SWEEP_STATES


def _describe_progress(status: Status) -> str:
    is_open = status.state in OPEN_SWEEP_STATES
    return f"{status.progress:.0%}, {format_progress(status)}" if is_open else format_count(status.runs, "run")


def _build_list_row(status: Status) -> list[list[str]]:
    submission_time = f"{status.created_at.astimezone():%Y-%m-%d %H:%M}"
    cells = [status.id, status.name, status.owner, status.state, submission_time, _describe_progress(status)]
    return [[replace_unprintable(cell)] for cell in cells]


def show_sweep_list(page: StatusPage) -> None:
    if not page.items:
        typer.echo("No sweeps.")
    else:
        next_offset = page.offset + len(page.items)
        paging_hint = f"{format_count(page.total - next_offset, 'older sweep')}: add --offset {next_offset}."
        header, rows = ["id", "name", "owner", "state", "submitted", "progress"], list(map(_build_list_row, page.items))
        table = Table("", header, rows, [paging_hint] if page.total > next_offset else [])
        show_table(table, create_console(), max_rows=len(rows))


def show_status(status: Status) -> None:
    mlflow_backlog = f"{format_count(status.mlflow_pending, 'run')} to send" if status.mlflow_pending else None
    fields = {
        "sweep": f"{status.id}, {status.name}",
        "owner": status.owner + (f", at priority {status.priority}" if status.priority else ""),
        "state": f"{status.state}: {_describe_progress(status)}" if status.state in OPEN_SWEEP_STATES else status.state,
        "runs": ", ".join(f"{count:,} {state}" for state, count in status.run_states.items()),
        "error": status.error,
        "MLflow": "; ".join(filter(None, (status.mlflow_url, mlflow_backlog, status.mlflow_error))),
    }
    console = create_console()
    for label, text in fields.items():
        if text:
            console.print(f"{label:<7} {replace_unprintable(text)}", soft_wrap=True)
    show_warnings(status.warnings, status.notes, console)


def show_cluster(cluster: Cluster) -> None:
    console = create_console()
    console.print(f"The engine is running on {cluster.host}." if cluster.engine_running else "No engine is running.")
    rows = [
        [[replace_unprintable(node.host)], [f"{node.cpus:g}"], [f"{node.gpus:g}"], list(map(format_stack, node.stacks))]
        for node in cluster.nodes
        if node.cpus
    ]
    if rows:
        show_table(Table("", ["node", "CPUs", "GPUs", "training"], rows, []), console, max_rows=len(rows))
    sweep_counts = ", ".join(f"{count:,} {state}" for state, count in cluster.sweeps.items() if count) or "none"
    console.print(f"Sweeps: {sweep_counts}. {format_count(cluster.runs_waiting, 'run')} remaining.")
    if cluster.store_error:
        show_warnings([f"Checkpoint store error: {cluster.store_error}"], [], console)
