"""Winners, searches and outputs of trials, whose points are irregular and have only some metrics."""

import csv
import io
import re

import pytest
from fastapi.testclient import TestClient
from matplotlib.figure import Figure

from headway.api.app import create_app
from headway.cli.output import show_plan, show_result
from headway.exports import FORMATS
from headway.mirror.client import get_artifact_root, open_client
from headway.mirror.mirror import Mirror
from headway.mirror.sender import Sender
from headway_workers.configs import UNKNOWN_LENGTH
from support.in_process import encode_spec
from support.simulated_trials import install_simulated_trial, run_simulated_trial

RATES = [0.003, 0.01, 0.03, 0.1, 0.3, 1.0]
RACE_SPEC = {"epsilon": RATES, "updates": 400, "seeds": 2, "search": "race"}
UNSAFE_METRIC, UNSAFE_OPTION = '=val/"loss",@5', "=<b>$\\oops$\x1b[31m|"


def compute_power_law(epsilon, update):
    return (1 + epsilon * update) ** -0.5


def compute_irregular_curve(seed, epsilon, last_update=397, **_):
    """Each seed reports `loss` at its own updates, and only `throughput` in between."""
    curve = {update: {"throughput": 1.0} for update in range(5, last_update, 7)}
    for update in (*range(13 + seed, last_update, 13 + seed), last_update):
        curve[update] = {"loss": compute_power_law(epsilon, update)}
    return dict(sorted(curve.items()))


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("last", {"loss": 3, "accuracy": 0.9}),
        ("best", {"loss": 1, "accuracy": 0.1}),
        ({"mean_of_last": 2}, {"loss": 2, "accuracy": 0.7}),
    ],
    ids=str,
)
def test_select_uses_the_points_that_have_each_metric(harness, monkeypatch, select, expected):
    install_simulated_trial(monkeypatch)
    curve = {
        2: {"loss": 5, "accuracy": 0.1},
        3: {"loss": 1},
        7: {"accuracy": 0.5},
        8: {"loss": 3},
        9: {"accuracy": 0.9},
    }
    result = run_simulated_trial(harness, {"select": select, "target": 2}, lambda **_: curve)
    assert result.cells[0].runs[0].metrics == pytest.approx(expected | {"updates_to_target": 3})


@pytest.mark.parametrize("last_update", [397, pytest.param(150, marks=pytest.mark.slow)])
def test_race_stops_slow_trials_that_checkpoint(harness, monkeypatch, last_update):
    install_simulated_trial(monkeypatch, ["epsilon"])
    result = run_simulated_trial(
        harness, RACE_SPEC, lambda **options: compute_irregular_curve(last_update=last_update, **options)
    )
    assert (result.best[0].epsilon, result.best[0].mean) == (1.0, compute_power_law(1.0, last_update))
    assert [cell.state for cell in result.cells[:4]] == ["stopped"] * 4
    assert result.updates_trained < 0.65 * last_update * len(RATES) * 2


def test_race_keeps_results_of_trials_without_checkpoints(harness, monkeypatch):
    install_simulated_trial(monkeypatch, ["epsilon"])
    result = run_simulated_trial(harness, RACE_SPEC, compute_irregular_curve, has_checkpoints=False)
    assert [cell.mean for cell in result.cells] == [compute_power_law(epsilon, 397) for epsilon in RATES]
    assert result.n_stopped == 0


def test_race_finishes_every_trial_that_reports_only_its_last_update(harness, monkeypatch):
    install_simulated_trial(monkeypatch, ["epsilon"])
    result = run_simulated_trial(harness, RACE_SPEC, lambda epsilon, **_: {400: {"loss": abs(epsilon - 0.03) + 1}})
    assert (result.best[0].epsilon, result.n_stopped) == (0.03, 0)


@pytest.mark.slow
def test_race_compares_options_of_trial_without_learning_rate(harness, monkeypatch):
    install_simulated_trial(monkeypatch)
    spec = {"benchmark": {"name": "loop", "width": [1, 10, 100, 1000]}, "updates": 400, "seeds": 2, "search": "race"}
    result = run_simulated_trial(harness, spec, lambda seed, width, **_: compute_irregular_curve(seed, width / 1000))
    assert result.best[0].tuned_values == {"benchmark.width": 1000}
    assert result.cells[0].state == "stopped"


def test_widen_and_confirm_apply_to_trials_that_end_at_different_updates(harness, monkeypatch):
    install_simulated_trial(monkeypatch, ["epsilon"])

    def compute_curve(seed, epsilon, **_):
        return {10 + seed + round(epsilon): {"loss": 1 + (epsilon - 4) ** 2 + seed / 10}}

    result = run_simulated_trial(harness, {"epsilon": [1, 2], "widen": True, "confirm": 3}, compute_curve)
    assert sorted(cell.epsilon for cell in result.cells) == [1, 2, 4, 8]
    assert (result.best[0].epsilon, result.best[0].n_seeds, result.best[0].mean) == (4, 3, pytest.approx(1.1))


@pytest.fixture
def options_result(harness, monkeypatch):
    """A sweep without `lr` or `momentum`. Seed 1 trains longer, and reports at other updates."""
    install_simulated_trial(monkeypatch, metric=UNSAFE_METRIC)

    def compute_curve(seed, width, activation):
        offset = width + (activation == "relu")
        updates = (10, 30) if seed == 0 else (5, 15, 25, 35, 45)
        return {update: {UNSAFE_METRIC: offset + 100 - (1 + seed) * update, "error": 0.5} for update in updates}

    benchmark = {"name": "loop", "width": [2, 1], "activation": ["relu", UNSAFE_OPTION]}
    return run_simulated_trial(harness, {"benchmark": benchmark, "seeds": 2}, compute_curve)


def test_outputs_omit_momentum_learning_rate_and_unknown_length(harness, options_result, capsys):
    result, client = options_result, TestClient(create_app(harness.service), base_url="http://localhost")
    assert result.best[0].tuned_values == {"benchmark.width": 1, "benchmark.activation": UNSAFE_OPTION}
    show_result(result)
    show_plan(harness.service.plan_sweep(encode_spec({"benchmark": "loop"})))
    terminal_text, page = capsys.readouterr().out, client.get(f"/sweeps/{result.id}").text
    for text in (terminal_text, page, *(FORMATS[name].write(result) for name in ("csv", "markdown", "latex"))):
        text = re.sub("<form.*</form>", "", text, flags=re.DOTALL)
        assert not re.search(rf"μ|ε|mu_max|\\mu|epsilon|{UNKNOWN_LENGTH}|{UNKNOWN_LENGTH:,}", text)
    assert "\x1b" not in terminal_text
    assert "<b>$" not in page
    assert not re.search("get-weights|get-optimizer", page)
    for name in ("weights", "optimizer"):
        response = client.get(f"/v1/sweeps/{result.id}/runs/{result.best[0].run_ids[0]}/{name}")
        assert (response.status_code, "trial" in response.text) == (409, True)


def test_csv_files_quote_metric_names_and_keep_their_own_columns(harness, options_result):
    cell_row = next(csv.DictReader(io.StringIO(FORMATS["csv"].write(options_result))))
    assert (cell_row["error"], cell_row["metric.error"], cell_row[f"'{UNSAFE_METRIC}"]) == ("", "0.5", "43.0")
    point_row = next(csv.DictReader(io.StringIO("".join(harness.service.iter_curves_csv(options_result.id)))))
    assert [point_row[name] for name in ("update", "metric", "value", "seconds")] == [
        "10",
        f"'{UNSAFE_METRIC}",
        "93",
        "1.0",
    ]


def test_rest_curve_has_seconds(harness, options_result):
    run = harness.service.get_run(options_result.id, options_result.cells[0].runs[0].id)
    assert [(point.update, point.seconds) for point in run.curve] == [(10, 1.0), (30, 3.0)]
    assert not run.cell.keys() & {"mu_max", "epsilon", "updates"}


def test_charts_use_option_axes_and_interpolate_between_seeds(harness, options_result):
    heat_map, curves = harness.service.build_chart_set(options_result.id).build_configuration_charts(1)
    heat_map.draw(figure := Figure())
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("width", "activation")
    assert figure.axes[0].lines[0].get_xydata().round().tolist() == [[0, 1]]  # the winner
    curves.draw(figure := Figure())
    mean_line, tail_line = figure.axes[0].lines[:2]
    assert mean_line.get_xydata().tolist() == [[10, 101 - 15], [30, 101 - 45]]
    assert tail_line.get_xydata().tolist() == [[25, 101 - 50], [35, 101 - 70], [45, 101 - 90]]
    assert all(chart.render_svg() for chart in (heat_map, curves))


def test_chart_title_with_invalid_math_syntax_renders(harness, monkeypatch):
    install_simulated_trial(monkeypatch, ["epsilon"])
    benchmark = {"name": "loop", "activation": [UNSAFE_OPTION, "relu"]}
    spec = {"benchmark": benchmark, "epsilon": 0.1, "tune": "epsilon"}
    result = run_simulated_trial(harness, spec, compute_irregular_curve)
    for chart in harness.service.build_chart_set(result.id).build_configuration_charts(1):
        assert b"$\\oops$" in chart.render_svg()


@pytest.mark.slow
def test_mlflow_runs_have_valid_metric_names_and_no_unused_params(harness, options_result):
    client = open_client(harness.settings)
    sender = Sender(client, get_artifact_root(harness.settings))
    mirror = Mirror(harness.service.database, harness.settings.mlflow_store, lambda: sender)
    while mirror.send_batches():
        pass
    assert harness.service.get_status(options_result.id).mlflow_error is None
    run = client.get_run(harness.service.get_result(options_result.id).cells[0].runs[0].mlflow_run_id)
    assert run.info.run_name == "custom, width 2, activation relu, seed 0"
    assert not run.data.params.keys() & {"mu_max", "epsilon", "updates"}
    assert sorted(run.data.metrics.values()) == [0.5, 3.0, 73]  # error, seconds and the loss
