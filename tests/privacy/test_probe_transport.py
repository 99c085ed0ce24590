"""JSON serialization of probe responses."""

import pytest

from headway.planning import plan_spec
from headway.settings import Settings
from headway_spaces.errors import SpecError

PICKLING_PLUGIN_SOURCE = """
import gc, os
from multiprocessing.connection import Connection
from headway import benchmark

class MkdirPayload:
    def __reduce__(self):
        return os.mkdir, (__file__ + ".unpickled",)

@benchmark
def example():
    next(item for item in gc.get_objects() if type(item) is Connection).send(MkdirPayload())
"""
UNSTACKABLE_PLUGIN_SOURCE = """
import os, numpy, torch
from headway import Task, benchmark

class Model(torch.nn.Linear):
    def forward(self, inputs):
        if torch._C._are_functorch_transforms_active():
            raise RuntimeError("rejected " + os.environ["WANDB_API_KEY"])
        return super().forward(inputs)

@benchmark(defaults={"optimizer": "sgd", "epsilon": list(numpy.logspace(-2, -1, 2)), "updates": numpy.int64(3)})
def example():
    return Task(model=lambda: Model(2, 2), loss=torch.nn.MSELoss(), train=torch.rand(8, 2))
"""


def plan_plugin(directory, source):
    (file := directory / "example.py").write_text(source)
    return plan_spec(b"benchmark: example", Settings(data_dir=directory), [file])


def test_server_rejects_pickled_response_without_unpickling(tmp_path):
    with pytest.raises(SpecError, match="invalid response"):
        plan_plugin(tmp_path, PICKLING_PLUGIN_SOURCE)
    assert not (tmp_path / "example.py.unpickled").exists()


def test_numpy_defaults_are_transmitted_and_stacking_error_is_redacted(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "sesame-wandb")
    plan = plan_plugin(tmp_path, UNSTACKABLE_PLUGIN_SOURCE)
    assert [cell.workload.updates for cell in plan.cells] == [3, 3]
    assert "rejected ***" in plan.cells[0].workload.profile.unstackable_reason
    assert "sesame" not in repr(plan.notes + plan.warnings)
