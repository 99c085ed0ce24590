"""The Python client, with one interface for a local home and for a server."""

from __future__ import annotations

import io
import os
import time
import warnings
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from tqdm import tqdm

from headway.errors import SweepFailed, Unavailable
from headway.exports import FORMATS
from headway.exports.tabular import build_cell_rows
from headway.processes.supervisor import ENGINE, Supervisor, format_resume_hint
from headway.reports.formatting import replace_unprintable
from headway.reports.summaries import find_traceback
from headway.reports.tables import build_summary_tables
from headway.reports.templating import TEMPLATES
from headway.schemas import Cluster, RunView, Status
from headway.settings import Settings
from headway.transports import downloads, factory, polling, winner_lookup
from headway.transports.spec_encoding import Spec, encode_spec
from headway_spaces.planning.plan import PlanSummary
from headway_spaces.results.models import Result
from headway_spaces.states import OPEN_SWEEP_STATES, SweepState

if TYPE_CHECKING:
    from pandas import DataFrame

AnyPath = str | os.PathLike[str]

_EMPTY_SPEC: Spec = MappingProxyType({})
_PROGRESS_BAR_FORMAT = "{percentage:3.0f}% |{bar}| {desc}"


class Client:
    """Submits and queries sweeps on a server or in a local home.

    Omitted arguments are read from the environment, as in the CLI. For a local home, the engine is started lazily,
    and is stopped by `close`, on leaving a `with` block, or at process exit.

    Every method that accesses a server raises `Refusal` if the server is unreachable or rejects the token.

    Args:
        url: Base URL of the server. Defaults to `HEADWAY_URL`, unless `home` is passed.
        token: The server's access token. Defaults to `HEADWAY_TOKEN`.
        home: Local home directory, used if there is no server URL. Defaults to `HEADWAY_HOME`.
        user: Owner of the submitted sweeps. Defaults to `HEADWAY_USER`, then to the login name.
        plugins: Path or paths of plug-in files. Supported only for a local home.

    Raises:
        Refusal: `plugins` is combined with a server URL.
        pydantic.ValidationError: An argument or an environment variable is invalid.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        home: AnyPath | None = None,
        user: str | None = None,
        plugins: Sequence[AnyPath] | AnyPath = (),
    ) -> None:
        arguments = {"url": url, "token": token, "home": home, "user": user}
        overrides: dict[str, Any] = {name: value for name, value in arguments.items() if value}
        if home and not url:
            overrides["url"] = None
        plugin_files = [plugins] if isinstance(plugins, str | os.PathLike) else plugins
        self._settings = Settings(**overrides)
        self._transport = factory.create_transport(self._settings, [Path(file).absolute() for file in plugin_files])
        self._user = self._settings.effective_user
        self._supervisor: Supervisor | None = None
        self._exit_stack = ExitStack()
        self._exit_stack.callback(self._transport.close)
        weakref.finalize(self, self._exit_stack.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections and stop the local engine, if any.

        A queued or running local sweep is checkpointed, and continues when an engine next starts in its home.
        """
        self._exit_stack.close()
        self._supervisor = None

    def plan(self, spec: Spec = _EMPTY_SPEC, **fields: Any) -> PlanSummary:
        """Validate a spec and estimate its cost, without storing it.

        Args:
            spec: A dict, YAML or JSON text, a file path, a preset name or a decorated function. With `fields`, also a
                benchmark name. Lists may be arrays or ranges, and decorated functions may replace names.
            **fields: Spec fields, which replace those of `spec`, and the options of a function passed as `spec`.

        Returns:
            The cell, run and update counts, the time and memory estimates, and the warnings.

        Raises:
            SpecError: The spec is invalid, or a function cannot be serialized.
            Refusal: The file or preset cannot be read, or a function is combined with a server.
        """
        return self._transport.plan_sweep(*encode_spec(spec, fields))

    def submit(self, spec: Spec = _EMPTY_SPEC, *, key: str | None = None, **fields: Any) -> Sweep:
        """Queue a sweep and return without waiting for it.

        Args:
            spec: The spec, in any format that `plan` accepts.
            key: Idempotency key. A repeated submission with the same key returns the first sweep.
            **fields: Spec fields and options, as in `plan`.

        Returns:
            A handle to the sweep.

        Raises:
            SpecError: The spec is invalid.
            Refusal: The spec cannot be read, the queue is full, or `key` was already used with a different spec.
        """
        content, functions = encode_spec(spec, fields)
        self._ensure_local_engine()
        return Sweep(self, self._transport.submit_sweep(content, self._user, key, functions).id)

    def run(
        self, spec: Spec = _EMPTY_SPEC, *, timeout: float | None = None, progress: bool = True, **fields: Any
    ) -> Sweep:
        """Submit a sweep and wait for it to end. Raises the errors of `submit` and `Sweep.wait`.

        Args:
            spec: The spec, in any format that `plan` accepts.
            timeout: Maximum time to wait, in seconds. By default there is no limit.
            progress: Whether to show a progress bar.
            **fields: Spec fields and options, as in `plan`.

        Returns:
            A handle to the succeeded sweep.
        """
        return self.submit(spec, **fields).wait(timeout=timeout, progress=progress)

    def sweep(self, sweep_id: str) -> Sweep:
        """Return a handle to the stored sweep `sweep_id`.

        Raises:
            Refusal: The sweep does not exist.
        """
        return Sweep(self, self._transport.get_status(sweep_id).id)

    def sweeps(
        self, *, limit: int = 50, offset: int = 0, state: SweepState | None = None, owner: str | None = None
    ) -> list[Status]:
        """List the stored sweeps.

        Args:
            limit: Maximum number of sweeps to return. A server accepts at most 500.
            offset: Number of sweeps to skip.
            state: If set, list only the sweeps in this state.
            owner: If set, list only the sweeps of this owner.

        Returns:
            The statuses of the sweeps, newest first.
        """
        return self._transport.list_sweeps(limit, offset, state, owner).items

    def cluster(self) -> Cluster:
        """Return the state of the engine, the nodes and the queue."""
        return self._transport.get_cluster()

    def _ensure_local_engine(self) -> Supervisor | None:
        """Start the local engine if necessary and return its supervisor. Return None for a server."""
        if not (self._settings.url or self._supervisor):
            self._supervisor = self._exit_stack.enter_context(Supervisor(self._settings))
        return self._supervisor


@dataclass(frozen=True)
class Tables:
    """The paper-style table and the winners table of a sweep, rendered as Markdown by `print` and as HTML in notebooks.

    Attributes:
        result: The result from which the tables are built.
    """

    result: Result

    def __repr__(self) -> str:
        return FORMATS["markdown"].write(self.result)

    def latex(self) -> str:
        """Return the tables as LaTeX source."""
        return FORMATS["latex"].write(self.result)

    def _repr_html_(self) -> str:
        tables = build_summary_tables(self.result)
        return TEMPLATES.get_template("notebook.html").render(
            name=self.result.name, tables=tables, warnings=self.result.warnings, notes=self.result.notes
        )


class Sweep:
    """A handle to a stored sweep, returned by `Client.submit`, `Client.run` and `Client.sweep`.

    The handle caches nothing. Every method raises `Refusal` if the sweep has been deleted or the server is unreachable.

    Attributes:
        id: The sweep ID.
    """

    def __init__(self, client: Client, sweep_id: str) -> None:
        self.id, self._client, self._transport = sweep_id, client, client._transport

    def __repr__(self) -> str:
        return f"Sweep({self.id!r})"

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def status(self) -> Status:
        """Return the current state and progress."""
        return self._transport.get_status(self.id)

    def wait(self, *, timeout: float | None = None, progress: bool = True) -> Self:
        """Block until the sweep ends. After the first status request, connection errors are retried.

        Args:
            timeout: Maximum time to wait, in seconds. By default there is no limit.
            progress: Whether to show a progress bar.

        Returns:
            This sweep.

        Raises:
            SweepFailed: The sweep failed or was cancelled. The message includes the traceback, if there is one.
            TimeoutError: `timeout` expired. The sweep keeps running.
            Refusal: The local engine cannot start.
        """
        start_time, supervisor = time.monotonic(), self._client._ensure_local_engine()
        displayed_progress = (0, "")
        with tqdm(total=100, bar_format=_PROGRESS_BAR_FORMAT, disable=not progress, leave=False) as progress_bar:
            for status, message in polling.poll_statuses(self._transport, self.id):
                has_timed_out = timeout is not None and time.monotonic() - start_time > timeout
                has_ended = status.state not in OPEN_SWEEP_STATES
                if has_ended and (not supervisor or has_timed_out or supervisor.is_mirror_done(status)):
                    break
                if has_timed_out:
                    raise TimeoutError(f"Sweep {self.id} is still {status.state} after timeout={timeout:g}: {message}.")
                if supervisor and (engine := supervisor.children[ENGINE]).is_failing:
                    raise Unavailable(f"{engine.describe_failure()}\n{format_resume_hint(self.id)}")
                percent = round(100 * status.progress)
                if (percent, message) != displayed_progress:  # if stderr is a file, each redraw is appended to it
                    displayed_progress, progress_bar.n = (percent, message), percent
                    progress_bar.set_description_str(message)
        if status.state is not SweepState.SUCCEEDED:
            cause = replace_unprintable(status.error or "The sweep was cancelled.")
            raise SweepFailed(f"Sweep {self.id}: {cause}\n{find_traceback(self.result())}".rstrip())
        return self

    def result(self) -> Result:
        """Return the current result, which is partial until the sweep has succeeded."""
        return self._transport.get_result(self.id)

    def table(self) -> Tables:
        """Return the current result as printable tables."""
        return Tables(self.result())

    def frame(self) -> DataFrame:
        """Return the current result as a pandas data frame with one row per cell."""
        import pandas

        columns, rows = build_cell_rows(self.result())
        return pandas.DataFrame(rows, columns=columns).astype(dict.fromkeys(("mean", "ci95_low", "ci95_high"), float))

    def curves(self) -> DataFrame:
        """Return the learning curves as a pandas data frame with one row per run, update and metric.

        The column `seconds` is the run's training time so far.
        """
        import pandas

        csv_buffer = io.StringIO("".join(self._transport.iter_curves_csv(self.id)))
        return pandas.read_csv(csv_buffer, keep_default_na=False, na_values=[""], dtype={"metric": str})

    def run(self, run_id: int) -> RunView:
        """Return the run `run_id`, with its cell and its learning curve.

        Raises:
            Refusal: The sweep has no such run.
        """
        return self._transport.get_run(self.id, run_id)

    def cancel(self, *, force: bool = False) -> Self:
        """Stop training, and keep the results and checkpoints. Has no effect on a sweep that has ended.

        Args:
            force: Skip the ownership check.

        Returns:
            This sweep.

        Raises:
            Refusal: The sweep has another owner.
        """
        self._transport.cancel_sweep(self.id, self._client._user, force)
        return self

    def resume(self, *, force: bool = False) -> Self:
        """Requeue the failed and cancelled runs, which continue from their checkpoints.

        Args:
            force: Skip the ownership check.

        Returns:
            This sweep, without waiting for it.

        Raises:
            Refusal: The sweep has another owner or has already succeeded, or the queue is full.
        """
        self._transport.resume_sweep(self.id, self._client._user, force)
        self._client._ensure_local_engine()
        return self

    def extend(self, more: Spec = _EMPTY_SPEC, *, force: bool = False, **fields: Any) -> Self:
        """Add axis values, seeds or budget, and queue only the additional training.

        Args:
            more: The spec fields to add, such as `{"epsilon": [0.3]}`, as a dict, text or a file path, or a
                decorated function to add.
            force: Skip the ownership check.
            **fields: Further spec fields to add.

        Returns:
            This sweep, without waiting for it.

        Raises:
            SpecError: The extension is invalid.
            Refusal: The sweep has another owner or cannot be extended, or the queue is full.
        """
        content, functions = encode_spec(more, fields)
        self._transport.extend_sweep(self.id, content, self._client._user, force, functions)
        self._client._ensure_local_engine()
        return self

    def delete(self, *, force: bool = False) -> None:
        """Delete the sweep and the checkpoints that no other sweep uses, and soft-delete its MLflow runs.

        Args:
            force: Skip the ownership check.

        Raises:
            Refusal: The sweep has another owner, or is queued or running.
        """
        self._transport.delete_sweep(self.id, self._client._user, force)

    def report(self, folder: AnyPath | None = None, *, force: bool = False) -> Path:
        """Write the HTML report, the figures, the tables and the learning curves.

        Args:
            folder: The output directory. Defaults to `report-ID`, whose files are always overwritten.
            force: Overwrite existing files in `folder`.

        Returns:
            The path of the HTML report.

        Raises:
            Refusal: A destination file exists and `force` is false.
        """
        return downloads.save_report(self._transport, self.id, Path(folder) if folder else None, force)

    def export(self, path: AnyPath, *, rank: int = 1, benchmark: str | None = None, force: bool = False) -> Path:
        """Write the winner's optimizer and schedules as a Python file that depends only on torch.

        Each warning of the result is issued as a `UserWarning`.

        Args:
            path: The destination file.
            rank: Rank of the configuration whose winner to export, starting at 1.
            benchmark: Benchmark whose winner to export. Required if the sweep has several.
            force: Overwrite an existing file.

        Returns:
            `path`, as a `Path`.

        Raises:
            Refusal: `path` exists, no winner matches the arguments, or the optimizer is not first-order.
        """
        if not force:
            downloads.require_absent_paths([Path(path)])
        run_id = self._find_winning_run(rank, None, benchmark)
        Path(path).write_bytes(self._transport.export_optimizer(self.id, run_id).encode())
        return Path(path)

    def weights(self, *, rank: int = 1, seed: int | None = None, benchmark: str | None = None) -> dict[str, Any]:
        """Load the winner's weights: those of the selected point under `select: best`, otherwise the final ones.

        Each warning of the result is issued as a `UserWarning`.

        Args:
            rank: Rank of the configuration whose winner to load, starting at 1.
            seed: Seed of the run to load. Defaults to the winner's first seed.
            benchmark: Benchmark whose winner to load. Required if the sweep has several.

        Returns:
            A state dict for the model's `load_state_dict`.

        Raises:
            Refusal: No run matches the arguments, the run has not finished, or its checkpoint is missing.
        """
        import safetensors.torch

        run_id = self._find_winning_run(rank, seed, benchmark)
        return safetensors.torch.load(self._transport.export_weights(self.id, run_id))

    def _find_winning_run(self, rank: int, seed: int | None, benchmark: str | None) -> int:
        """Return the run ID, and issue each of the result's warnings as a `UserWarning`."""
        result = self.result()
        run_id = winner_lookup.find_winning_run(result, rank, seed, benchmark)
        for warning in result.warnings:
            warnings.warn(warning, stacklevel=3)
        return run_id
