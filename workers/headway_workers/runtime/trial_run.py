"""Runs one job of a trial until it ends, diverges or is paused, and restarts it if its process crashes."""

import logging
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from headway_workers.plugin_error import PluginError
from headway_workers.runtime.checkpoint_store import CheckpointStore
from headway_workers.runtime.messages import Job, JobResult, Point, Slice
from headway_workers.runtime.trial_checkpoints import (
    DirectoryListing,
    RecoveryPoints,
    TrialCheckpoint,
    list_directory,
    write_checkpoint,
)
from headway_workers.runtime.trial_curve import Curve, CurveState
from headway_workers.trials.launcher import ForkServer, RunProcess
from headway_workers.trials.report_reader import Report, ReportReader, Source, is_divergence
from headway_workers.trials.settings import TrialSettings

log = logging.getLogger(__name__)

_MAX_STARTS = 3  # per slice
_MIN_WORK_TO_OVERHEAD_RATIO = 30  # for a pause at the deadline, and for recovery points
_RECOVERY_ALLOWANCE_S = 0.1  # for the first recovery points, before that ratio applies
_MIN_RESTART_S = 0.02


@dataclass(frozen=True)
class TrialContext:
    """What the jobs of one slice share."""

    slice: Slice
    settings: TrialSettings
    server: ForkServer
    store: CheckpointStore
    data_dir: Path
    deadline: float
    is_stop_requested: Callable[[], bool]


class _ProcessCrashError(PluginError):
    """The process was killed, so a restart may succeed."""


class TrialRun:
    """One job. `update_count` may be read from another thread."""

    def __init__(self, context: TrialContext, job: Job) -> None:
        self._context, self._slice, self._job, self._goals = context, context.slice, job, context.settings.goals
        self._recovery_points = RecoveryPoints(context.store, context.slice, job)
        self.update_count = 0

    def train(self) -> JobResult:
        """Return the job's result. Raises `PluginError` if the loop fails, and `LostCheckpointError`."""
        start_count = 0
        while True:
            start_count += 1
            try:
                result = self._run_process()
            except _ProcessCrashError:
                if start_count == _MAX_STARTS:
                    raise
            else:
                self._recovery_points.remove_all()
                return result

    def _restore_run(self, directory: Path) -> None:
        settings, checkpoint = self._context.settings, self._recovery_points.load_latest()
        state, points, seconds = CurveState(settings.source, list(settings.point_metrics)), [], self._job.seconds
        if checkpoint:
            checkpoint.restore_directory(directory)
            state, seconds = CurveState(**checkpoint.document["state"]), checkpoint.document["seconds"]
            points = [Point(*fields) for fields in checkpoint.document["points"]]
        self._curve, self._previous_seconds = Curve(state, self._goals, self._slice.start_update, points), seconds
        self._listing: DirectoryListing = list_directory(directory)

    def _run_process(self) -> JobResult:
        context, run = self._context, self._job.hyperparameters
        assert run.optimizer
        options = {f"benchmark.{name}": value for name, value in self._slice.workload.benchmark.options.items()}
        values = {**run.optimizer.options, **options, "seed": run.seed}
        with closing(context.server.start_run(values, context.data_dir, self._restore_run)) as process:
            self._start_time, self._report_times = time.monotonic(), list[float]()
            self._recovery_seconds = self._last_save_seconds = 0.0
            reader, has_new_point = ReportReader(process, context.settings.script, self._goals), False
            while process.exit_code is None:
                context.server.check_abort()
                for report in reader.iter_reports():
                    if report is None:
                        is_resumable = has_new_point and reader.is_resumable(Source(self._curve.state.source))
                        result = self._handle_blocked_run(process) if is_resumable else None
                        has_new_point = False
                    else:
                        result, has_new_point = self._handle_report(report, reader)
                    if result:
                        return result
            if failure := reader.describe_failure():
                raise (_ProcessCrashError if reader.has_crashed else PluginError)(failure)
            return self._finish_run(reader)

    def _get_seconds(self) -> float:
        return self._previous_seconds + time.monotonic() - self._start_time

    def _build_result(self) -> JobResult:
        curve = self._curve
        initial_metrics = None if self._slice.start_update else curve.state.initial_metrics
        result = JobResult(self._job.training_id, curve.update, curve.list_points(), initial_metrics)
        return replace(result, seconds=self._get_seconds())

    def _finish_run(self, reader: ReportReader) -> JobResult:
        self._curve.finish(self._slice.workload.updates, self._get_seconds())
        if (default_metric := next(iter(self._goals))) not in self._curve.state.value_counts:
            raise PluginError(reader.describe_missing_metric(default_metric))
        return replace(self._build_result(), is_finished=True)

    def _handle_report(self, report: Report, reader: ReportReader) -> tuple[JobResult | None, bool]:
        """Return the job's result if `report` ends the run, and whether `report` belongs to a new point."""
        script, max_update = self._context.settings.script, self._slice.workload.updates
        if report.update > max_update and report.source >= self._curve.state.source:
            if self._slice.workload.is_length_unknown:
                raise PluginError(f"Update {report.update:,} is over the limit of {max_update:,}. Use a larger unit.")
            if not self._curve.update:
                cause = f"The first report is at update {report.update:,}, after updates: {max_update:,}."
                raise PluginError(f"{cause} Set updates in the unit that the loop reports.")
            if not (script and script.runs_to_end):
                return self._finish_run(reader), False
            report = replace(report, update=max_update)
        previous_update = self._curve.update
        is_new = self._curve.add_report(report, self._get_seconds())
        if self._curve.update > previous_update:
            self.update_count = self._curve.update - self._slice.start_update
            if len(self._report_times) < 2:  # they give the startup time
                self._report_times.append(time.monotonic())
        if not (is_new and is_divergence(report.values, self._goals)):
            return None, is_new
        result = self._build_result()
        result.points[-1] = replace(result.points[-1], values={})
        return replace(result, diverged=True), True

    def _handle_blocked_run(self, process: RunProcess) -> JobResult | None:
        """Pause the run and return its result, or write a recovery point if one is due."""
        context, curve, now = self._context, self._curve, time.monotonic()
        if not curve.is_point_complete or curve.update >= self._slice.workload.updates:
            return None
        is_at_target = curve.update >= self._slice.target_update
        budget_s = _RECOVERY_ALLOWANCE_S + (now - self._start_time) / _MIN_WORK_TO_OVERHEAD_RATIO
        if not (is_at_target or context.is_stop_requested() or self._recovery_seconds < budget_s):
            return None
        listing = list_directory(process.checkpoint_directory)
        if is_at_target or self._should_pause(listing):
            checkpoint = self._create_checkpoint(process, listing, has_points=False)
            name = f"{self._slice.id}-{uuid.uuid4().hex[:8]}"
            return replace(self._build_result(), checkpoint=write_checkpoint(context.store, name, checkpoint))
        if listing != self._listing:
            try:
                self._recovery_points.save(self._create_checkpoint(process, listing, has_points=True))
                self._listing, self._last_save_seconds = listing, time.monotonic() - now
            except OSError as error:  # the run needs no store until it is paused
                log.warning("Cannot save a recovery point of training %d: %s", self._job.training_id, error)
        self._recovery_seconds += time.monotonic() - now
        return None

    def _should_pause(self, listing: DirectoryListing) -> bool:
        """Return whether the slice is due to end, and a restart would repeat little of the run's work."""
        now, is_stop_requested = time.monotonic(), self._context.is_stop_requested()
        if not listing or not (is_stop_requested or now > self._context.deadline):
            return False
        if is_stop_requested and listing != self._listing:
            return True
        first_time, *later_times = self._report_times
        report_interval_s = later_times[0] - first_time if later_times else 0
        startup_s = max(first_time - self._start_time - report_interval_s, _MIN_RESTART_S)
        repeated_s = max(time.time() - max(mtime_ns for _, mtime_ns in listing.values()) / 1e9, 0)
        restart_s = startup_s + repeated_s + 2 * self._last_save_seconds
        return now - self._start_time >= _MIN_WORK_TO_OVERHEAD_RATIO * restart_s

    def _create_checkpoint(self, process: RunProcess, listing: DirectoryListing, has_points: bool) -> TrialCheckpoint:
        document = self._curve.to_document(has_points) | {"seconds": self._get_seconds()}
        return TrialCheckpoint.from_directory(process.checkpoint_directory, listing, document)
