"""The interface shared by the local and the remote transport."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from headway.plugins.discovery import DiscoveredPlugin
from headway.schemas import Cluster, RunView, Status, StatusPage
from headway_spaces.planning.plan import PlanSummary
from headway_spaces.results.models import Result
from headway_spaces.states import SweepState

Functions = Sequence[DiscoveredPlugin]


class Transport(Protocol):
    """Operations on stored sweeps.

    `user` is the caller's name, if known, and `force` skips the ownership check. Specs and extensions are YAML or JSON.
    `functions` are the serialized plug-ins that a spec or an extension names.
    Invalid input raises `SpecError`, and any other rejected request raises `Refusal`.

    Attributes:
        transient_errors: The exception types raised while the database or server is unreachable.
    """

    transient_errors: tuple[type[Exception], ...]

    def close(self) -> None:
        """Close all connections."""

    def plan_sweep(self, spec: bytes, functions: Functions = ()) -> PlanSummary:
        """Validate `spec` and estimate its cost, without storing it."""

    def submit_sweep(
        self, spec: bytes, user: str | None = None, idempotency_key: str | None = None, functions: Functions = ()
    ) -> Status:
        """Queue a sweep, or return the one that was already submitted with `idempotency_key`."""

    def get_status(self, sweep_id: str) -> Status:
        """Return the sweep's state and progress."""

    def list_sweeps(
        self, limit: int = 50, offset: int = 0, state: SweepState | None = None, owner: str | None = None
    ) -> StatusPage:
        """Return one page of the sweeps that match `state` and `owner`, newest first."""

    def get_result(self, sweep_id: str) -> Result:
        """Return the current, possibly partial, result."""

    def get_run(self, sweep_id: str, run_id: int) -> RunView:
        """Return a run with its cell and its learning curve."""

    def iter_curves_csv(self, sweep_id: str) -> Iterator[str]:
        """Yield the sweep's learning curves as chunks of CSV text."""

    def export_weights(self, sweep_id: str, run_id: int) -> bytes:
        """Return a finished run's stored weights in the safetensors format."""

    def export_optimizer(self, sweep_id: str, run_id: int) -> str:
        """Return the Python source of a run's optimizer and schedules."""

    def export_report_archive(self, sweep_id: str) -> bytes:
        """Return a ZIP archive of the HTML report, its figures as PNG and PDF, and its tables."""

    def get_cluster(self) -> Cluster:
        """Return the state of the engine, the nodes and the queue."""

    def cancel_sweep(self, sweep_id: str, user: str | None = None, force: bool = False) -> Status:
        """Stop training. Has no effect on a sweep that has ended."""

    def resume_sweep(self, sweep_id: str, user: str | None = None, force: bool = False) -> Status:
        """Requeue the failed and cancelled runs."""

    def extend_sweep(
        self, sweep_id: str, extension: bytes, user: str | None = None, force: bool = False, functions: Functions = ()
    ) -> Status:
        """Add the axis values, seeds or budget in `extension`."""

    def delete_sweep(self, sweep_id: str, user: str | None = None, force: bool = False) -> None:
        """Delete an ended sweep and the checkpoints that no other sweep uses."""
