"""Times the examples of any model, optimizer and loop end to end, on Headway and on stock Ray Tune with MLflow.

    python benchmarks/any_model.py [CASE ...] [--tiny]

prints one line of JSON per case, and exits with an error if the two sides' validation curves disagree. Each side starts
with an empty home. The datasets must be in HEADWAY_DATA_DIR, and the pretrained models in Hugging Face's cache.
"""

import argparse
import json
import os
import runpy
import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from PIL import Image

from compare import BENCHMARK_DIRECTORY, time_command
from headway.planning import plan_spec
from headway.settings import Settings
from headway.transports.local import LocalTransport
from headway_spaces.wandb import load_sweep_file
from headway_workers.datasets import shakespeare

EXAMPLES_DIRECTORY = BENCHMARK_DIRECTORY.parent / "examples"
# The baseline's fused AdamW rounds differently, and training amplifies that. So the relative tolerance is
# wider at the last point of a curve than at the first.
MAX_FIRST_DIFFERENCE, MAX_LAST_DIFFERENCE = 1e-3, 5e-2
PHOTO_SIZE = (500, 375)


@dataclass(frozen=True)
class Case:
    """A sweep. `spec` overrides the YAML file of the first of `plugin_paths`, and `tiny_spec` overrides the result."""

    plugin_paths: list[Path]
    spec: dict = field(default_factory=dict)
    tiny_spec: dict = field(default_factory=dict)

    @property
    def is_script(self):
        return any(path.suffix == ".yaml" for path in self.plugin_paths)

    def build_spec(self, is_tiny):
        spec_path = self.plugin_paths and self.plugin_paths[0].with_suffix(".yaml")
        if self.is_script:
            return load_sweep_file(spec_path).spec_document | (self.tiny_spec if is_tiny else self.spec)
        spec = (yaml.safe_load(spec_path.read_text()) if spec_path else {}) | self.spec
        if is_tiny:
            spec.pop("epochs", None)
            spec |= {"updates": 10, "eval_every": 5, "eval_cases": 50, "warmup": 0, "seeds": 1} | self.tiny_spec
        return spec


def define_example_case(*names, tiny_spec=None, **spec):
    return Case([EXAMPLES_DIRECTORY / f"{name}.py" for name in names], spec, tiny_spec or {})


TINY_GPT = {"benchmark": {"name": "char-gpt", "width": 8, "depth": 1}}
TWO_UPDATES = {"updates": 2, "eval_every": 1, "eval_cases": 6}
LORA_SPEC = {"benchmark": {"name": "lora", "sentence_count": 40}, "updates": 12, "eval_every": 4}
WSD_SPEC = {"benchmark": "char-gpt", "optimizer": "adamw", "epsilon": [0.005, 0.01], "warmup": 20}
WSD_SPEC |= {"epsilon_schedule": {"name": "wsd", "decay": 0.1}, "updates": [300, 400, 500, 600, 700]}
WSD_SPEC |= {"eval_every": 50, "eval_cases": 100}
CASES = {
    "signum": define_example_case("signum", seeds=1, tiny_spec=TINY_GPT),
    "soap": define_example_case("soap", seeds=1, tiny_spec=TINY_GPT),
    "schedule-free": define_example_case("schedule_free", seeds=1, tiny_spec=TINY_GPT),
    "lbfgs": define_example_case("lbfgs", "mlp", updates=100, eval_every=2, eval_cases=200, seeds=12),
    "lora": define_example_case(
        "lora", **LORA_SPEC, tiny_spec=TWO_UPDATES | {"benchmark": {"name": "lora", "sentence_count": 10}}
    ),
    "resnet": define_example_case("resnet", updates=25, eval_every=5, tiny_spec=TWO_UPDATES),
    "lstm": define_example_case("lstm", epochs=15),
    "lightning": define_example_case("lightning_module", epochs=80, eval_every=22),
    "script": Case([EXAMPLES_DIRECTORY / "script/sweep.yaml"], {"epochs": 400}, {"epochs": 2}),
    "loader": Case([BENCHMARK_DIRECTORY / "any_model_plugins/photos.py"], tiny_spec=TWO_UPDATES),
    "wsd": Case([], WSD_SPEC, TINY_GPT | {"updates": [10, 20, 30, 40, 50]}),
}


def write_datasets(source_directory, data_dir, is_tiny):
    """Fill `data_dir` with the text, the images of examples/resnet.py, and enlarged JPEG copies of those images."""
    shakespeare.read_tokens(source_directory)  # downloads the text if it is missing
    (data_dir / "shakespeare").symlink_to(source_directory / "shakespeare")
    write_images = runpy.run_path(EXAMPLES_DIRECTORY / "write_images.py")["write_images"]
    write_images(source_directory, data_dir / "images", *((40, 10) if is_tiny else ()))
    for path in (data_dir / "images").rglob("*.png"):
        photo_path = data_dir / "photos" / path.relative_to(data_dir / "images").with_suffix(".jpg")
        photo_path.parent.mkdir(parents=True, exist_ok=True)
        Image.open(path).resize(PHOTO_SIZE).save(photo_path, quality=90)


def build_stock_job(plan, case, settings):
    """Return the job document with which stock.py trains and evaluates the runs of `plan`."""
    runs = []
    for cell in plan.cells:
        workload = cell.workload
        overrides = {"updates": workload.updates, "batch_size": workload.batch_size, **vars(workload.evaluation)}
        if case.is_script:
            overrides = {"is_script": True, "updates": cell.values["epochs"]}
        runs += [cell.values | {"seed": seed, "job_overrides": overrides} for seed in plan.seeds]
    job = {"baseline_module": "plain_loops", "plugins": list(map(str, case.plugin_paths)), "may_diverge": True}
    return job | {"data_dir": str(settings.data_dir), "runs": runs}


def time_headway(spec, case, settings):
    """Return the seconds of `headway run`, the number of updates that it trained, and its runs."""
    plugin_arguments = [argument for path in case.plugin_paths for argument in ("--plugin", path)]
    with tempfile.TemporaryDirectory(prefix="hb-", dir="/tmp") as home:
        command = ["-m", "headway", "run", "-", "--json", *plugin_arguments]
        seconds, stdout = time_command(command, spec, settings, home=home)
        result, service = json.loads(stdout), LocalTransport(Settings(home=home))
        runs = [service.get_run(result["id"], run["id"]) for cell in result["cells"] for run in cell["runs"]]
        service.close()
    return seconds, result["updates_trained"], runs


def compute_differences(headway_runs, stock_runs):
    """Return the median over runs of the relative difference in val_loss, at the first and at the last point."""
    differences = []
    for run in headway_runs:
        (stock_run,) = (other for other in stock_runs if (run.cell | {"seed": run.seed}).items() <= other.items())
        points = [point for point in run.curve if point.metrics]
        if [str(point.update) for point in points] != list(stock_run["curve"]):
            sys.exit(f"The curves of {run.cell} have different points, so the timings are not comparable.")
        ratios = [point.metrics["val_loss"] / stock_run["curve"][str(point.update)]["val_loss"] for point in points]
        differences.append((abs(ratios[0] - 1), abs(ratios[-1] - 1)))
    return [statistics.median(column) for column in zip(*differences, strict=True)]


def compare_case(name, is_tiny, settings):
    """Time both sides on the case `name`, and return the measurements."""
    case = CASES[name]
    spec = case.build_spec(is_tiny)
    job = build_stock_job(plan_spec(json.dumps(spec).encode(), settings, case.plugin_paths), case, settings)
    headway_seconds, headway_updates, headway_runs = time_headway(spec, case, settings)
    print(f"{name}: Headway took {headway_seconds} s", file=sys.stderr, flush=True)
    stock_seconds, stock_stdout = time_command([BENCHMARK_DIRECTORY / "stock.py"], job, settings)
    stock_runs = json.loads(stock_stdout.splitlines()[-1])
    first_difference, last_difference = compute_differences(headway_runs, stock_runs)
    return {
        "case": name,
        "runs": len(stock_runs),
        "headway_and_stock_updates": [headway_updates, sum(run["update"] for run in stock_runs)],
        "first_and_last_difference": [float(f"{value:.1e}") for value in (first_difference, last_difference)],
        "curves_agree": first_difference <= MAX_FIRST_DIFFERENCE and last_difference <= MAX_LAST_DIFFERENCE,
        "headway_s": headway_seconds,
        "stock_s": stock_seconds,
        "over_stock": round(stock_seconds / headway_seconds, 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE", help=f"{', '.join(CASES)} (default: all)")
    parser.add_argument("--tiny", action="store_true", help="train for a few updates, to check that each case runs")
    arguments, records = parser.parse_args(), []
    # Both sides run with a temporary HOME, and neither may spend time on the network.
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as data_dir:
        write_datasets(Settings().data_dir, Path(data_dir), arguments.tiny)
        for name in arguments.cases or CASES:
            records.append(compare_case(name, arguments.tiny, Settings(data_dir=data_dir)))
            print(json.dumps(records[-1]), flush=True)
    if names := [record["case"] for record in records if not record["curves_agree"]]:
        sys.exit(f"The curves of {', '.join(names)} disagree, so the timings are not comparable.")


if __name__ == "__main__":
    main()
