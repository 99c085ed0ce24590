"""The commands that manage sweeps in the local home, or on the server at HEADWAY_URL."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headway.cli.arguments import SWEEP_HELP_PANEL, ForceFlag, JsonFlag, PluginFiles, SpecArgument, SweepId
from headway.cli.connection import load_settings, open_transport
from headway.cli.encoding import print_document, print_model
from headway.cli.errors import ErrorReportingCommand
from headway_spaces.states import OPEN_SWEEP_STATES, SweepState

if TYPE_CHECKING:
    from headway.schemas import Status
    from headway.transports.base import Transport

_WATCH_INTERVAL_S = 0.25
_EXTENSION_HELP = "Assignments such as 'epsilon=[0.3, 1]' or seeds=5, a file, or - for stdin."

ExtensionArgs = Annotated[list[str], typer.Argument(metavar="EXTENSION...", help=_EXTENSION_HELP)]
IdempotencyKey = Annotated[str | None, typer.Option(help="Idempotency key. A repeated key returns the first sweep.")]

commands = typer.Typer()


def _warn_if_no_engine(transport: "Transport", status: "Status") -> None:
    if status.state in OPEN_SWEEP_STATES and not load_settings().url and not transport.get_cluster().engine_running:
        typer.echo("No engine is running in this home. Start 'headway serve', or set HEADWAY_URL.", err=True)


@commands.command("submit", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def submit_sweep(
    spec: SpecArgument, key: IdempotencyKey = None, plugin_files: PluginFiles = None, as_json: JsonFlag = False
) -> None:
    """Queue a sweep and print its ID."""
    from headway.cli.output import create_console, show_warnings
    from headway.cli.spec_source import read_spec_source

    content, files = read_spec_source(spec, plugin_files or [])
    # A server finds a W&B sweep file by its name in HEADWAY_PLUGIN_DIR, so the request never contains a command.
    transport = open_transport((plugin_files or []) if load_settings().url else files)
    status = transport.submit_sweep(content, load_settings().effective_user, key)
    show_warnings(status.warnings, [], create_console(stderr=True))
    print_document(status.model_dump_json() if as_json else status.id)
    _warn_if_no_engine(transport, status)


@commands.command("list", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def list_sweeps(
    state: Annotated[SweepState | None, typer.Option(help="List only the sweeps in this state.")] = None,
    owner: Annotated[str | None, typer.Option(help="List only this owner's sweeps.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=500, help="Maximum number of sweeps to list.")] = 20,
    offset: Annotated[int, typer.Option(min=0, max=10**9, help="Number of sweeps to skip.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """List sweeps, newest first."""
    from headway.cli.status_output import show_sweep_list

    print_model(open_transport().list_sweeps(limit, offset, state, owner), show_sweep_list, as_json)


@commands.command("status", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def print_status(sweep_id: SweepId, as_json: JsonFlag = False) -> None:
    """Show a sweep's progress, or why it is not training."""
    from headway.cli.status_output import show_status

    print_model(open_transport().get_status(sweep_id), show_status, as_json)


@commands.command("watch", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def watch_sweep(sweep_id: SweepId, as_json: JsonFlag = False) -> None:
    """Show a sweep's progress until it ends, and print its winners. Ctrl-C does not cancel the sweep."""
    from headway.cli.output import exit_unless_succeeded, show_result
    from headway.cli.progress import show_progress

    transport = open_transport()
    _warn_if_no_engine(transport, transport.get_status(sweep_id))
    status = show_progress(transport, sweep_id, lambda status: status.state not in OPEN_SWEEP_STATES, _WATCH_INTERVAL_S)
    print_model(result := transport.get_result(sweep_id), show_result, as_json)
    exit_unless_succeeded(status, result)


@commands.command("cancel", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def cancel_sweep(sweep_id: SweepId, force: ForceFlag = False, as_json: JsonFlag = False) -> None:
    """Stop a sweep. Results and checkpoints are retained, so the sweep can be resumed."""
    status = open_transport().cancel_sweep(sweep_id, load_settings().effective_user, force)
    print_document(status.model_dump_json() if as_json else f"Sweep {sweep_id} is {status.state}.")


@commands.command("resume", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def resume_sweep(sweep_id: SweepId, force: ForceFlag = False, as_json: JsonFlag = False) -> None:
    """Resume a failed or cancelled sweep. Without a server, train it in the foreground."""
    _requeue_sweep(lambda transport, user: transport.resume_sweep(sweep_id, user, force), as_json)


@commands.command("extend", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def extend_sweep(
    sweep_id: SweepId,
    args: ExtensionArgs,
    force: ForceFlag = False,
    plugin_files: PluginFiles = None,
    as_json: JsonFlag = False,
) -> None:
    """Add values, seeds or budget to a sweep. Only the additions are trained, in the foreground if local."""
    from headway.transports.spec_files import read_extension_bytes

    extension = read_extension_bytes(args)
    _requeue_sweep(
        lambda transport, user: transport.extend_sweep(sweep_id, extension, user, force), as_json, plugin_files or []
    )


def _requeue_sweep(
    queue_sweep: "Callable[[Transport, str | None], Status]", as_json: bool, plugin_files: Sequence[Path] = ()
) -> None:
    settings, transport = load_settings(), open_transport(plugin_files)
    if settings.url:
        status = queue_sweep(transport, settings.effective_user)
        message = f"Sweep {status.id} is {status.state}, with {status.runs:,} runs."
        print_document(status.model_dump_json() if as_json else message)
    else:
        from headway.cli.foreground import run_in_foreground

        run_in_foreground(
            settings, lambda transport: queue_sweep(transport, settings.effective_user), as_json, plugin_files
        )


@commands.command("delete", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def delete_sweep(sweep_id: SweepId, force: ForceFlag = False) -> None:
    """Delete an ended sweep, with its checkpoints and its MLflow runs."""
    open_transport().delete_sweep(sweep_id, load_settings().effective_user, force)
    typer.echo(f"Sweep {sweep_id} is deleted.")


@commands.command("cluster", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def print_cluster(as_json: JsonFlag = False) -> None:
    """Show the nodes, the stacks in training, and the queue."""
    from headway.cli.status_output import show_cluster

    print_model(open_transport().get_cluster(), show_cluster, as_json)
