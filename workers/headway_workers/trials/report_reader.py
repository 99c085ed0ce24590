"""Converts the messages and the output of one process into reports with non-decreasing updates."""

import json
import math
import signal
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from headway_workers.plugin_error import PluginError
from headway_workers.trials.fork_server import STDERR_PIPE, STDOUT_PIPE
from headway_workers.trials.launcher import RunProcess
from headway_workers.trials.output_parser import MetricValues, parse_line
from headway_workers.trials.reporting import MESSAGE_PIPE
from headway_workers.trials.script import ScriptDefinition

STEP_NAMES = ("update", "global_step", "step", "iteration", "iter", "epoch")  # in order of precedence
MAX_METRICS, MAX_NAME_LENGTH = 100, 200
_SHELL_SIGNAL_OFFSET = 128  # a shell exits with this plus the signal that killed its child


class Source(IntEnum):
    """How a loop reports. Once a loop has used a source, the earlier ones in this list are ignored."""

    UNNUMBERED_OUTPUT = 0
    OUTPUT = 1
    UNNUMBERED_WANDB = 2
    WANDB = 3
    REPORT = 4


@dataclass(frozen=True)
class Report:
    """Metric values at an update. Those of a higher `source` replace all earlier reports."""

    update: int
    values: Mapping[str, float]
    source: Source


class _StepCounter:
    """Assigns updates to printed or logged values, which may have a step, such as `epoch=3`."""

    def __init__(self, unnumbered_source: Source, counts_epochs: bool) -> None:
        self.source, self._candidate_names = unnumbered_source, ("epoch", *STEP_NAMES) if counts_epochs else STEP_NAMES
        self._epoch: float | None = None
        self._step_name: str | None = None
        self._update, self._offset, self._names = 1, 0, set[str]()
        self._deferred_values: MetricValues = {}  # of lines without a step, which belong to the next step
        self._is_heading = False  # the step was on a line of its own, so the following lines belong to it

    @property
    def is_absolute(self) -> bool:
        """Whether a restarted process would assign the same updates."""
        return self._step_name is not None and not self._offset

    def assign_update(self, values: MetricValues) -> Report | None:
        steps = {name.lower(): values.pop(name) for name in list(values) if name.lower() in STEP_NAMES}
        step_names = [name for name in self._candidate_names if type(steps.get(name)) is int and steps[name] >= 0]
        if self._step_name is None and step_names:
            self._step_name, self._update, self._names = step_names[0], -1, set()
            self.source = Source(self.source + 1)
        if self._step_name and self._step_name in step_names:
            step, previous_epoch = int(steps[self._step_name]), self._epoch
            self._epoch = steps.get("epoch", self._epoch)
            is_new_epoch = type(self._epoch) is int and previous_epoch not in (None, self._epoch)
            is_repeated = is_new_epoch and step + self._offset == self._update and self._names & values.keys()
            if step + self._offset < self._update or is_repeated:  # the step restarts in every epoch
                self._offset = self._update + (step == 0)
            if step + self._offset > self._update:
                self._update, self._names, self._is_heading = step + self._offset, set(), not values
                values, self._deferred_values = self._deferred_values | values, {}
        elif self._step_name is None:
            self._deferred_values |= values
            if self._names & values.keys():
                self._update, self._names = self._update + 1, set()
        elif not self._is_heading and self._names & values.keys():
            self._deferred_values |= values
            return None
        self._names |= values.keys()
        return Report(self._update, values, self.source) if values else None

    def flush_values(self) -> Report | None:
        """Return the values that no step followed, as part of the last step."""
        has_values = self._step_name and self._deferred_values
        return Report(self._update, self._deferred_values, self.source) if has_values else None


class ReportReader:
    """Reads one process. `script` is None for a function, whose output is never parsed."""

    def __init__(self, process: RunProcess, script: ScriptDefinition | None, goal_names: Container[str]) -> None:
        self._process, self._script, self._goal_names = process, script, goal_names
        self._parameter_names = {".".join(parameter.path) for parameter in script.parameters} if script else set()
        counts_epochs = bool(script and script.counts_epochs)
        self._output_counter = _StepCounter(Source.UNNUMBERED_OUTPUT, counts_epochs)
        self._wandb_counter = _StepCounter(Source.UNNUMBERED_WANDB, counts_epochs)
        self._reported_update, self._metric_names = -1, set[str]()
        self._error: str | None = None
        self._has_returned = False

    def iter_reports(self) -> Iterator[Report | None]:
        """Yield the reports of about 0.1 s. None means that the process is blocked until the iteration continues."""
        for pipe_name, line in self._process.iter_lines():
            message = _parse_message(line) if pipe_name == MESSAGE_PIPE else {}
            report = self._convert_message(message) if message else self._convert_line(pipe_name, line)
            if report and (report := self._limit_metrics(report)).values:
                yield report
            if message.get("is_blocking"):
                yield None
                self._process.resume()
        if self._process.exit_code == 0:
            reports = filter(None, (self._output_counter.flush_values(), self._wandb_counter.flush_values()))
            yield from map(self._limit_metrics, reports)

    def is_resumable(self, source: Source) -> bool:
        """Return whether a restarted process would continue the updates of `source`."""
        counter = self._output_counter if source <= Source.OUTPUT else self._wandb_counter
        return source is Source.REPORT or counter.is_absolute

    def _convert_line(self, pipe_name: str, line: str) -> Report | None:
        if self._script is None or self._reported_update >= 0:
            return None
        values = self._remove_parameters(parse_line(line))
        if pipe_name == STDERR_PIPE and not any(name in self._goal_names or "loss" in name for name in values):
            return None  # a warning or a traceback quotes code, such as dim=1
        return self._output_counter.assign_update(values) if values else None

    def _convert_message(self, message: dict[str, Any]) -> Report | None:
        self._error = message.get("error", self._error)
        self._has_returned |= "has_returned" in message
        if "logged_values" in message:
            return self._wandb_counter.assign_update(self._remove_parameters(message["logged_values"]))
        if "update" not in message:
            return None
        if (update := message["update"]) < self._reported_update:
            hint = "Pass one counter that never decreases, and report from one process."
            raise PluginError(f"headway.report got update {update} after {self._reported_update}. {hint}")
        self._reported_update = update
        return Report(update, message["values"], Source.REPORT)

    def _remove_parameters(self, values: MetricValues) -> MetricValues:
        return {name: values[name] for name in values if name not in self._parameter_names or name in self._goal_names}

    def _limit_metrics(self, report: Report) -> Report:
        if report.values.keys() <= self._metric_names:
            return report
        for name in report.values:
            is_valid = len(name) <= MAX_NAME_LENGTH and name.isprintable() and len(self._metric_names) < MAX_METRICS
            if is_valid or name in self._goal_names:
                self._metric_names.add(name)
        values = {name: value for name, value in report.values.items() if name in self._metric_names}
        return Report(report.update, values, report.source)

    @property
    def has_crashed(self) -> bool:
        """Whether the process was killed, or a function exited without returning or raising."""
        exit_code = self._process.exit_code or 0
        if self._script is None:
            return not self._has_returned and self._error is None
        return exit_code < 0 or exit_code - _SHELL_SIGNAL_OFFSET in (signal.SIGKILL, signal.SIGSEGV)

    def describe_failure(self) -> str | None:
        """Return the traceback or the end of the output if the process has failed, and otherwise None."""
        exit_code = self._process.exit_code or 0
        if self._error or not (exit_code or self.has_crashed):
            return self._error
        cause = f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with status {exit_code}"
        hint = " It may be out of memory." if exit_code == -signal.SIGKILL else ""
        output = self._process.format_output(STDERR_PIPE) or self._process.format_output(STDOUT_PIPE)
        last_line = f" {output.splitlines()[-1][:300]}" if output and exit_code > 0 else ""
        subject = (self._script.program or self._script.command[0]) if self._script else "The trial"
        return f"{subject} {cause}.{hint}{last_line}\n\n{output}".rstrip()

    def describe_missing_metric(self, name: str | None) -> str:
        """Return the error for a loop that has ended without reporting `name`, or any loss if `name` is None."""
        subject = (self._script.program or "The script") if self._script else "The trial"
        reported = (
            f"It reported {', '.join(sorted(self._metric_names))}." if self._metric_names else "It reported nothing."
        )
        if name in self._metric_names:
            return f"{subject} reported {name} only at update 0 or after the spec's updates. Report it more often."
        if name is None and self._metric_names:
            setting = "metric in the sweep file" if self._script else '@trial(goals={"NAME": "maximize"})'
            return f"{subject} has no default metric, since no name contains 'loss'. {reported} Set {setting}."
        example = name or "val_loss"
        fix = f"headway.report(step, {example}=value)" if example.isidentifier() else "headway.report"
        fix = f"Print a line such as '{example}=0.25', or call {fix}" if self._script else f"Call {fix}"
        return (
            f"{subject} ended without reporting {name or 'a metric'}. {reported} {fix}, or correct the metric's name."
        )


def _parse_message(line: str) -> dict[str, Any]:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError):  # the writes of two processes may interleave
        return {}


def is_divergence(values: Mapping[str, float], goal_names: Container[str]) -> bool:
    """Return whether a loss or a declared metric is NaN or infinite. A running minimum may start at infinity."""
    names = (name for name, value in values.items() if not math.isfinite(value))
    return any(
        name in goal_names or (name.lower().endswith("loss") and not _is_running_minimum(name)) for name in names
    )


def _is_running_minimum(name: str) -> bool:
    return name.lower().startswith(("best", "min"))
