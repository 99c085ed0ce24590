"""Optimizer and schedule plug-ins in sweeps, compared with closed forms."""

import math
import os
import subprocess
import sys

import pytest
import torch
from fastapi.testclient import TestClient

from headway.api.app import create_app
from headway.cli.plugin_check import check_plugin
from headway.errors import Conflict
from headway.plugins import probe_session
from headway.plugins.discovery import discover_plugins
from headway.transports.local import LocalTransport
from headway_spaces.errors import SpecError
from support.in_process import encode_spec

pytestmark = pytest.mark.usefixtures("forked_probe")

# theta starts at 1 and the loss is theta^2 / 2, so each step at the rate r multiplies the loss by (1 - r)^2.
BENCHMARK_SOURCE = """
    import torch
    from headway import Task, benchmark, optimizer, schedule

    class Parabola(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.theta = torch.nn.Parameter(torch.tensor(1.0))

        def forward(self, x):
            return self.theta.expand(x.shape) ** 2 / 2

    @benchmark(defaults={"optimizer": "sgd", "lr": 0.1, "updates": 4}, sources=[], data_version=1)
    def parabola(label: str = "a") -> Task:
        return Task(Parabola, lambda out, x: len(label) * out.mean(), torch.ones(4, 1))
"""
OPTIMIZER_SOURCE = """
    import torch
    import headway

    @headway.optimizer(sources=[], data_version=1)
    def scaled_sgd(model, lr=0.1, gain: float = 2):
        'SGD at a multiple of the rate.'
        from constants import OFFSET

        return torch.optim.SGD(model.parameters(), lr=gain * lr + OFFSET)
"""
SCHEDULE_SOURCE = """
    @schedule
    def root_decay(update, update_count, power: float = 0.5):
        return (1 - update / update_count) ** power  # complex after the end of the run
"""
SPEC = {"benchmark": "parabola", "optimizer": ["sgd", "scaled-sgd"]}


def compute_expected_loss(rates, curvature=1):
    return pytest.approx(curvature * math.prod((1 - curvature * rate) ** 2 for rate in rates) / 2, rel=1e-5)


def get_means(harness, sweep_id):
    harness.train_all_slices(max_chunks=1)
    result = harness.service.get_result(sweep_id)
    assert result.state == "succeeded", result.cells[-1].error
    return [cell.mean for cell in result.cells]


@pytest.fixture(autouse=True)
def plugin_files(file_writer):
    file_writer("tasks.py", BENCHMARK_SOURCE + SCHEDULE_SOURCE)
    file_writer("constants.py", "OFFSET = 0")
    return file_writer("optimizers.py", OPTIMIZER_SOURCE)


def test_optimizer_and_schedule_train_from_snapshots_with_one_probe_start(harness, plugin_files, monkeypatch):
    connection_counts, probe_class = [], probe_session.ProbeProcess
    monkeypatch.setattr(probe_session, "ProbeProcess", lambda n: connection_counts.append(n) or probe_class(n))
    sweep_id = harness.submit(
        {
            "benchmark": {"name": "parabola", "label": "<b"},
            "optimizer": ["sgd", {"name": "scaled-sgd", "gain": [2, 3]}],
            "epsilon_schedule": {"name": "root-decay", "power": 1.5},
        }
    )
    for file in plugin_files.parent.glob("*.py"):
        file.unlink()
    harness.restart()
    rates = [0.1 * (1 - update / 4) ** 1.5 for update in range(4)]
    expected = [compute_expected_loss([gain * rate for rate in rates], curvature=2) for gain in (1, 2, 3)]
    assert get_means(harness, sweep_id) == expected
    assert connection_counts == [2]


def test_editing_an_optimizer_retrains_only_its_runs(harness, file_writer):
    baseline_id = harness.run_sweep({"benchmark": "parabola"}).id
    assert [harness.run_sweep(SPEC).updates_trained for _ in range(2)] == [4, 0]
    harness.service.extend_sweep(baseline_id, b"optimizer: scaled-sgd")
    assert get_means(harness, baseline_id) == [compute_expected_loss([rate] * 4) for rate in (0.1, 0.2)]

    file_writer("constants.py", "OFFSET = 0.1")
    result = harness.run_sweep(SPEC)
    assert (result.updates_trained, result.cells[1].mean) == (4, compute_expected_loss([0.3] * 4))
    with pytest.raises(Conflict, match=r"constants\.py has changed"):
        harness.service.extend_sweep(baseline_id, b"seeds: 2")


def test_built_in_sweep_is_extended_with_an_optimizer_from_a_file(harness, file_writer):
    source = """
        import torch
        from headway import optimizer as register

        torch.set_default_dtype(torch.float64)
        torch.set_float32_matmul_precision("medium")

        @register
        def heavy_ball(model, lr, momentum):
            return torch.optim.SGD(model.parameters(), lr=lr, momentum=momentum)
    """
    spec = {"benchmark": "quadratic", "optimizer": "cm", "mu_max": 0.5, "epsilon": 0.1, "updates": 5}
    sweep_id = harness.run_sweep(spec).id
    transport = LocalTransport(harness.settings, [file_writer("../other/heavy.py", source)])
    transport.extend_sweep(sweep_id, encode_spec({"optimizer": "heavy-ball"}))
    classical_loss, plugin_loss = get_means(harness, sweep_id)
    assert plugin_loss == pytest.approx(classical_loss, rel=1e-5)  # the two are equal at a constant rate
    assert torch.get_default_dtype() is torch.float32
    assert torch.backends.mkldnn.matmul.fp32_precision != "bf16"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return torch.optim.SGD(list(model.parameters())[:1], lr=lr)", "leaves out the trainable parameters"),
        pytest.param("return torch.optim.SGD", "returns the class SGD", marks=pytest.mark.slow),
        ("return torch.optim.SparseAdam(list(model.parameters()))", "SparseAdam does not support dense"),
        ("return torch.optim.SGD(model.parameters(), lr=1 / (3 - gain))", r'with {"gain": 3}.*ZeroDivisionError'),
    ],
)
def test_faulty_optimizer_is_rejected_on_a_built_in_benchmark(harness, file_writer, body, message):
    header = "import torch\nfrom headway import optimizer\n@optimizer\ndef faulty(model, lr, gain=1):\n    "
    file_writer("faulty.py", header + body)
    with pytest.raises(SpecError, match=rf"optimizer: faulty .*{message}"):
        harness.submit({"benchmark": "addition", "optimizer": {"name": "faulty", "gain": [1, 2, 3]}})
    assert harness.service.list_sweeps().total == 0


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 - update / 2", r"faulty\(3, 4\) returned -0.5"),
        ("random.random()", "different values for the same update"),
    ],
)
def test_faulty_schedule_is_rejected(harness, file_writer, expression, message):
    file_writer("faulty.py", f"import headway, random\n@headway.schedule\ndef faulty(update, n): return {expression}")
    with pytest.raises(SpecError, match=rf"epsilon_schedule: faulty.*{message}"):
        harness.submit({"benchmark": "quadratic", "epsilon_schedule": "faulty", "updates": 4})


def test_equally_named_helper_modules_are_rejected(harness, file_writer):
    file_writer("../other/constants.py", "OFFSET = 1")
    file = file_writer("../other/tasks.py", "\n    import constants" + BENCHMARK_SOURCE)
    with pytest.raises(SpecError, match=r"module constants from .*other/constants\.py.*plugins/constants\.py.*rename"):
        LocalTransport(harness.settings, [file]).submit_sweep(encode_spec(SPEC))


@pytest.mark.slow
def test_exit_of_a_forked_probe_is_reported(harness, file_writer):
    file_writer("constants.py", "import os; os._exit(7)")
    with pytest.raises(SpecError, match=r"scaled-sgd, in .*status 7"):
        harness.submit(SPEC)


def test_discovery_accepts_only_decorators_of_headway(file_writer):
    source = """
        import headway as hw, hydra
        from headway import trial as loop
        from registry import optimizer

        @optimizer
        def a(): ...
        @hydra.schedule("daily")
        def b(): ...
        @hw.schedule(sources=[])
        def c(): ...
        @loop
        def d(): ...
    """
    plugins = discover_plugins(file_writer("../other/mixed.py", source).parent).plugins
    assert {name: group[0].kind for name, group in plugins.items()} == {"c": "schedule", "d": "trial"}


def test_catalog_and_name_errors_distinguish_kinds(harness, plugin_files, file_writer):
    http = TestClient(create_app(harness.service), base_url="http://localhost")
    last_entries = [http.get(f"/v1/{route}").json()[-1] for route in ("benchmarks", "optimizers", "schedules")]
    assert [entry["name"] for entry in last_entries] == ["parabola", "scaled-sgd", "root-decay"]
    assert last_entries[1]["plugin"] == str(plugin_files)
    assert "scaled-sgd" in str(http.get("/v1/schema").json()["properties"]["optimizer"])
    with pytest.raises(SpecError, match=r"declared with @schedule\. Use it as the value of epsilon_schedule"):
        harness.submit({"benchmark": "quadratic", "optimizer": "root-decay"})
    with pytest.raises(SpecError, match="Did you mean 'scaled-sgd'"):
        harness.submit({"benchmark": "quadratic", "optimizer": "scaled-sdg"})
    file_writer("shadow.py", OPTIMIZER_SOURCE.replace("scaled_sgd", "adamw"))
    with pytest.raises(SpecError, match="declares adamw, which is built in"):
        harness.submit({"benchmark": "quadratic", "optimizer": "adamw"})


@pytest.mark.slow
def test_check_command_summarizes_an_optimizer(plugin_files, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path))
    check_plugin(str(plugin_files))
    output = " ".join(capsys.readouterr().out.split())
    assert output.startswith("scaled-sgd works. kind optimizer receives epsilon options {gain: 2")
    assert output.endswith("tested on addition snapshot constants.py, optimizers.py")


def test_report_imports_neither_torch_nor_numpy():
    code = "import headway, sys; headway.report(1, loss=0.5); assert not {'torch', 'numpy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ)


def test_reusable_baselines_train_without_component_plugins(harness):
    sweep_id = harness.submit(SPEC | {"epsilon_schedule": ["constant", "root-decay"]})
    baseline_tenants, other_tenants = set(), set()
    while assignment := harness.take_assignment():
        for run in (job.hyperparameters for job in assignment.slice.jobs):
            is_baseline = run.optimizer is None and run.rate.schedule.name == "constant"
            assert bool(assignment.slice.component_snapshots) != is_baseline
            (baseline_tenants if is_baseline else other_tenants).add(assignment.tenant)
        harness.train(assignment)
    assert len(baseline_tenants) == len(other_tenants) == 1
    assert baseline_tenants != other_tenants
    assert get_means(harness, sweep_id)[0] == compute_expected_loss([0.1] * 4)


CONFLICTING_SOURCE = """
    import torch
    import headway

    @headway.optimizer
    def decaying(model, lr):
        optimizer = torch.optim.SGD(model.parameters(), lr=lr)
        (group,) = optimizer.param_groups
        optimizer.register_step_post_hook(lambda *_: group.update(lr=group["lr"] / 2))
        return optimizer

    @headway.optimizer
    def wrapping(model, lr):
        optimizer = torch.optim.SGD(model.parameters(), lr=lr)
        optimizer.inner = torch.optim.SGD(model.parameters(), lr=lr)
        return optimizer

    @headway.benchmark(defaults={"updates": 4, "lr": 0.1})
    def grouped():
        def build_groups(model):
            return [{"params": list(model.parameters()), "lr_scale": 0.5}]

        data = torch.ones(4, 1)
        return headway.Task(lambda: torch.nn.Linear(1, 1), torch.nn.MSELoss(), data, parameter_groups=build_groups)
"""


def test_optimizer_that_conflicts_with_the_schedule_or_groups_is_rejected(harness, file_writer):
    file_writer("conflicting.py", CONFLICTING_SOURCE)
    spec = {"benchmark": "parabola", "optimizer": "decaying"}
    assert get_means(harness, harness.submit(spec)) == [compute_expected_loss([0.1, 0.05, 0.025, 0.0125])]
    with pytest.raises(SpecError, match="decaying changes its own lr"):
        harness.submit(spec | {"epsilon_schedule": "wsd"})
    with pytest.raises(SpecError, match="wrapping wraps another optimizer"):
        harness.submit({"benchmark": "grouped", "optimizer": "wrapping"})
