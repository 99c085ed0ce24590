"""The Python client on a server and on a local home, and plug-ins on real workers."""

import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from headway import Client, Refusal, SpecError, SweepFailed
from support import oracles
from support.processes import filter_running_processes, find_processes, invoke_headway
from support.quadratic import QUADRATIC_SPEC

SPEC = QUADRATIC_SPEC | {
    "name": "<b>sweep",
    "optimizer": "sgd",
    "epsilon": np.array([0.1, 1e30]),
    "seeds": range(2),
    "cache": False,
}


def check_sweep_lifecycle(client, capsys):
    with pytest.raises(SpecError, match="Did you mean 'epsilon'"):
        client.submit(SPEC | {"epsilom": 1})
    assert client.plan(SPEC).runs == 4
    sweep = client.run(SPEC).extend("epsilon: 0.5").wait()
    progress_lines = [line.strip() for line in capsys.readouterr().err.split("\r") if "% |" in line]
    assert len(progress_lines) > 1
    assert all(previous != current for previous, current in pairwise(progress_lines))
    losses = [oracles.compute_quadratic_loss([0.1, 1], "sgd", 0, epsilon, 40) for epsilon in (0.1, 0.5)]
    frame, curves = sweep.frame(), sweep.curves()
    assert frame["mean"].tolist() == pytest.approx([losses[0], np.nan, losses[1]], nan_ok=True)
    assert frame["best"].tolist() == [False, False, True]
    assert curves.query("metric == 'loss' and update == 40 and seed == 1")["value"].tolist() == pytest.approx(losses)
    assert sweep.weights()["theta"].tolist() == [pytest.approx([0.95**40, 0.5**40])]
    assert all(text in sweep._repr_html_() for text in ("<table>", "&lt;b&gt;sweep", f"{losses[1]:.4g}"))
    assert client.sweeps()[0].id == client.sweep(sweep.id).id

    long_sweep = client.submit(SPEC | {"updates": 10**9, "epsilon": 0.01})
    with pytest.raises(TimeoutError, match="still"):
        long_sweep.wait(timeout=0.5, progress=False)
    with pytest.raises(SweepFailed, match="cancelled"):
        long_sweep.cancel().wait()
    long_sweep.delete()
    with pytest.raises(Refusal, match="no sweep"):
        long_sweep.status()


def test_sweep_lifecycle_on_a_server(token_server, capsys):
    with Client(token_server.url, token=token_server.token) as client:
        check_sweep_lifecycle(client, capsys)


@pytest.mark.slow
def test_sweep_lifecycle_on_a_local_home_leaves_no_process(tmp_path, capsys):
    with Client(home=tmp_path) as client:
        check_sweep_lifecycle(client, capsys)
    assert filter_running_processes(find_processes(tmp_path)) == []


PLUGIN_SOURCE = """
import torch
from headway import Task, benchmark
from slope import SLOPE

torch.Tensor.square = lambda x: x * x * 0  # must not affect the workers of other sweeps

@benchmark(defaults={"optimizer": "sgd", "lr": 0.1, "updates": 5, "init": "zeros"})
def line():
    def compute_loss(outputs, targets):
        return outputs.mean() * SLOPE if SLOPE < 9 or outputs.mean() > -2 else [][0]

    return Task(lambda: torch.nn.Linear(1, 1), compute_loss, torch.zeros(4, 1))
"""


@pytest.mark.slow
def test_plugin_edit_applies_to_next_sweep_and_monkeypatch_stays_isolated(server):
    plugin_directory = server.home / "plugins"
    (plugin_directory / "line.py").write_text(PLUGIN_SOURCE)
    with Client(server.url) as client:
        (plugin_directory / "slope.py").write_text("SLOPE = 2")
        assert client.run({"benchmark": "line"}).result().best[0].mean == pytest.approx(-0.5 * 2**2)
        # RMSprop calls Tensor.square, and its first step is epsilon / sqrt(1 - alpha) = 0.1.
        rmsprop_spec = QUADRATIC_SPEC | {"optimizer": "rmsprop", "updates": 1, "cache": False}
        assert client.run(rmsprop_spec).result().best[0].mean == pytest.approx(1.1 * 0.9**2 / 2)
        (plugin_directory / "slope.py").write_text("SLOPE = 9")
        sweep = client.submit({"benchmark": "line"})
        with pytest.raises(SweepFailed, match=r"(?s)IndexError.*line\.py\", line 11, in compute_loss"):
            sweep.wait()
    # A killed worker cannot delete its unpacked snapshot, so none may be in the system's temporary directory.
    copies = Path(tempfile.gettempdir()).resolve().glob(f"headway-plugin-*{plugin_directory}/slope.py")
    assert [path for path in copies if path.resolve() == path] == []
    completed = invoke_headway(server.home, "watch", sweep.id, HEADWAY_URL=server.url)
    assert completed.returncode == 1
    assert 'line.py", line 11, in compute_loss' in completed.stderr


def test_plugin_file_is_rejected_for_a_server(server):
    arguments = ("submit", "quickstart", "--plugin", server.home / "plugins/mlp.py")
    completed = invoke_headway(server.home, *arguments, HEADWAY_URL=server.url)
    assert completed.returncode == 2
    assert "cannot be sent to a server" in completed.stderr
