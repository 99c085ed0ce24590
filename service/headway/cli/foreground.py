"""Trains one sweep in the foreground. The command's engine stays on standby while another engine is the leader."""

import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from headway.cli.encoding import print_model
from headway.cli.errors import EXIT_INTERRUPTED
from headway.cli.output import create_console, exit_unless_succeeded, show_result, show_warnings
from headway.cli.progress import show_progress
from headway.cli.spec_source import read_spec_source
from headway.errors import Unavailable
from headway.filesystem.disk_space import DiskFullError
from headway.planning import PreparedSweep, SpecRequest, load_request, prepare_sweep
from headway.plugins.library_imports import list_library_imports
from headway.processes.supervisor import ENGINE, Supervisor, format_resume_hint
from headway.processes.zygote import OPTIMIZER_IMPORT, PRELOADED_FILE_VARIABLE, Zygote
from headway.reports.formatting import format_count
from headway.reports.summaries import format_plan_heading
from headway.schemas import Status
from headway.settings import Settings
from headway.transports.base import Transport
from headway_spaces.planning.plan import summarize_plan
from headway_spaces.results.models import Result
from headway_spaces.states import OPEN_SWEEP_STATES

if TYPE_CHECKING:
    from headway.transports.local import LocalTransport

_MIRROR_TIMEOUT_AFTER_CANCEL_S = 5

SweepSubmitter = Callable[["LocalTransport"], Status]


def run_spec(spec: str, plugin_files: Sequence[Path], as_json: bool, zygote: Zygote | None) -> None:
    """Submit `spec`, train the sweep and print its result."""
    settings = Settings()
    content, plugin_files = read_spec_source(spec, plugin_files)
    request, user = load_request(content, settings, plugin_files), settings.effective_user
    if zygote and request.plugins:
        library_imports = list_library_imports(request.plugins)
        zygote.preload([OPTIMIZER_IMPORT, *library_imports])
        os.environ[PRELOADED_FILE_VARIABLE] = str(request.plugins[0].address.file) if library_imports else ""
    # Loading a plug-in takes seconds, so Ray starts concurrently. Other specs are validated before Ray starts.
    validated_sweep = None if request.plugins else _prepare_and_show_plan(request, settings)
    with Supervisor(settings, has_zygote=True) as supervisor:
        sweep = validated_sweep or _prepare_and_show_plan(request, settings)
        _train_sweep(supervisor, settings, lambda transport: transport.submit_prepared_sweep(sweep, user), as_json)


def run_in_foreground(
    settings: Settings, queue_sweep: SweepSubmitter, as_json: bool, plugin_files: Sequence[Path] = ()
) -> None:
    """Train the sweep that `queue_sweep` queues, and print its result."""
    with Supervisor(settings) as supervisor:
        _train_sweep(supervisor, settings, queue_sweep, as_json, plugin_files)


def _prepare_and_show_plan(request: SpecRequest, settings: Settings) -> PreparedSweep:
    sweep, console = prepare_sweep(request, settings), create_console(stderr=True)
    console.print(format_plan_heading(summarize_plan(sweep.plan, 1)), soft_wrap=True)  # independent of the core count
    show_warnings(sweep.plan.warnings, [], console)
    return sweep


class _SignalCounter:
    """Counts termination signals instead of raising, so that an interrupt cannot skip cancelling a stored sweep."""

    def __init__(self) -> None:
        self.count = 0
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal_number != signal.SIGHUP or signal.getsignal(signal_number) is not signal.SIG_IGN:  # nohup
                signal.signal(signal_number, self._handle_signal)

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        self.count += 1


def _train_sweep(
    supervisor: Supervisor,
    settings: Settings,
    queue_sweep: SweepSubmitter,
    as_json: bool,
    plugin_files: Sequence[Path] = (),
) -> None:
    """Wait until the sweep has ended and is mirrored to MLflow, and print its result."""
    signal_counter, console = _SignalCounter(), create_console(stderr=True)

    from headway.transports.local import LocalTransport  # imported while Ray starts

    transport = LocalTransport(settings, plugin_files)
    status, engine = queue_sweep(transport), supervisor.children[ENGINE]
    sweep_id, initial_warnings = status.id, status.warnings
    console.print(_format_start_message(transport, sweep_id), style="dim", soft_wrap=True)
    reported_errors: set[str] = set()

    def should_stop_training(status: Status) -> bool:
        if status.state not in OPEN_SWEEP_STATES or signal_counter.count or engine.is_failing:
            return True
        if (startup_error := engine.startup_error) and startup_error not in reported_errors:
            reported_errors.add(startup_error)
            show_warnings([f"The engine has not started yet: {startup_error}"], [], console)
        return False

    try:
        status = show_progress(transport, sweep_id, should_stop_training)
        is_aborted = status.state in OPEN_SWEEP_STATES
        if is_aborted and not signal_counter.count:
            failure = engine.describe_failure()
            with suppress(DiskFullError, *transport.transient_errors):  # `resume` also accepts an open sweep
                transport.cancel_sweep(sweep_id, force=True)
            raise Unavailable(f"{failure}\n{format_resume_hint(sweep_id)}")
        if is_aborted:
            transport.cancel_sweep(sweep_id, force=True)
    except DiskFullError as error:
        raise Unavailable(f"{error}\n{format_resume_hint(sweep_id)}") from error
    engine.stop()
    # The tables need not wait for the mirror. JSON must, since it has the IDs of the MLflow runs.
    result = None if is_aborted or as_json else _print_result(transport, status, initial_warnings, as_json)
    handled_signal_count, deadline = signal_counter.count, time.monotonic() + _MIRROR_TIMEOUT_AFTER_CANCEL_S

    def should_stop_mirroring(status: Status) -> bool:
        has_timed_out = is_aborted and time.monotonic() > deadline
        return supervisor.is_mirror_done(status) or signal_counter.count > handled_signal_count or has_timed_out

    status = show_progress(transport, sweep_id, should_stop_mirroring)
    if is_aborted:
        console.print(f"Interrupted. To continue, run: headway resume {sweep_id}")
        raise typer.Exit(EXIT_INTERRUPTED)
    result = result or _print_result(transport, status, initial_warnings, as_json)
    if status.mlflow_pending:
        cause = f" ({status.mlflow_error})" if status.mlflow_error else ""
        backlog = f"Not yet sent to MLflow: {format_count(status.mlflow_pending, 'run')}{cause}."
        show_warnings([f"{backlog} The next 'headway run' or 'headway serve' retries."], [], console)
    exit_unless_succeeded(status, result)


def _print_result(transport: Transport, status: Status, shown_warnings: list[str], as_json: bool) -> Result:
    result = transport.get_result(status.id)
    print_model(result, show_result, as_json)
    sys.stdout.flush()
    if as_json:  # the table output already includes all warnings
        warnings = [warning for warning in status.warnings if warning not in shown_warnings]
        warnings += [warning for warning in result.warnings if warning not in status.warnings]
        show_warnings(warnings, [], create_console(stderr=True))
    return result


def _format_start_message(transport: Transport, sweep_id: str) -> str:
    open_sweeps = [status for state in OPEN_SWEEP_STATES for status in transport.list_sweeps(5, 0, state).items]
    other_ids = ", ".join(status.id for status in open_sweeps if status.id != sweep_id)
    suffix = f" The workers are shared with other open sweeps in this home: {other_ids}." if other_ids else ""
    return f"Started sweep {sweep_id}.{suffix}"
