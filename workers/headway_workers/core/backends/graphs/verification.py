"""Compares a replayed update with the reference backend's eager update from the same state."""

from collections.abc import Iterator

import torch
from torch import Tensor

from headway_workers.configs import Workload
from headway_workers.core.backends import comparison
from headway_workers.core.backends.graphs.inputs import Batches
from headway_workers.core.backends.graphs.run import GraphRun
from headway_workers.core.task import Params

_ROUNDING_STEPS = 2  # in units of the dtype's epsilon
_PERTURBATION_COUNT = 4


def _get_tolerances(workload: Workload) -> comparison.Tolerances:
    if workload.precision == "bfloat16":
        return comparison.BFLOAT16_TOLERANCES
    return comparison.TF32_TOLERANCES if workload.allow_tf32 else comparison.DEFAULT_TOLERANCES


def _copy_as_real(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().to_dense()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.clone() if tensor.is_floating_point() else tensor.double()


class ReplayCheck:
    """The expected changes of one run's tensors in the update `update`. The constructor leaves the run unchanged."""

    def __init__(self, run: GraphRun, workload: Workload, update: int, batches: Batches) -> None:
        self._run, self._update, self._batches, self._tolerances = run, update, batches, _get_tolerances(workload)
        self._rollback, self._start = run.create_rollback(), self._copy_tensors()
        self._expected = self._compute_eager_changes(self._start)

    def _copy_tensors(self) -> Params:
        return {name: _copy_as_real(tensor) for name, tensor in self._run.get_trained_tensors().items()}

    def _collect_changes(self, start: Params) -> Params:
        """Return the changes since `start`, and undo them."""
        changes = self._copy_tensors()
        for name, end in changes.items():
            if name in start and (start[name].shape, start[name].device) == (end.shape, end.device):
                changes[name] = (end - start[name]).where(end != start[name], 0)
        self._rollback.restore()
        return changes

    def _compute_eager_changes(self, start: Params) -> Params:
        self._run.apply_update(self._update, self._batches, are_batches_shared=True)
        return self._collect_changes(start)

    def _iter_perturbed_changes(self) -> Iterator[Params]:
        for seed in range(_PERTURBATION_COUNT):
            for p in (p for p in self._run.model.parameters() if p.requires_grad):
                noise = torch.empty_like(p).normal_(generator=torch.Generator(p.device).manual_seed(seed))
                p.data.mul_(1 + self._tolerances.perturbation * noise)
            yield self._expected | self._compute_eager_changes(self._copy_tensors())

    def find_mismatch(self) -> str | None:
        """After a replay of the update, undo it, and return the name of a tensor whose change is not as expected."""
        actual, expected = self._collect_changes(self._start), self._expected
        if not torch.stack([change.isfinite().all().cpu() for change in expected.values()]).all():
            return None  # the run is diverging, so there is nothing to compare
        if names := [name for name in expected if name not in actual or actual[name].shape != expected[name].shape]:
            return names[0]
        expected = {name: change for name, change in expected.items() if not torch.equal(change, actual[name])}
        floors = dict.fromkeys(expected, 0.0)
        for name in expected.keys() & self._start.keys():
            start = self._start[name]
            floors[name] = _ROUNDING_STEPS * torch.finfo(start.dtype).eps * comparison.compute_finite_norm(start)
        perturbed_changes = self._iter_perturbed_changes()
        return comparison.find_mismatch(actual, expected, self._tolerances.relative, floors, perturbed_changes)
