"""Executes the four examples of CONTRIBUTING.md in a copy of the source tree."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from safetensors.numpy import load_file

from support.processes import ROOT

SOURCE_DIRECTORIES = ("service", "workers", "search_spaces")
SWEEP_SCRIPT = """
import json, pathlib, sqlite3
from support.in_process import InProcessService

harness = InProcessService(pathlib.Path("home").absolute(), pathlib.Path("data"))
spec = {"benchmark": "line", "optimizer": "sign", "search": "first"}
result = harness.run_sweep(spec | {"init": "zeros", "epsilon": [0.1, 0.2], "updates": 5, "batch_size": 100})
weights = harness.service.export_weights(result.id, result.best[0].run_ids[0])
pathlib.Path("weights").write_bytes(weights)
compile(harness.service.export_optimizer(result.id, result.best[0].run_ids[0]), "tuned.py", "exec")
remarks = sqlite3.connect("home/headway.db").execute("SELECT remark FROM sweeps").fetchall()
print(json.dumps([[cell.state for cell in result.cells], remarks]))
"""


def test_benchmark_optimizer_search_and_migration_examples_run_in_sweep(tmp_path):
    for directory in SOURCE_DIRECTORIES:
        shutil.copytree(ROOT / directory, tmp_path / directory)
    markdown = (ROOT / "CONTRIBUTING.md").read_text()
    for path, code in re.findall(r"```py\n# (\S+)\n(.*?)```", markdown, re.DOTALL):
        (tmp_path / path).write_text(code)
    for entry, name, path in re.findall(r"by adding `(.*?)` to `(\w+)` in `(.*?)`", markdown):
        (tmp_path / path).write_text(re.sub(rf"(?m)^({name} = .)", rf"\1{entry}, ", (tmp_path / path).read_text()))
    python_path = os.pathsep.join(
        [*(str(tmp_path / directory) for directory in SOURCE_DIRECTORIES), str(ROOT / "tests")]
    )
    environment = os.environ | {"PYTHONPATH": python_path}
    output = subprocess.check_output([sys.executable, "-c", SWEEP_SCRIPT], cwd=tmp_path, env=environment)
    assert json.loads(output) == [["finished", "stopped"], [[None]]]
    assert load_file(tmp_path / "weights")["weight"].item() == pytest.approx(5 * 0.1)
