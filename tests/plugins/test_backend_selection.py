"""The plan and the result report each benchmark's backend, and a worker verifies a stack before training."""

import pytest

from headway_spaces.errors import SpecError
from headway_workers.core.backends.stacked import StackedBackend
from headway_workers.core.models.vmap import VmapModel
from plugins.idioms.harness import IdiomSweep, assert_matches_plain_loop, build_spec
from support.in_process import InProcessService, encode_spec
from support.processes import ROOT

pytestmark = pytest.mark.usefixtures("forked_probe")

IDIOM_DIRECTORY = ROOT / "tests/plugins/idioms"
CONTROL = IdiomSweep(IDIOM_DIRECTORY / "regression_cases.py", "control", optimizers=("nag",))
PADDING_INDEX = IdiomSweep(IDIOM_DIRECTORY / "regression_cases.py", "padding_index", optimizers=("cm",))


@pytest.fixture
def harness(tmp_path):
    return InProcessService(tmp_path, tmp_path, worker_count=1, plugin_dir=IDIOM_DIRECTORY)


@pytest.mark.parametrize(
    ("idiom", "fields", "name", "reason"),
    [
        (CONTROL, {}, "stacked", "equal those of the reference backend"),
        (CONTROL, {"backend": "reference"}, "reference", "the spec sets backend: reference"),
        (PADDING_INDEX, {}, "reference", "an embedding with padding_idx"),
    ],
)
def test_plan_and_result_report_backend_and_reason(harness, idiom, fields, name, reason):
    spec = build_spec(idiom) | fields | {"updates": 8}
    (planned_backend,) = harness.service.plan_sweep(encode_spec(spec)).backends.values()
    assert (planned_backend.name, reason in planned_backend.reason) == (name, True)
    assert list(harness.run_sweep(spec).backends.values()) == [planned_backend]


def test_examples_are_stacked(tmp_path):
    harness = InProcessService(tmp_path, tmp_path, plugin_dir=ROOT / "examples")
    for example in ("mlp", "convnet", "transformer"):
        backends = harness.service.plan_sweep((ROOT / f"examples/{example}.yaml").read_bytes()).backends
        assert [choice.name for choice in backends.values()] == ["stacked"]


def scale_gradients(gradients):
    return {name: 1.05 * gradient for name, gradient in gradients.items()}


def raise_kernel_error(gradients):
    raise RuntimeError("no kernel for this device")


@pytest.mark.parametrize(("inject_fault", "reason"), [(scale_gradients, "differs"), (raise_kernel_error, "no kernel")])
def test_worker_fault_triggers_fallback_to_reference_backend(harness, monkeypatch, inject_fault, reason):
    sweep_id = harness.submit(build_spec(CONTROL))
    # Train a verified stack first; the reference backend resumes from its checkpoint.
    harness.train(harness.take_assignment(), max_chunks=3)
    original_method, calls = VmapModel.compute_gradient, []

    def compute_faulty_gradient(*arguments):
        calls.append(arguments)
        return inject_fault(original_method(*arguments))

    monkeypatch.setattr(VmapModel, "compute_gradient", compute_faulty_gradient)
    harness.train_all_slices(max_chunks=3)
    assert_matches_plain_loop(CONTROL, harness, result := harness.service.get_result(sweep_id))
    assert (result.backends["control"].name, len(calls)) == ("reference", 1)
    assert [warning for warning in result.warnings if "moved to the reference backend" in warning and reason in warning]
    harness.service.extend_sweep(sweep_id, b"seeds: [7]")
    assert harness.service.get_result(sweep_id).warnings[0] == result.warnings[0]
    assert harness.take_assignment().slice.workload.reference_reason


def test_rounding_error_at_optimum_passes_verification(harness, file_writer, monkeypatch):
    """The data is exactly linear, so the gradient falls to rounding noise, which differs between the backends."""
    plugin = file_writer(
        "exact.py",
        """
        import torch
        from headway import Task, benchmark

        @benchmark
        def exact() -> Task:
            x = torch.randn(64, 8)
            return Task(lambda: torch.nn.Linear(8, 3), torch.nn.MSELoss(), (x, x @ torch.randn(8, 3)))
        """,
    )
    harness = InProcessService(plugin.parent / "home", plugin.parent, worker_count=1, plugin_dir=plugin.parent)
    original_method, stacks = StackedBackend.compute_gradients, []
    monkeypatch.setattr(
        StackedBackend, "compute_gradients", lambda stack: stacks.append(stack) or original_method(stack)
    )
    spec = {"benchmark": "exact", "optimizer": "cm", "mu_max": 0.5, "epsilon": [0.5, 0.7], "batch_size": 32, "seeds": 2}
    result = harness.run_sweep(spec | {"updates": 99, "eval_every": 11}, max_chunks=3)
    assert (result.best[0].mean < 1e-11, stacks[-1].update > 80) == (True, True)
    assert result.backends["exact"].name == "stacked"


def test_hessian_free_is_rejected_on_the_reference_backend(harness):
    with pytest.raises(SpecError, match="Hessian-free cannot train quadratic, since the spec sets backend: reference"):
        harness.submit({"benchmark": "quadratic", "optimizer": "hf", "backend": "reference"})
