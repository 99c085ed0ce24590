"""Exported tables, curves, weights and reports: their values, and the escaping of user-supplied text."""

import csv
import io
import re
import zipfile

import jsonschema
import pytest
import safetensors.numpy
import yaml
from fastapi.testclient import TestClient

from headway.api.app import create_app
from headway.exports import FORMATS
from headway.reports.formatting import format_field_value
from headway.reports.tables import build_paper_table
from headway_spaces.presets import load_presets
from support import oracles
from support.processes import ROOT, invoke_headway
from support.quadratic import QUADRATIC_SPEC

SPEC = QUADRATIC_SPEC | {
    "optimizer": ["cm", "nag"],
    "mu_max": 0.9,
    "epsilon": [0.1, 1e30],
    "seeds": 2,
    "eval_at": [10, 40],
}
UNSAFE_TEXT = '=1+1<script>x</script>\\input{/etc/passwd}$x_1^2$ 50% & #1 """ {{ 7 * 7 }}'


@pytest.fixture
def client(harness):
    return TestClient(create_app(harness.service), base_url="http://localhost")


def test_curves_csv_has_one_row_per_run_update_and_metric(harness, client):
    rows = list(csv.DictReader(io.StringIO(client.get(f"/v1/sweeps/{harness.run_sweep(SPEC).id}/curves").text)))
    assert ",".join(rows[0]) == "run,optimizer,mu_max,epsilon,seed,fresh,update,metric,value,seconds"
    loss_rows = [row for row in rows if row["metric"] == "loss" and row["epsilon"] == "0.1"]
    assert len({(row["run"], row["update"]) for row in loss_rows}) == len(loss_rows) == 8
    for row in loss_rows:
        expected = oracles.compute_quadratic_loss([0.1, 1], row["optimizer"], 0.9, 0.1, int(row["update"]))
        assert float(row["value"]) == pytest.approx(expected)


def test_stopped_run_excludes_later_updates_of_shared_training(harness, client):
    spec = QUADRATIC_SPEC | {"optimizer": "sgd", "epsilon": [1e-4, 1e-3, 1]}
    harness.run_sweep(spec)
    run = (race_result := harness.run_sweep(spec | {"search": "race"})).cells[0].runs[0]
    assert client.get(f"/v1/sweeps/{race_result.id}/runs/{run.id}").json()["curve"][-1]["update"] == run.updates < 40
    assert client.get(f"/v1/sweeps/{race_result.id}/runs/{run.id}/weights").status_code == 409


def test_exported_weights_match_stack_row_of_run(harness, client):
    result = harness.run_sweep(QUADRATIC_SPEC | {"optimizer": "sgd", "epsilon": [0.1, 0.2, 0.3]})
    other_result = harness.run_sweep(SPEC)
    for cell in result.cells:
        weights = safetensors.numpy.load(client.get(f"/v1/sweeps/{result.id}/runs/{cell.runs[0].id}/weights").content)
        expected = [(1 - cell.epsilon * eigenvalue) ** 40 for eigenvalue in (0.1, 1)]
        assert weights["theta"].tolist() == [pytest.approx(expected)]
    assert client.get(f"/v1/sweeps/{other_result.id}/runs/{cell.runs[0].id}/weights").status_code == 404
    for name in harness.store.list_names():
        harness.store.remove(name)
    assert "missing" in client.get(f"/v1/sweeps/{result.id}/runs/{cell.runs[0].id}/weights").json()["detail"]


def test_user_text_is_escaped_in_every_export(harness, client):
    result = harness.run_sweep(SPEC | {"name": UNSAFE_TEXT, "owner": UNSAFE_TEXT})
    exec(harness.service.export_optimizer(result.id, result.best[0].run_ids[0]), namespace := {})
    assert namespace["RUN"]["name"] == UNSAFE_TEXT
    report = client.get(f"/v1/sweeps/{result.id}/report")
    assert "<script" not in report.text
    assert "&lt;script&gt;" in report.text
    assert report.headers["content-disposition"] == f'attachment; filename="{result.id}.html"'

    for summary in (*result.cells, *result.table, *result.best, *result.ranking):  # simulates a plug-in option
        summary.configuration = {"benchmark.variant": UNSAFE_TEXT}
    assert next(csv.DictReader(io.StringIO(FORMATS["csv"].write(result))))["benchmark.variant"] == f"'{UNSAFE_TEXT}"
    latex = FORMATS["latex"].write(result).partition("\n")[2]
    assert r"\input" not in latex
    assert not re.search(r"(?<!\\)[$%#_^]", latex)
    assert r"50\% \& \#1" in latex
    result.name = 'a "b"'
    assert r"a \texttt{\char34}b\texttt{\char34}" in FORMATS["latex"].write(result)  # not typeset as two closing quotes


@pytest.mark.parametrize(
    "overrides",
    [
        {"epsilon": 1e30},
        {"epsilon": [1, 1e3], "mu_max": 0, "benchmark": {"name": "quadratic", "eigenvalues": [1]}},
        {"search": "random", "budget": 12, "epsilon": {"from": 0.01, "to": 1e9}, "mu_max": {"from": 0, "to": 0.99}},
    ],
    ids=["all_diverged", "extreme_values", "sampled"],
)
def test_figures_render_for_degenerate_and_sampled_results(harness, overrides):
    sweep_id = harness.run_sweep(SPEC | {"optimizer": "cm"} | overrides).id
    archive = zipfile.ZipFile(io.BytesIO(harness.service.export_report_archive(sweep_id)))
    assert {name: archive.read(name)[1:4] for name in archive.namelist() if name.startswith("figures/")} == {
        f"figures/1-cm-{chart}.{extension}": extension.upper().encode()
        for chart in ("map", "curves")
        for extension in ("png", "pdf")
    }


def test_archive_tables_match_api_responses(harness, client):
    sweep_path = f"/v1/sweeps/{harness.run_sweep(SPEC | {'optimizer': 'cm'}).id}"
    archive = zipfile.ZipFile(io.BytesIO(client.get(f"{sweep_path}/files").content))
    for name, format_name in (("cells.csv", "csv"), ("tables.md", "markdown"), ("tables.tex", "latex")):
        assert archive.read(name) == client.get(f"{sweep_path}/result?format={format_name}").content
    assert archive.read("report.html").count(b"data:image/svg+xml") == 2


def test_close_values_have_separate_rows_and_are_not_shown_as_round_numbers(harness):
    values = [0.1 + 0.2, 10**-3.5, 0.9999999999, 0.1234567]
    assert list(map(format_field_value, values)) == ["0.3", "0.000316228", "0.9999999999", "0.1234567"]
    result = harness.run_sweep(SPEC | {"optimizer": "cm", "init_scale": [1.2345678901, 1.2345678902]})
    assert [row[0] for row in build_paper_table(result).rows] == [["cm, init_scale 1.23457"]] * 2


def test_export_selects_rank_and_overwrites_only_with_force(harness, tmp_path):
    result, output_path = harness.run_sweep(SPEC), tmp_path / "model.py"
    output_path.write_text("existing model")
    process = invoke_headway(harness.settings.home, "export", result.id, "--out", output_path)
    assert (process.returncode, output_path.read_text()) == (2, "existing model")
    (tmp_path / "tables.tex").write_text("existing tables")
    assert "tables.tex exists" in invoke_headway(harness.settings.home, "report", result.id, "--out", tmp_path).stderr
    invoke_headway(harness.settings.home, "export", result.id, "--out", output_path, "--force", "--rank=2", "--seed=1")
    exec(output_path.read_text(), namespace := {})
    assert namespace["RUN"]["optimizer"] == result.ranking[1].configuration["optimizer"]
    assert namespace["RUN"]["seed"] == 1


def test_schema_accepts_presets_and_examples_and_rejects_unknown_field(tmp_path):
    schema = yaml.safe_load(invoke_headway(tmp_path, "schema", HEADWAY_PLUGIN_DIR=str(ROOT / "examples")).stdout)
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    for text in (*load_presets().values(), *(path.read_text() for path in ROOT.glob("examples/*.yaml"))):
        validator.validate(yaml.safe_load(re.sub(r"(?<![.\d])(\d+)e-", r"\1.0e-", text)))  # editors read YAML 1.2
    assert not validator.is_valid({"benchmark": "curves", "epsilom": 0.1})
