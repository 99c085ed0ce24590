"""Arguments and options shared by several commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from headway.cli.completion import complete_spec_name, complete_sweep_id

SWEEP_HELP_PANEL = "Sweeps in the local home, or on the server at HEADWAY_URL"
_SPEC_HELP = "A YAML or JSON spec, a W&B sweep file, - for stdin, or a preset name."

SpecArgument = Annotated[str, Argument(metavar="SPEC", help=_SPEC_HELP, autocompletion=complete_spec_name)]
SweepId = Annotated[str, Argument(metavar="ID", help="The sweep ID.", autocompletion=complete_sweep_id)]
JsonFlag = Annotated[bool, Option("--json", help="Print only JSON to stdout.")]
ForceFlag = Annotated[bool, Option("--force", help="Skip the ownership check.")]
PluginFiles = Annotated[list[Path] | None, Option("--plugin", metavar="FILE", help="A plug-in file. Repeatable.")]
