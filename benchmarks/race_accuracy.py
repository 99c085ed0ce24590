"""Scores the race against full grids: the fraction of updates trained, and the error of each table entry.

    python benchmarks/race_accuracy.py CACHE_DIRECTORY [--fixed-seeds 4 5] [--sets 100 101] [--across-mu-max]

Each grid of race_grids.py is trained once, in this process on one thread, and its curves are stored in
CACHE_DIRECTORY. The race is then replayed on them. An entry is a miss if it is worse than the grid's by more than 5%
and by more than the standard deviation of the grid's winner over its seeds. Accuracies are scored as error rates.

The rule was tuned on sets 0 to 5, and on the fixed grids with seed 4. After changing it, score it on new sets.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).absolute().parents[1] / "tests"))

from headway.settings import Settings
from headway_workers.core.process_setup import prepare_process
from race_grids import FIXED_GRIDS, GRIDS_PER_SET, sample_grid
from support.in_process import InProcessService, plan_spec_dict
from support.race_replay import compare_tables, record_curves, replay_race, select_metric

PLUGIN_DIRECTORY = Path(__file__).absolute().parent / "race_plugins"


def load_or_record_curves(path, spec):
    if not path.exists() or json.loads(path.read_text())["spec"] != spec:
        with tempfile.TemporaryDirectory() as home:
            harness = InProcessService(Path(home), Settings().data_dir, worker_count=1, plugin_dir=PLUGIN_DIRECTORY)
            path.write_text(json.dumps({"spec": spec, "cells": record_curves(harness, spec)}))
    return json.loads(path.read_text())["cells"]


def score_grid(name, spec, recording, metric, across_mu_max):
    """Print any misses. Return the update fraction, and (relative gap, whether it is a miss) for each entry."""
    race_plan = plan_spec_dict(spec | {"search": {"name": "race", "across_mu_max": across_mu_max}}, Settings().data_dir)
    curves = select_metric(recording, metric or race_plan.spec.metric)
    replay, origin = replay_race(race_plan, curves), float(race_plan.spec.goal == "maximize")
    errors = compare_tables(race_plan, curves, replay)
    for error in errors:
        if error.is_miss(origin):
            print(f"Miss in {name}, {metric or race_plan.spec.metric}: {error}", flush=True)
    return replay.update_fraction, [(error.compute_relative_gap(origin), error.is_miss(origin)) for error in errors]


def score_grids(arguments):
    """Yield (row name, score) for every grid."""
    for seed in arguments.fixed_seeds:
        for name, fixed_spec in FIXED_GRIDS.items():
            spec, row_name = fixed_spec | {"seeds": [seed]}, f"{name}-seed{seed}"
            recording = load_or_record_curves(arguments.cache_directory / f"{row_name}.json", spec)
            yield row_name, score_grid(row_name, spec, recording, None, arguments.across_mu_max)
    for set_index in arguments.sets:
        for grid_index in range(GRIDS_PER_SET):
            name, (family, spec, seed_count) = f"set{set_index}-{grid_index}", sample_grid(set_index, grid_index)
            recording = load_or_record_curves(arguments.cache_directory / f"{name}.json", spec)
            # The race reads only the schedules, points and goal. Planning a plug-in would start a process per grid.
            goal = "maximize" if spec["metric"].endswith("accuracy") else "minimize"
            replay_spec = spec | {"benchmark": "quadratic", "metric": "loss", "goal": goal}
            replay_spec["seeds"] = spec["seeds"][:seed_count]
            score = score_grid(name, replay_spec, recording, spec["metric"], arguments.across_mu_max)
            yield family, score
            yield "all random grids", score


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache_directory", type=Path)
    parser.add_argument("--fixed-seeds", type=int, nargs="+", default=[], help="seeds of the three fixed grids")
    parser.add_argument("--sets", type=int, nargs="+", default=[], help=f"sets of {GRIDS_PER_SET} random grids")
    parser.add_argument("--across-mu-max", action="store_true", help="score each optimizer's winner, not the table")
    arguments, rows = parser.parse_args(), defaultdict(list)
    arguments.cache_directory.mkdir(parents=True, exist_ok=True)
    prepare_process(threads=1)
    for row_name, score in score_grids(arguments):
        rows[row_name].append(score)
    print("| Grids | Count | Mean share of updates | Entries | Over 5% | Misses | Worst entry |\n" + "|---" * 7 + "|")
    for row_name, scores in sorted(rows.items()):
        gaps, misses = zip(*(entry for _, entries in scores for entry in entries), strict=True)
        mean_fraction = statistics.fmean(fraction for fraction, _ in scores)
        large_gap_count = sum(gap > 0.05 for gap in gaps)
        columns = [
            row_name,
            len(scores),
            f"{mean_fraction:.1%}",
            len(gaps),
            large_gap_count,
            sum(misses),
            f"{max(gaps):.1%}",
        ]
        print("|", " | ".join(map(str, columns)), "|")


if __name__ == "__main__":
    main()
