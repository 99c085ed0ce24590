"""The equivalence check: a user's model is stacked only if its results match the reference backend's."""

import math
from collections.abc import Sequence

from headway_workers.core.backends.audit import find_unstackable_reason
from headway_workers.core.backends.base import Gradients
from headway_workers.core.backends.comparison import (
    compute_distance,
    disable_tf32,
    find_mismatch,
    get_tolerances,
    iter_perturbed_checkpoints,
    slice_row,
)
from headway_workers.core.backends.reference import ReferenceBackend
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.models.base import UnstackableError
from headway_workers.core.task import Params
from headway_workers.redaction import redact_secrets


def verify_stack(stack: StackedBackend, rows: Sequence[int], should_compare_metrics: bool = False) -> None:
    """Raise `UnstackableError` unless the next update of each of `rows` matches the reference backend's."""
    with disable_tf32(stack.context):
        if reason := find_unstackable_reason(_create_reference(stack, rows[0])):
            raise UnstackableError(reason)
        actual = stack.compute_gradients()
        evaluations = stack.evaluate(use_full_splits=True) if should_compare_metrics else None
        for row in rows:
            reference = _create_reference(stack, row)
            if evaluations:
                expected_values = reference.evaluate(use_full_splits=True)[0].values
                _verify_metrics(evaluations[row].values, expected_values, get_tolerances(stack).relative)
            _verify_gradients(stack, row, actual, reference.compute_gradients())


def _create_reference(stack: StackedBackend, row: int, checkpoint: Params | None = None) -> ReferenceBackend:
    checkpoint = checkpoint or slice_row(stack.state_dict(), row)
    return ReferenceBackend(stack.context, [stack.runs[row]], stack.update, checkpoint)


def _verify_metrics(actual: dict[str, float | None], expected: dict[str, float | None], tolerance: float) -> None:
    for name, expected_value in expected.items():
        value = actual[name]
        if value == expected_value:
            continue
        if value is None or expected_value is None or not math.isclose(value, expected_value, rel_tol=tolerance):
            raise UnstackableError(f"a stack gives {name}={value}, where the reference backend gives {expected_value}")


def _label_tensors(result: Gradients) -> Params:
    gradients = {f"the gradient of {name}": tensor for name, tensor in result.gradients.items()}
    return gradients | {f"the buffer {name}": tensor for name, tensor in result.buffers.items()}


def _verify_gradients(stack: StackedBackend, row: int, result: Gradients, reference: Gradients) -> None:
    total_norm = math.hypot(*(compute_distance(gradient, 0.0) for gradient in reference.gradients.values()))
    if not math.isfinite(total_norm):  # the run is diverging, so there is nothing to compare
        return
    actual, expected = _label_tensors(result), _label_tensors(reference)
    if missing_labels := actual.keys() ^ expected.keys():
        raise UnstackableError(f"{min(missing_labels)} exists on only one backend")
    tolerances = get_tolerances(stack)
    floors = dict.fromkeys(expected, tolerances.noise_floor * total_norm)
    perturbed_results = (
        _label_tensors(_create_reference(stack, row, checkpoint).compute_gradients())
        for checkpoint in iter_perturbed_checkpoints(slice_row(stack.state_dict(), row), tolerances.perturbation)
    )
    if label := find_mismatch(slice_row(actual, row), expected, tolerances.relative, floors, perturbed_results):
        raise UnstackableError(f"in a stack, {label} differs from that of the reference backend")


def describe_stacking_error(error: Exception) -> str:
    """Return the reason for falling back to the reference backend, given the `error` that a stack raised."""
    if isinstance(error, UnstackableError):
        return str(error)
    cause = redact_secrets(str(error)).partition("\n")[0].partition(". ")[0][:200].rstrip(".") or type(error).__name__
    return f"torch.func cannot stack the model ({cause})"
