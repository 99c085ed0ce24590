"""The `headway` command. Commands import their dependencies lazily, so that `--help` and `plan` start quickly."""

import json
from typing import Annotated

import typer

from headway.cli import exports, sweeps
from headway.cli.arguments import JsonFlag, PluginFiles, SpecArgument
from headway.cli.completion import complete_preset_name
from headway.cli.connection import load_settings
from headway.cli.encoding import configure_streams, print_document, print_model
from headway.cli.errors import ErrorReportingCommand

PresetName = Annotated[str | None, typer.Argument(help="The preset to print.", autocompletion=complete_preset_name)]
PluginArgument = Annotated[str, typer.Argument(metavar="FILE|NAME", help="A plug-in file, or a plug-in name.")]

app = typer.Typer(
    help="Tune an optimizer: train a hyperparameter grid as one stacked computation, and report the winners.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    callback=configure_streams,
)
app.add_typer(sweeps.commands)
app.add_typer(exports.commands)


@app.command("run", cls=ErrorReportingCommand)
def run_sweep(spec: SpecArgument, plugin_files: PluginFiles = None, as_json: JsonFlag = False) -> None:
    """Run a sweep locally, without a server, and print its winners."""
    from headway.processes.zygote import open_zygote

    with open_zygote() as zygote:  # first, since importing torch is the longest step of the start-up
        from headway.cli.foreground import run_spec

        run_spec(spec, plugin_files or [], as_json, zygote)


@app.command("plan", cls=ErrorReportingCommand)
def plan_sweep(spec: SpecArgument, plugin_files: PluginFiles = None, as_json: JsonFlag = False) -> None:
    """Validate a spec and estimate its cost."""
    from headway.cli.output import show_plan
    from headway.cli.spec_source import read_spec_source
    from headway.planning import plan_spec
    from headway.transports.local_machine import summarize_for_local_machine

    settings = load_settings()
    content, plugin_files = read_spec_source(spec, plugin_files or [])
    plan = plan_spec(content, settings, plugin_files)
    print_model(summarize_for_local_machine(plan, settings), show_plan, as_json)


@app.command("import", cls=ErrorReportingCommand)
def import_sweep(file: Annotated[str, typer.Argument(metavar="FILE", help="A W&B sweep file.")]) -> None:
    """Print the spec for a W&B sweep file."""
    from headway.cli.spec_source import import_sweep_file

    print_document(import_sweep_file(file), should_append_newline=False)


@app.command("check", cls=ErrorReportingCommand)
def validate_plugin(file_or_name: PluginArgument) -> None:
    """Validate a plug-in on a few samples, and print its errors or its training configuration."""
    from headway.cli.plugin_check import check_plugin

    check_plugin(file_or_name)


@app.command("serve", cls=ErrorReportingCommand)
def start_server(
    host: Annotated[str, typer.Option(help="Bind address. Requires HEADWAY_TOKEN unless loopback.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="TCP port; 0 selects an unused port.")] = 8000,
) -> None:
    """Serve the web pages, the REST API and the MLflow UI, and train the submitted sweeps."""
    from headway.api.server import run_server

    run_server(load_settings(), host, port, typer.echo)


@app.command("node", cls=ErrorReportingCommand)
def start_node(
    is_head: Annotated[bool, typer.Option("--head", help="Start the head node, or else join RAY_ADDRESS.")] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The head node's port.")] = 6379,
    cpu_count: Annotated[int | None, typer.Option("--cpus", min=0, help="CPUs for training; by default all.")] = None,
    gpu_count: Annotated[int | None, typer.Option("--gpus", min=0, help="GPUs for training; by default all.")] = None,
) -> None:
    """Run one node of a Ray cluster, and rejoin whenever the head node restarts."""
    from headway.cli.node import run_node

    run_node(load_settings(), port if is_head else None, cpu_count, gpu_count)


@app.command("presets", cls=ErrorReportingCommand)
def show_presets(name: PresetName = None, as_json: JsonFlag = False) -> None:
    """List the predefined specs, or print one."""
    from headway.catalog import list_presets
    from headway.cli.output import show_catalog
    from headway.transports.spec_files import get_preset_text

    if name:
        print_document(get_preset_text(name), should_append_newline=False)
    else:
        show_catalog(list_presets(), as_json)


@app.command("benchmarks", cls=ErrorReportingCommand)
def show_benchmarks(plugin_files: PluginFiles = None, as_json: JsonFlag = False) -> None:
    """List the benchmarks, with their options and metrics, and the plug-ins."""
    from headway.catalog import list_benchmarks, list_plugins
    from headway.cli.output import show_catalog

    show_catalog([*list_benchmarks(), *list_plugins(load_settings(), plugin_files or [])], as_json)


@app.command("schema", cls=ErrorReportingCommand)
def show_schema(plugin_files: PluginFiles = None) -> None:
    """Print the JSON Schema of a spec, for use in an editor."""
    from headway.catalog import build_editor_schema

    typer.echo(json.dumps(build_editor_schema(load_settings(), plugin_files or []), indent=1))


@app.command("optimizers", cls=ErrorReportingCommand)
def show_optimizers(plugin_files: PluginFiles = None, as_json: JsonFlag = False) -> None:
    """List the optimizers, with their options, and the optimizer plug-ins."""
    from headway.catalog import list_component_plugins, list_optimizers
    from headway.cli.output import show_catalog

    plugins = list_component_plugins(load_settings(), plugin_files or [], "optimizer")
    show_catalog([*list_optimizers(), *plugins], as_json)


@app.command("schedules", cls=ErrorReportingCommand)
def show_schedules(plugin_files: PluginFiles = None, as_json: JsonFlag = False) -> None:
    """List the learning rate schedules, with their options, and the schedule plug-ins."""
    from headway.catalog import list_component_plugins, list_schedules
    from headway.cli.output import show_catalog

    plugins = list_component_plugins(load_settings(), plugin_files or [], "epsilon_schedule")
    show_catalog([*list_schedules(), *plugins], as_json)
