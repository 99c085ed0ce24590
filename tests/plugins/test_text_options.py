"""The values of a plug-in's `str` options reach its function unchanged, and stay text in every output."""

import ast
import csv
import io
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from headway.api.app import create_app
from headway.exports import FORMATS
from headway.planning import load_request, prepare_sweep

pytestmark = pytest.mark.usefixtures("forked_probe")

PLUGIN_SOURCE = """
    import torch
    from headway import Task, benchmark

    @benchmark(defaults={"optimizer": "sgd", "lr": 0.1, "updates": 1})
    def labeled(scale: int = 1, label: str = "a"):
        def compute_loss(outputs, targets):
            return (0 * outputs).mean() + len(label)

        return Task(lambda: torch.nn.Linear(1, 1), compute_loss, torch.ones(4, 1))
"""
LABELS = ['=<script>"""\nraise SystemExit\n"""', r" $\input{x}$ | [/b] "]


def test_text_is_passed_unchanged_and_is_escaped_in_outputs(harness, file_writer):
    file_writer("labeled.py", PLUGIN_SOURCE)
    result = harness.run_sweep({"benchmark": {"name": "labeled", "label": LABELS}})
    assert [cell.mean for cell in result.cells] == list(map(len, LABELS))

    page = TestClient(create_app(harness.service), base_url="http://localhost").get(f"/sweeps/{result.id}").text
    assert "=&lt;script&gt;" in page
    assert "=<script>" not in page
    for text in (FORMATS["csv"].write(result), "".join(harness.service.iter_curves_csv(result.id))):
        assert not next(csv.DictReader(io.StringIO(text)))["benchmark.label"].startswith("=")
    assert r"\input{" not in FORMATS["latex"].write(result)
    assert harness.service.render_report(result.id)  # Matplotlib would reject the label as math
    module = ast.parse(harness.service.export_optimizer(result.id, result.cells[0].runs[0].id))
    assert not any(isinstance(node, ast.Raise) for node in module.body)


def test_extension_adds_no_option_that_the_stored_manifest_lacks(harness, file_writer):
    """A sweep from a version without `str` options keeps its cells."""
    file_writer("labeled.py", PLUGIN_SOURCE)
    request = load_request(b"benchmark: labeled", harness.settings)
    request.plugins[0] = replace(request.plugins[0], option_names=("scale",))
    sweep_id = harness.service.submit_prepared_sweep(prepare_sweep(request, harness.settings), None).id
    harness.service.extend_sweep(sweep_id, b"epsilon: 0.2")
    assert [cell.epsilon for cell in harness.service.get_result(sweep_id).cells] == [0.1, 0.2]
