"""Decorated functions that are passed to the client, as from a notebook."""

import json
import sys
import textwrap
import threading

import numpy as np
import pytest
import torch

from headway import Client, benchmark, optimizer
from headway.errors import Conflict, Refusal
from headway.plugins import pickling
from headway.transports.spec_encoding import encode_spec
from headway_spaces.errors import SpecError
from support.processes import build_environment

pytestmark = pytest.mark.usefixtures("forked_probe")

# The loss is width * slope * theta^2 / 2 from theta = 1. The module's state is an instance of a notebook's class.
DEFINITION_CELL = """
import dataclasses, torch
from headway import Client, Task, benchmark, optimizer, schedule
from local_constants import INITIAL_THETA

SLOPES = torch.full((4, 1), 2.0)

@dataclasses.dataclass
class Calls:
    count: int

class Parabola(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.theta = torch.nn.Parameter(torch.tensor(INITIAL_THETA))

    def forward(self, x):
        self.calls = Calls(1)
        return halve(self.theta.expand(x.shape) ** 2)

def halve(value):
    return value / 2

@benchmark
def parabola(width: int = 1):
    return Task(Parabola, lambda out, x: width * (x * out).mean(), SLOPES)

@optimizer
def double_sgd(model, lr):
    assert isinstance(model, Parabola)
    return torch.optim.SGD(model.parameters(), lr=2 * lr)

@schedule
def half(update, update_count):
    return halve(1)
"""


def compute_expected_loss(curvature, rate):
    return pytest.approx(curvature * (1 - rate * curvature) ** 8 / 2, rel=1e-5)


def test_functions_of_main_train_and_extend_without_their_process(harness, file_writer, monkeypatch):
    module_file = file_writer("../notebook/local_constants.py", "INITIAL_THETA = 1.0\ndef identity(x): return x")
    monkeypatch.chdir(module_file.parent)
    monkeypatch.syspath_prepend(module_file.parent)
    namespace = {"__name__": "__main__", "__file__": "../notebook/script.py"}
    exec(DEFINITION_CELL.replace("halve(1)", "identity(halve(1))") + "from local_constants import identity", namespace)
    fields = {"optimizer": ["sgd", namespace["double_sgd"]], "epsilon_schedule": namespace["half"], "updates": 4}
    content, functions = encode_spec(namespace["parabola"], fields | {"width": 2, "epsilon": np.array([0.1])})
    sweep_id = harness.service.submit_sweep(content, functions=functions).id
    del sys.modules["local_constants"]
    harness.service.extend_sweep(sweep_id, b"epsilon: 0.2")

    namespace["SLOPES"] += 1
    content, functions = encode_spec(namespace["parabola"], {"width": 3})
    with pytest.raises(Conflict, match="different serialization of parabola"):
        harness.service.extend_sweep(sweep_id, content, functions=functions)
    module_file.unlink()
    harness.restart()
    harness.train_all_slices(max_chunks=1)
    result = harness.service.get_result(sweep_id)
    assert [cell.mean for cell in result.cells] == [compute_expected_loss(4, rate) for rate in (0.05, 0.1, 0.1, 0.2)]


def test_trial_of_main_reports_its_metric(harness):
    cell = """
        import headway
        OFFSET = 3

        @headway.trial(goals={"loss": "minimize"})
        def train(lr, word: str = "a"):
            headway.report(1, loss=OFFSET + lr + len(word))
    """
    exec(textwrap.dedent(cell), namespace := {"__name__": "__main__"})
    content, functions = encode_spec(namespace["train"], {"lr": 0.5, "word": ["ab", "abc"]})
    sweep_id = harness.service.submit_sweep(content, functions=functions).id
    harness.train_all_slices()
    assert [cell.mean for cell in harness.service.get_result(sweep_id).cells] == [5.5, 6.5]


@pytest.mark.slow
def test_sweep_file_is_both_the_spec_and_a_plugin(harness, file_writer):
    file_writer("../script/train.py", "import sys; print(f'loss={sys.argv[1].partition(\"=\")[2]}')")
    text = "{program: train.py, method: grid, metric: {name: loss}, parameters: {size: {values: [1, 2]}}}"
    content, functions = encode_spec(file_writer("../script/sweep.yaml", text), {"seeds": 2})
    plan = harness.service.plan_sweep(content, functions)
    assert (plan.cells, plan.runs) == (2, 4)


def test_keywords_replace_fields_of_any_spec():
    def decode_spec(spec, **fields):
        return json.loads(encode_spec(spec, fields)[0])

    @optimizer
    def my_sgd(model, lr, beta=0.5): ...

    assert decode_spec("mnist-mlp", seeds=2) == {"benchmark": "mnist-mlp", "seeds": 2}
    assert decode_spec("benchmark: curves\nseeds: 1", seeds=range(2)) == {"benchmark": "curves", "seeds": [0, 1]}
    assert decode_spec("quickstart", seeds=7)["seeds"] == 7
    assert decode_spec(my_sgd, lr=0.1, beta=[0.1]) == {"optimizer": {"name": "my-sgd", "beta": [0.1]}, "lr": 0.1}
    with pytest.raises(SpecError, match="both the first argument and a keyword"):
        decode_spec(my_sgd, optimizer="adam")
    with pytest.raises(SpecError, match="two different functions are named my_sgd"):
        decode_spec({}, optimizer=[my_sgd, optimizer(my_sgd.function)])
    with pytest.raises(SpecError, match="AdamW is not a plug-in"):
        decode_spec({}, optimizer=torch.optim.AdamW)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (threading.Lock(), r"uses the variable value, which cannot be serialized .*lock.*inside example\(\)"),
        (torch.zeros(2, device="meta"), "variable value.*on meta; expected the CPU"),
        (torch.zeros(2**18 + 1), "larger than 1 MiB .* variable value"),
        (np.zeros(2**17 + 1), "larger than 1 MiB .* variable value"),
    ],
)
def test_serialization_error_names_the_variable(value, message, monkeypatch):
    monkeypatch.setattr(pickling, "MAX_PICKLE_BYTES", 2**20)
    other_value = [1, 2]

    class Model:
        def forward(self):
            return value

    @benchmark
    def example():
        return other_value, Model

    with pytest.raises(SpecError, match=message):
        encode_spec(example, {})


def test_function_is_not_sent_to_a_server(monkeypatch):
    monkeypatch.setattr("httpx2.Client.send", lambda *args, **kwargs: pytest.fail("A request was sent."))

    @benchmark
    def example(): ...

    with Client("http://localhost") as client, pytest.raises(Refusal, match=r"example\(\) cannot be sent to a server"):
        client.run(example, epsilon=[0.1])


@pytest.mark.slow
def test_sweep_from_a_kernel_trains_after_the_kernel_has_exited(harness, tmp_path):
    import nbclient
    from nbformat import v4

    (tmp_path / "local_constants.py").write_text("INITIAL_THETA = 1.0")
    submission_cell = """
        Client._ensure_local_engine = lambda client: None  # the harness trains, without Ray
        fields = {"optimizer": ["sgd", double_sgd], "epsilon_schedule": half, "epsilon": [0.1], "updates": 4}
        Client().submit(parabola, **fields)
    """
    cells = [v4.new_code_cell(textwrap.dedent(source)) for source in (DEFINITION_CELL, submission_cell)]
    environment = build_environment(harness.settings.home, IPYTHONDIR=str(tmp_path / "ipython"))
    resources = {"metadata": {"path": str(tmp_path)}}
    nbclient.NotebookClient(v4.new_notebook(cells=cells), timeout=400, resources=resources).execute(env=environment)
    harness.train_all_slices(max_chunks=1)
    result = harness.service.get_result(harness.service.list_sweeps().items[0].id)
    assert [cell.mean for cell in result.cells] == [compute_expected_loss(2, 0.05), compute_expected_loss(2, 0.1)]
