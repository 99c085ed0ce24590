"""Times the examples as plug-ins, and the same models, data and grids on stock Ray Tune and MLflow.

    python benchmarks/own_models.py [mlp convnet transformer]

prints one line of JSON per example. Both are timed end to end, with an empty home.
"""

import json
import sys

import yaml

from compare import BENCHMARK_DIRECTORY, build_baseline_job, time_command
from headway.planning import plan_spec
from headway.settings import Settings

EXAMPLES_DIRECTORY = BENCHMARK_DIRECTORY.parent / "examples"
# The baseline takes one to two minutes with these lengths.
LENGTH_OVERRIDES = {"mlp": {"epochs": 100}, "convnet": {"epochs": 20}, "transformer": {}}


def compare_example(name, settings):
    """Time Headway and the stock baseline on the example `name`, and return the measurements."""
    plugin_path = EXAMPLES_DIRECTORY / f"{name}.py"
    spec = yaml.safe_load(plugin_path.with_suffix(".yaml").read_text()) | LENGTH_OVERRIDES[name]
    plan = plan_spec(json.dumps(spec).encode(), settings, [plugin_path])
    runs = [cell.values | {"seed": seed} for cell in plan.cells for seed in plan.seeds]
    job = build_baseline_job(plan, settings) | {"example": str(plugin_path), "runs": runs, "may_diverge": True}
    job["baseline_module"] = "plain_examples"
    headway_seconds, headway_stdout = time_command(
        ["-m", "headway", "run", "-", "--json", "--plugin", plugin_path], spec, settings
    )
    stock_seconds, stock_stdout = time_command([BENCHMARK_DIRECTORY / "stock.py"], job, settings)
    stock_updates = sum(run["update"] for run in json.loads(stock_stdout.splitlines()[-1]))
    return {
        "example": name,
        "runs": len(runs),
        "headway_and_stock_updates": [json.loads(headway_stdout)["updates_trained"], stock_updates],
        "headway_s": headway_seconds,
        "stock_s": stock_seconds,
        "over_stock": round(stock_seconds / headway_seconds, 2),
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or LENGTH_OVERRIDES:
        print(json.dumps(compare_example(name, Settings())), flush=True)
