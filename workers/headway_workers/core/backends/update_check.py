"""Verifies a few updates of a fast implementation against the same updates on the reference backend."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from headway_workers.core.backends import comparison
from headway_workers.core.backends.base import BUFFER, EMA, PARAM, STATE, Backend
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.candidates import CandidateError
from headway_workers.core.task import Params

_ROUNDING_STEPS = 2  # per update, in units of the dtype's epsilon


class UpdateCheck:
    """The reference backend's result for the next `update_count` updates of three of `backend`'s runs.

    The comparison is of each tensor's change, since the weights themselves barely move in a few updates. Creating an
    instance and calling `verify` both build reference backends, which resets the context's shared state.
    """

    def __init__(self, backend: Backend, update_count: int) -> None:
        self._context, self._runs, self._update = backend.context, backend.runs, backend.update
        self._update_count, workload = update_count, backend.context.workload
        self._tolerances = comparison.TF32_TOLERANCES if workload.allow_tf32 else comparison.DEFAULT_TOLERANCES
        if workload.precision == "bfloat16":
            self._tolerances = comparison.BFLOAT16_TOLERANCES
        self._rows: dict[int, tuple[Params, Params]] = {}  # the initial state and the expected changes
        self._perturbed_changes: dict[tuple[int, int], Params] = {}  # by row and perturbation
        state, run_count = backend.state_dict(), len(backend.runs)
        # A high rate amplifies rounding errors until any result passes, so the run with the lowest rate is included.
        t = np.array([backend.update], dtype=float)
        lowest_rate_row = int(np.argmin([run.rate.compute_values(t, workload.updates)[0] for run in backend.runs]))
        for first_row in (lowest_rate_row, run_count // 2, run_count - 1):
            rows = ((first_row - offset) % run_count for offset in range(run_count))
            any(row in self._rows or self._add_row(state, row) for row in rows)  # skips runs that are diverging

    def _add_row(self, state: Params, row: int) -> bool:
        """Compute the expected changes of `row`, and return whether they are finite."""
        start = {name: tensor.clone() for name, tensor in comparison.slice_row(state, row).items()}
        if not _has_finite_parameters(start):
            return False
        expected = self._compute_expected_changes(row, start)
        if not _has_finite_parameters(expected):
            return False
        self._rows[row] = start, expected
        return True

    def _iter_perturbed_changes(self, row: int) -> Iterator[Params]:
        checkpoints = comparison.iter_perturbed_checkpoints(self._rows[row][0], self._tolerances.perturbation)
        for index, checkpoint in enumerate(checkpoints):
            if (row, index) not in self._perturbed_changes:
                self._perturbed_changes[row, index] = self._compute_expected_changes(row, checkpoint)
            yield self._perturbed_changes[row, index]

    def _compute_expected_changes(self, row: int, start: Params) -> Params:
        with comparison.disable_tf32(self._context), torch.enable_grad():
            checkpoint = {name: tensor.clone() for name, tensor in start.items()}
            reference = ReferenceBackend(self._context, [self._runs[row]], self._update, checkpoint)
            reference.run_updates(self._update_count)
            return self._compute_changes(start, reference.state_dict())

    def _compute_changes(self, start: Params, end: Params) -> Params:
        changes = {}
        for name in start:
            if name.startswith((PARAM, BUFFER, STATE, EMA)) and name in end and end[name].shape == start[name].shape:
                before, after = (tensors[name].to(self._context.device, torch.float64) for tensors in (start, end))
                changes[name] = (after - before).where(after != before, 0)
        return changes

    def verify_state(self, state: Params) -> None:
        """Raise `CandidateError` unless `state`, a `state_dict` after those updates, matches."""
        if not self._rows:
            raise CandidateError("every run is diverging, so there is no result to compare")
        for row, (start, expected) in self._rows.items():
            actual = self._compute_changes(start, comparison.slice_row(state, row))
            floors = self._compute_floors(start, expected)
            name = min(expected.keys() - actual.keys(), default=None)
            name = name or comparison.find_mismatch(
                actual, expected, self._tolerances.relative, floors, self._iter_perturbed_changes(row)
            )
            if name:
                raise CandidateError(
                    f"after {self._update_count} updates, {name} of row {row} differs from the reference backend's"
                )

    def _compute_floors(self, start: Params, expected: Params) -> dict[str, float]:
        """Return each tensor's absolute tolerance: its own rounding, and noise relative to the tensors of its kind."""
        kinds = {name: name.rpartition("/")[0] for name in expected}
        norms = {name: comparison.compute_finite_norm(tensor) for name, tensor in expected.items()}
        totals = dict.fromkeys(kinds.values(), 0.0)
        for name, kind in kinds.items():
            totals[kind] = math.hypot(totals[kind], norms[name])
        floors = {name: self._tolerances.noise_floor * totals[kind] for name, kind in kinds.items()}
        for name in floors:
            if start[name].is_floating_point():
                rounding = _ROUNDING_STEPS * self._update_count * torch.finfo(start[name].dtype).eps
                floors[name] += rounding * comparison.compute_finite_norm(start[name])
        return floors


def _has_finite_parameters(tensors: Params) -> bool:
    return all(bool(tensor.isfinite().all()) for name, tensor in tensors.items() if name.startswith(PARAM))
