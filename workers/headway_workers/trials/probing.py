"""Runs a trial at submission until it reports its default metric, to reject a broken one and to find its metrics."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headway_workers.benchmarks.base import Goal, Metric
from headway_workers.plugin_error import PluginError
from headway_workers.trials.launcher import ForkServer
from headway_workers.trials.report_reader import Report, ReportReader, Source
from headway_workers.trials.script import ScriptDefinition

REPORT_TIMEOUT_S = 10.0  # a trial with a declared metric is accepted if it is still running then
_GRACE_PERIOD_S = 0.3  # for the other reports of the same update
_GPU_ERROR = re.compile(r"CUDA|NVIDIA|NCCL|\bGPUs?\b", re.IGNORECASE)
_MAXIMIZED_NAME = re.compile(
    r"(^|[^a-z])(acc|accuracy|auc|auroc|bleu|dice|f1|m?iou|m?ap|precision|psnr|r2|recall|reward|rouge.?|score)([^a-z]|$)"
)
_SPLIT_PATTERNS = {"val": re.compile(r"(^|[^a-z])(val|eval|dev)"), "test": re.compile(r"(^|[^a-z])test")}


@dataclass
class ProbeResult:
    """What one run reported."""

    goals: dict[str, Goal]  # the default metric first
    source: Source = Source.UNNUMBERED_OUTPUT
    names_by_update: dict[int, dict[str, None]] = field(default_factory=dict)  # only updates that add a metric
    _known_names: set[str] = field(default_factory=set)
    _point: tuple[int, dict[str, None]] = (-1, {})

    def add_report(self, report: Report) -> None:
        if report.source < self.source:
            return
        if report.source > self.source:
            self.source, self.names_by_update, self._known_names, self._point = report.source, {}, set(), (-1, {})
        if report.update != self._point[0]:
            self._point = (report.update, {})
        self._point[1].update(dict.fromkeys(report.values))
        if not report.values.keys() <= self._known_names:
            self.names_by_update[report.update] = self._point[1]
            self._known_names |= report.values.keys() if report.update else set()

    @property
    def reported_names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.names_by_update.values() for name in names))

    @property
    def default_metric(self) -> str | None:
        return next(iter(self.goals), None) or _select_loss(self.reported_names)

    @property
    def point_metrics(self) -> tuple[str, ...]:
        """The metrics of the first point that has the default metric."""
        default_metric = self.default_metric
        return next(
            (tuple(names) for update, names in self.names_by_update.items() if update and default_metric in names), ()
        )

    def build_metrics(self) -> tuple[Metric, ...]:
        """Return the declared and the reported metrics, the default first. An undeclared goal follows from the name."""
        names = dict.fromkeys(filter(None, [self.default_metric, *self.goals, *self.reported_names]))
        return tuple(Metric(name, _find_split(name), name, self.goals.get(name) or infer_goal(name)) for name in names)


def infer_goal(name: str) -> Goal:
    return "maximize" if "loss" not in name.lower() and _MAXIMIZED_NAME.search(name.lower()) else "minimize"


def _find_split(name: str) -> Any:
    return next((split for split, pattern in _SPLIT_PATTERNS.items() if pattern.search(name.lower())), "train")


def _select_loss(names: Iterable[str]) -> str | None:
    """Return the first validation loss, or else the first loss."""
    return min(
        (name for name in names if "loss" in name.lower()), key=lambda name: _find_split(name) != "val", default=None
    )


def probe_trial(
    server: ForkServer,
    script: ScriptDefinition | None,
    goals: Mapping[str, Goal],
    values: dict[str, Any],
    data_dir: Path,
    max_seconds: float,
) -> ProbeResult:
    """Start one run with `values`, and kill it shortly after the first point that has the default metric.

    Raises:
        PluginError: The run failed, ended without that metric, or had no default metric after `max_seconds`.
    """
    result, is_in_grace_period = ProbeResult(dict(goals)), False
    deadline = time.monotonic() + (min(REPORT_TIMEOUT_S, max_seconds) if goals else max_seconds)
    with closing(server.start_run(values, data_dir, lambda directory: None)) as process:
        reader = ReportReader(process, script, goals)
        while process.exit_code is None and time.monotonic() < deadline:
            for report in filter(None, reader.iter_reports()):
                result.add_report(report)
            if not is_in_grace_period and result.point_metrics:
                deadline, is_in_grace_period = time.monotonic() + _GRACE_PERIOD_S, True
        if process.exit_code is None:
            if result.default_metric is None:
                hint = "Name the metric, or increase HEADWAY_PLUGIN_SECONDS."
                raise PluginError(
                    f"No loss was reported within {max_seconds:g} s, so there is no default metric. {hint}"
                )
        elif failure := reader.describe_failure():
            # The run at submission has no GPU, so such an error says nothing about the workers.
            is_gpu_error = goals and _GPU_ERROR.search(failure.partition("\n")[0])
            if not (result.point_metrics or is_gpu_error):
                raise PluginError(failure)
        elif result.default_metric not in result.reported_names:
            raise PluginError(reader.describe_missing_metric(result.default_metric))
    return result
