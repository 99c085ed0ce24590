"""The commands that print or export a sweep's result."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from headway.cli.arguments import SWEEP_HELP_PANEL, JsonFlag, SweepId
from headway.cli.connection import open_transport
from headway.cli.encoding import print_document, print_model
from headway.cli.errors import ErrorReportingCommand
from headway.errors import Conflict

_FORMAT_HELP = "csv has one row per cell; curves has one row per run, update and metric."
_WEIGHTS_HELP = "Also write the weights as safetensors: the selected point's under 'select: best', else the final ones."

OverwriteFlag = Annotated[bool, typer.Option("--force", help="Overwrite existing files.")]
ReportDirectory = Annotated[Path | None, typer.Option("--out", "-o", help="Output directory; default report-ID.")]
FormatName = Literal["tables", "json", "csv", "markdown", "latex", "curves"]
ResultFormat = Annotated[FormatName, typer.Option("--format", help=_FORMAT_HELP)]

commands = typer.Typer()


@commands.command("result", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def print_result(sweep_id: SweepId, format_name: ResultFormat = "tables", as_json: JsonFlag = False) -> None:
    """Print a sweep's current result."""
    from headway.cli.output import show_result
    from headway.exports import FORMATS

    transport = open_transport()
    if as_json or format_name == "tables":
        print_model(transport.get_result(sweep_id), show_result, as_json)
    elif format_name == "curves":
        for chunk in transport.iter_curves_csv(sweep_id):
            print_document(chunk, should_append_newline=False)
    else:
        document = FORMATS[format_name].write(transport.get_result(sweep_id))
        print_document(document, should_append_newline=format_name == "json")


@commands.command("report", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def write_report(sweep_id: SweepId, output_directory: ReportDirectory = None, force: OverwriteFlag = False) -> None:
    """Write a sweep's report as one HTML file, with its figures as PNG and PDF, and its tables."""
    from headway.transports.downloads import save_report

    typer.echo(save_report(open_transport(), sweep_id, output_directory, force))


@commands.command("export", cls=ErrorReportingCommand, rich_help_panel=SWEEP_HELP_PANEL)
def export_winner(
    sweep_id: SweepId,
    output_path: Annotated[Path | None, typer.Option("--out", "-o", help="Python file; default tuned_ID.py.")] = None,
    weights_path: Annotated[Path | None, typer.Option("--weights", help=_WEIGHTS_HELP)] = None,
    rank: Annotated[int, typer.Option(min=1, help="Export the winner of the configuration with this rank.")] = 1,
    seed: Annotated[int | None, typer.Option(help="Export the run with this seed; by default the first.")] = None,
    benchmark: Annotated[str | None, typer.Option(help="The winner's benchmark, if the sweep has several.")] = None,
    force: OverwriteFlag = False,
) -> None:
    """Write the winner as a torch.optim.Optimizer with its schedule, in a file that depends only on torch."""
    from headway.transports.downloads import require_absent_paths
    from headway.transports.winner_lookup import find_winning_run

    transport = open_transport()
    result = transport.get_result(sweep_id)
    run_id = find_winning_run(result, rank, seed, benchmark)
    output_path = output_path or Path(f"tuned_{result.id}.py")
    if weights_path and weights_path.resolve() == output_path.resolve():
        raise Conflict(f"--out and --weights both refer to {output_path}; expected different files.")
    contents_by_path = {weights_path: transport.export_weights(sweep_id, run_id)} if weights_path else {}
    try:
        contents_by_path[output_path] = transport.export_optimizer(sweep_id, run_id).encode()
    except Conflict as error:
        if not weights_path:
            raise
        typer.echo(f"{error} Only the weights are written.", err=True)
    if not force:
        require_absent_paths(contents_by_path)
    for path, content in contents_by_path.items():
        path.write_bytes(content)
        typer.echo(path)
    for warning in result.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if weights_path and isinstance(result.select, dict):
        typer.echo("These are the weights of the last update, not of the points specified by 'select'.", err=True)
