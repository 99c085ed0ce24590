"""Warnings, stopped cells and undefined values appear in every output format."""

import csv
import io
import json
import re

import numpy as np
import pytest
from fastapi.testclient import TestClient
from matplotlib.figure import Figure

from headway.api.app import create_app
from headway.cli.output import show_result
from headway.client import Client, Tables
from headway.errors import Conflict
from headway.exports import FORMATS
from headway.reports.formatting import format_estimate
from headway.transports.winner_lookup import find_winning_run
from support.quadratic import QUADRATIC_SPEC
from support.undefined import UNDEFINED_SPEC, compute_squared_weight, install_undefined_benchmark


def render_outputs(harness, result, capsys):
    show_result(result)
    page = TestClient(create_app(harness.service), base_url="http://localhost").get(f"/sweeps/{result.id}")
    outputs = {name: output_format.write(result) for name, output_format in FORMATS.items()}
    outputs |= {"terminal": capsys.readouterr().out, "page": page.text, "notebook": Tables(result)._repr_html_()}
    return outputs | {"report": harness.service.render_report(result.id)}


def test_winner_worse_than_its_initial_value_has_a_warning_in_every_output(harness, capsys):
    result = harness.run_sweep(QUADRATIC_SPEC | {"optimizer": "sgd", "epsilon": [2.1, 2.2]})
    final_loss = (0.1 * 0.79**80 + 1.1**80) / 2
    assert (result.best[0].worse_than_initial, result.cells[0].runs[0].initial_value) == (True, pytest.approx(0.55))
    for name, output in render_outputs(harness, result, capsys).items():
        assert f"is worse than before training: loss went from 0.55 to {final_loss:.4g}" in output, name
    with Client(home=harness.settings.home) as client, pytest.warns(UserWarning, match="worse than before training"):
        client.sweep(result.id).weights()


def test_only_winners_that_regressed_are_marked(harness):
    assert harness.run_sweep(QUADRATIC_SPEC | {"optimizer": "sgd", "epsilon": [1, 2.2]}).warnings == []
    maximized_result = harness.run_sweep(QUADRATIC_SPEC | {"optimizer": "sgd", "epsilon": 1, "goal": "maximize"})
    assert maximized_result.best[0].worse_than_initial
    # Classical momentum is stable for epsilon < 2 (1 + mu), so only the column mu_max=0 regresses.
    result = harness.run_sweep(QUADRATIC_SPEC | {"optimizer": "cm", "mu_max": [0, 0.5], "epsilon": 2.2})
    assert [entry.worse_than_initial for entry in (*result.table, *result.best)] == [True, False, False]
    assert "mu_max=0.0" in result.warnings[0]


def test_stopped_cells_are_counted_in_every_output(harness, capsys):
    benchmark = {"name": "quadratic", "eigenvalues": [0.001, 1]}
    spec = {"benchmark": benchmark, "optimizer": "sgd", "updates": 200, "search": "race"}
    result = harness.run_sweep(QUADRATIC_SPEC | spec | {"epsilon": [0.003, 0.01, 0.03, 0.1, 0.3, 1]})
    stopped_count = sum(cell.runs[0].updates < 200 for cell in result.cells)
    assert stopped_count > 0
    outputs = render_outputs(harness, result, capsys)
    document = json.loads(outputs.pop("json"))
    assert document["n_stopped"] == document["best"][0]["n_stopped"] == stopped_count
    assert {row["sweep_n_stopped"] for row in csv.DictReader(io.StringIO(outputs.pop("csv")))} == {str(stopped_count)}
    for name, output in outputs.items():
        assert f"The race stopped {stopped_count} of 6 cells" in output, name


@pytest.mark.parametrize(
    ("mean", "interval", "expected"),
    [
        (0.06441, (0.01234, 0.3361), "0.06441 [0.012, 0.34]"),
        (0.00622, (0.006191, 0.006249), "0.00622 [0.006191, 0.006249]"),
        (150, (101, 222), "150 [100, 220]"),
        (0.008, (-0.0061, 0.0221), "0.008 [-0.0061, 0.022]"),
        (0.0, (0.0, 0.0), "0"),
    ],
)
def test_interval_is_formatted_with_both_bounds(mean, interval, expected):
    assert format_estimate(mean, interval) == expected


@pytest.fixture
def undefined_benchmark(monkeypatch):
    install_undefined_benchmark(monkeypatch)


@pytest.mark.usefixtures("undefined_benchmark")
class TestUndefinedMetric:
    @pytest.mark.parametrize(
        ("select", "expected"),
        [
            ("last", [None, compute_squared_weight(0.1, 10), None]),
            ("best", [None, compute_squared_weight(0.1, 10), compute_squared_weight(0.3, 6)]),
            ({"mean_of_last": 2}, [None, (compute_squared_weight(0.1, 9) + compute_squared_weight(0.1, 10)) / 2, None]),
            ({"mean_of_last": 10}, [None, None, None]),
        ],
    )
    def test_select_handles_undefined_points(self, harness, select, expected):
        result = harness.run_sweep(UNDEFINED_SPEC | {"select": select})
        assert [cell.state for cell in result.cells] == ["finished"] * 3
        assert [cell.mean for cell in result.cells] == [value and pytest.approx(value) for value in expected]
        assert result.best[0].mean == pytest.approx(min(filter(None, expected), default=None))

    def test_outputs_report_excluded_cell_count(self, harness, capsys):
        result = harness.run_sweep(UNDEFINED_SPEC)
        for name, output in render_outputs(harness, result, capsys).items():
            assert "undefined (NaN or infinite) at the selected point in 2 of 3 cells" in output, name
        assert harness.service.get_run(result.id, result.cells[0].runs[0].id).curve[0].metrics["gated"] is None
        with Client(home=harness.settings.home) as client:
            cells, curves = client.sweep(result.id).frame(), client.sweep(result.id).curves()
        assert cells["gated"].isna().tolist() == [True, False, True]
        assert (curves["value"].dtype, curves["value"].isna().sum()) == (float, 10 + 3 + 4)

    def test_curves_have_gaps_and_heat_map_marks_undefined_cells(self, harness):
        sweep_id = harness.run_sweep(UNDEFINED_SPEC).id
        harness.service.extend_sweep(sweep_id, b"seeds: [1]")  # unfinished runs do not change the charts
        heat_map, curves = harness.service.build_chart_set(sweep_id).build_configuration_charts(1)
        heat_map.draw(figure := Figure())
        assert [text.get_text() for text in figure.legends[0].texts] == ["winner", "undefined"]
        curves.draw(figure := Figure())
        expected = [np.nan] * 3 + [compute_squared_weight(0.1, update) for update in range(4, 11)]
        np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), expected)

    def test_sweep_without_a_defined_value_has_no_winner(self, harness):
        result = harness.run_sweep(UNDEFINED_SPEC | {"epsilon": [0.001, 0.002], "widen": True, "confirm": 3})
        assert (result.state, len(result.cells), result.ranking) == ("succeeded", 2, [])
        assert re.search(r"\| sgd \| undefined \|", FORMATS["markdown"].write(result))
        assert "undefined" in harness.service.render_report(result.id)
        with pytest.raises(Conflict, match="gated is undefined"):
            find_winning_run(result)

    def test_confirm_skips_undefined_cells(self, harness):
        assert [len(cell.runs) for cell in harness.run_sweep(UNDEFINED_SPEC | {"confirm": 3}).cells] == [1, 3, 1]

    def test_tpe_accepts_undefined_cells(self, harness):
        result = harness.run_sweep(
            UNDEFINED_SPEC | {"search": "tpe", "budget": 10, "epsilon": {"from": 0.005, "to": 0.5}}
        )
        losses = [compute_squared_weight(cell.epsilon, 10) for cell in result.cells]
        defined_losses = [loss for loss in losses if 0.01 < loss < 0.5]
        assert 0 < len(defined_losses) < len(losses) == 10
        assert result.best[0].mean == pytest.approx(min(defined_losses))

    def test_undefined_secondary_metric_does_not_affect_the_winner(self, harness):
        (winner,) = harness.run_sweep(UNDEFINED_SPEC | {"metric": "loss"}).best
        assert (winner.epsilon, list(winner.metrics)) == (0.3, ["loss"])
