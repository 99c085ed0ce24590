"""Shell completion for command arguments."""

import glob
import os

from headway.cli.connection import open_transport


def complete_preset_name(incomplete: str) -> list[str]:
    from headway_spaces.presets import load_presets

    return [name for name in load_presets() if name.startswith(incomplete)]


def complete_spec_name(incomplete: str) -> list[str]:
    """Return the matching spec files, directories and preset names."""
    paths = sorted(glob.glob(f"{glob.escape(incomplete)}*"))
    spec_files = [path for path in paths if path.endswith((".yaml", ".yml", ".json"))]
    directories = [path + os.sep for path in paths if os.path.isdir(path)]
    return [*spec_files, *directories, *complete_preset_name(incomplete)]


def complete_sweep_id(incomplete: str) -> list[tuple[str, str]]:
    """Return the matching IDs with their states. Sweep names are untrusted text, and are not passed to the shell."""
    try:
        sweeps = open_transport().list_sweeps().items
    except Exception:  # a traceback would corrupt the command line that is being edited
        return []
    return [(sweep.id, sweep.state.value) for sweep in sweeps if sweep.id.startswith(incomplete)]
