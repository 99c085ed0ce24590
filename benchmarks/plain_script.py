"""The baseline for examples/script: a trial executes the script inside its reused actor, which imports torch once."""

import io
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path

SCRIPT_PATH = Path(__file__).parents[1] / "examples/script/train.py"
FIELDS_BY_ARGUMENT = {"lr": "epsilon", "momentum": "mu_max", "width": "benchmark.width", "epochs": "epochs"}


def iter_run_points(run):
    """Run the script, and yield (epoch, metrics) for each line that it prints."""
    sys.argv[1:] = [f"--seed={run['seed']}", *(f"--{name}={run[field]}" for name, field in FIELDS_BY_ARGUMENT.items())]
    with redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(SCRIPT_PATH), run_name="__main__")
    for line in output.getvalue().splitlines():
        values = dict(pair.split("=") for pair in line.split())
        yield int(values["epoch"]), {"val_loss": float(values["val_loss"])}
