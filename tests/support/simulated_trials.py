"""A trial whose points come from a closed form, and go through the real engine without starting a process."""

from headway_workers.benchmarks import BENCHMARKS
from headway_workers.benchmarks.base import Benchmark, Metric
from headway_workers.configs import DatasetInfo, ModelProfile
from headway_workers.options import Option
from headway_workers.runtime.messages import Checkpoint, JobResult, Point


def install_simulated_trial(monkeypatch, trial_fields=(), metric="loss"):
    """Register the trial `loop`, which has the options `width` and `activation`."""
    benchmark = Benchmark(
        name="loop",
        summary="a simulated training loop",
        options=(Option("width", int, 1, ""), Option("activation", str, "relu", "", le=200)),
        metrics=(Metric(metric, "val"),),
        defaults={},
        get_profile=lambda options: ModelProfile(1, 1, 1, 1),
        describe_dataset=lambda options, data_dir: DatasetInfo("generated", None, 0),
        builder="unused",
        trial_fields=frozenset(trial_fields),
    )
    monkeypatch.setitem(BENCHMARKS, benchmark.name, benchmark)


def train_simulated_slice(harness, assignment, compute_curve, has_checkpoints=True):
    """Store one slice. `compute_curve(seed=..., **options)` returns a run's metric values by update."""
    slice_, results = assignment.slice, []
    for job in slice_.jobs:
        options = {**slice_.workload.benchmark.options, **job.hyperparameters.optimizer.options}
        curve = compute_curve(seed=job.hyperparameters.seed, **options)
        updates = [update for update in curve if update > slice_.start_update]
        pause_update = next((t for t in updates if t >= slice_.target_update), None) if has_checkpoints else None
        result = JobResult(job.training_id, pause_update or max(curve), is_finished=pause_update is None)
        result.points = [Point(t, 1000 + t, curve[t], t / 10) for t in updates if t <= result.update]
        result.seconds = result.update / 10
        if pause_update:
            result.checkpoint = Checkpoint(f"{slice_.id}-{job.training_id}", 0, 0)
            result.is_finished = pause_update == slice_.workload.updates
        results.append(result)
    harness.dispatcher.handle_results(slice_.id, results)
    harness.synchronize()


def run_simulated_trial(harness, spec, compute_curve, has_checkpoints=True):
    """Run a sweep of `loop` to its end, and return its result."""
    sweep_id = harness.submit({"benchmark": "loop"} | spec)
    while assignment := harness.take_assignment():
        train_simulated_slice(harness, assignment, compute_curve, has_checkpoints)
    result = harness.service.get_result(sweep_id)
    assert result.state == "succeeded", result.error
    return result
