"""Built-in specs. Each is a YAML file in this package, with a description in a comment on the first line."""

from importlib.resources import files


def load_presets() -> dict[str, str]:
    """Return the YAML text of each preset, keyed and sorted by name."""
    paths = {path.name.removesuffix(".yaml"): path for path in files(__name__).iterdir() if path.name.endswith(".yaml")}
    return {name: paths[name].read_text(encoding="utf-8") for name in sorted(paths)}


def get_preset_summary(text: str) -> str:
    """Return the description from the first line of a preset's YAML text."""
    return text.partition("\n")[0].removeprefix("# ")
