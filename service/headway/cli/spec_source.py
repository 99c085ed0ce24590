"""Reads the SPEC argument, which may also be a W&B sweep file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from headway.cli.output import create_console, show_warnings
from headway.errors import Refusal
from headway.transports.spec_files import read_spec_bytes
from headway_spaces.wandb import is_sweep_file, translate_sweep

if TYPE_CHECKING:
    from headway_spaces.wandb import ImportedSweep


def _translate_file(source: str, content: bytes) -> "ImportedSweep":
    if not os.path.isfile(source) or Path(source).resolve().suffix not in (".yaml", ".yml"):
        raise Refusal(f"A W&B sweep file must be a .yaml or .yml file, since it locates its program. Got {source}.")
    return translate_sweep(content, Path(source).resolve().stem)


def _format_spec(sweep: "ImportedSweep") -> str:
    return yaml.safe_dump(sweep.spec_document, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)


def read_spec_source(source: str, plugin_files: Sequence[Path]) -> tuple[bytes, list[Path]]:
    """Return the spec and its plug-in files. A W&B sweep file is translated, and is also a plug-in file."""
    content = read_spec_bytes(source)
    if not is_sweep_file(content):
        return content, list(plugin_files)
    sweep = _translate_file(source, content)
    show_warnings(sweep.warnings, [], create_console(stderr=True))
    return _format_spec(sweep).encode(), [*plugin_files, Path(source)]


def import_sweep_file(source: str) -> str:
    """Return the spec for a W&B sweep file as YAML, with its differences from W&B's behavior as comments."""
    sweep = _translate_file(source, read_spec_bytes(source))
    comments = [f"Run with: headway run SPEC --plugin {source}", *sweep.warnings]
    return "".join(f"# {' '.join(comment.split())}\n" for comment in comments) + _format_spec(sweep)
