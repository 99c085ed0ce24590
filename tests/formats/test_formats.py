"""Homes of every released format migrate without data loss, and their sweeps can be resumed and extended."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from formats.make_extended import INPUT_DIRECTORY, PLUGIN_SOURCE, compute_weight_digests
from headway.errors import Conflict
from headway.sweeps.cache_keys import get_library_versions
from support import oracles
from support.in_process import InProcessService
from support.plain_loop import RunConfig, load_task, train_plain_loop
from support.processes import find_program
from support.quadratic import assert_matches_oracle

pytestmark = pytest.mark.usefixtures("unload_plugins")

FORMAT_DIRECTORY = Path(__file__).parent
FORMAT_PATHS = sorted(path for path in FORMAT_DIRECTORY.iterdir() if path.name.isdigit())
# These fields are computed on read, and their methods may change between versions.
DERIVED_FIELDS = {"ci95", "difference_ci95", "tied_with", "on_edge"}


def open_home(fixture_directory, database_url, home):
    """Copy `fixture_directory` to `home` and `database_url`, and return a service that has migrated the copy."""
    dialect = database_url.partition(":")[0]
    shutil.copytree(fixture_directory / dialect, home, dirs_exist_ok=True)
    if dialect == "postgresql":
        command = [find_program("psql"), "-qv", "ON_ERROR_STOP=1", "-f", home / "dump.sql", database_url]
        subprocess.run(command, check=True, capture_output=True)
    return InProcessService(home, fixture_directory / "data", 1, database_url=database_url, plugin_dir=home / "plugins")


def assert_contains(actual, expected, path="result"):
    """Assert that `actual` has every field and warning of `expected`. Later formats may add more."""
    if isinstance(expected, dict):
        for key in expected.keys() - DERIVED_FIELDS:
            value = [text for text in actual[key] if text in expected[key]] if key == "warnings" else actual[key]
            assert_contains(value, expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{path}[{index}]")
    else:
        assert actual == expected, path


@pytest.mark.parametrize("fixture_directory", FORMAT_PATHS, ids=lambda path: path.name)
def test_home_of_each_format_migrates_and_resumes(fixture_directory, database_url, tmp_path):
    harness = open_home(fixture_directory, database_url, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert [result["state"] for result in results] == ["succeeded", "cancelled"]
    for result in results:
        assert_contains(harness.service.get_result(result["id"]).model_dump(mode="json"), result)
    harness.service.resume_sweep(results[1]["id"], force=True)
    harness.train_all_slices()
    assert_matches_oracle(resumed_result := harness.service.get_result(results[1]["id"]))
    assert 0 < results[1]["updates_trained"] < resumed_result.updates_trained == 720


@pytest.fixture
def extended_home(database_url, tmp_path):
    """A service on the format 0001 home with one sweep of each type, and the outputs recorded by that version."""
    harness = open_home(FORMAT_DIRECTORY / "0001/extended", database_url, tmp_path)
    return harness, json.loads((tmp_path / "expected.json").read_text())


def assert_matches_recorded_outputs(harness, expected, name):
    """Assert that a sweep's result, curves and weights match its entry in `expected.json`."""
    sweep_id = expected["result"]["id"]
    assert_contains(harness.service.get_result(sweep_id).model_dump(mode="json"), expected["result"], name)
    for run_id, curve in expected["curves"].items():
        assert harness.service.get_run(sweep_id, int(run_id)).model_dump(mode="json")["curve"] == curve
    for run_id, digests in expected["weights"].items():
        assert compute_weight_digests(harness.service.export_weights(sweep_id, int(run_id))) == digests


def test_migration_preserves_results_curves_and_weights(extended_home):
    harness, sweeps = extended_home
    for name, expected in sweeps.items():
        assert_matches_recorded_outputs(harness, expected, name)
        warnings = harness.service.get_result(expected["result"]["id"]).warnings
        assert any("may be wrong" in warning for warning in warnings) == name.startswith("plugin")
        assert any("select: best" in warning for warning in warnings) == name.startswith("select-best")


def test_resumed_built_in_sweeps_match_uninterrupted_sweeps(extended_home):
    harness, sweeps = extended_home
    names = [name for name in sweeps if "uninterrupted" in sweeps[name] and "plugin" not in name]
    assert len(names) == 7
    for name in names:
        expected = sweeps[name]
        harness.service.resume_sweep(expected["result"]["id"])
        harness.train_all_slices()
        result = harness.service.get_result(expected["result"]["id"])
        assert result.state == "succeeded", (name, result.error)
        runs = [run for cell in result.cells for run in cell.runs]
        assert result.updates_trained == sum(run.updates for run in runs)  # nothing was trained twice
        expected_runs = [run for cell in expected["uninterrupted"] for run in cell["runs"]]
        for run, expected_run in zip(runs, expected_runs, strict=True):
            if expected_run["state"] == "finished":
                assert run.metrics == pytest.approx(expected_run["metrics"], rel=1e-4), name


@pytest.fixture
def plugin_path(tmp_path):
    (tmp_path / "plugins").mkdir(exist_ok=True)
    (tmp_path / "plugins/tokens.py").write_text(PLUGIN_SOURCE.lstrip())
    return tmp_path / "plugins/tokens.py"


def assert_matches_plain_loop(result, plugin_path):
    for cell in result.cells:
        for run in cell.runs:
            task = load_task(plugin_path, "tokens", {"padded": cell.configuration["benchmark.padded"]})
            config = RunConfig("cm", cell.epsilon, 0.9, 0.0, run.seed, 12, 8, None, 0.0)
            expected = train_plain_loop(task, config).metrics
            assert {name: run.metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_resumed_format_0001_plugin_sweep_is_retrained(extended_home, plugin_path):
    """The format 0001 code incorrectly trained the embedding's padding row, so its checkpoints are unusable."""
    harness, sweeps = extended_home
    harness.service.resume_sweep(sweep_id := sweeps["plugin-cancelled"]["result"]["id"])
    harness.train_all_slices()
    result = harness.service.get_result(sweep_id)
    assert (result.state, result.backends["tokens"].name) == ("succeeded", "reference")
    assert not any("may be wrong" in warning for warning in result.warnings)
    assert_matches_plain_loop(result, plugin_path)
    old_metrics = [run["metrics"] for cell in sweeps["plugin-cancelled"]["uninterrupted"] for run in cell["runs"]]
    assert result.cells[0].runs[1].metrics == pytest.approx(old_metrics[1], rel=1e-4)
    assert result.cells[1].runs[1].metrics != pytest.approx(old_metrics[3], rel=1e-2)


def test_only_built_in_format_0001_sweeps_are_extendable(extended_home):
    harness, sweeps = extended_home
    old_result = sweeps["extended"]["result"]
    harness.service.extend_sweep(old_result["id"], b"epsilon: [0.4]")
    harness.train_all_slices()
    result = harness.service.get_result(old_result["id"])
    assert result.updates_trained == old_result["updates_trained"] + 3 * 40
    assert result.cells[-1].mean == pytest.approx(oracles.compute_quadratic_loss([0.1, 1], "nag", 0.9, 0.4, 40))
    with pytest.raises(Conflict, match="different numerics"):
        harness.service.extend_sweep(sweeps["plugin"]["result"]["id"], b"epsilon: [0.4]")


def test_format_0002_plugin_sweep_migrates_resumes_and_extends(tmp_path, plugin_path):
    """The fixture has `make_extended.SPECS["plugin"]`, finished and canceled, written by the format 0002 code."""
    shutil.copytree(FORMAT_DIRECTORY / "0002/plugin/sqlite", tmp_path, dirs_exist_ok=True)
    # An extension reads the plug-in from its stored absolute path, so redirect that path to `plugin_path`.
    with closing(sqlite3.connect(tmp_path / "headway.db", autocommit=True)) as connection:
        assert connection.execute("SELECT version_num FROM headway_version").fetchall() == [("0002",)]
        paths = {"old": str(INPUT_DIRECTORY), "new": str(tmp_path)}
        connection.execute("UPDATE sweeps SET plugins = replace(plugins, :old, :new)", paths)
        connection.execute("UPDATE sweeps SET data_dir = replace(data_dir, :old, :new)", paths)
        connection.execute("UPDATE sweeps SET library_versions = ?", [get_library_versions()])  # allow torch upgrades
    harness = InProcessService(tmp_path, tmp_path / "data", 1, plugin_dir=plugin_path.parent)
    sweeps = json.loads((tmp_path / "expected.json").read_text())
    for name, expected in sweeps.items():
        assert_matches_recorded_outputs(harness, expected, name)

    harness.service.resume_sweep(sweep_id := sweeps["plugin-cancelled"]["result"]["id"])
    start_updates = []
    while assignment := harness.take_assignment():
        start_updates.append(assignment.slice.start_update)
        harness.train(assignment)
    assert max(start_updates) == 2  # the update of the stored checkpoint
    result = harness.service.get_result(sweep_id)
    assert (result.state, result.updates_trained) == ("succeeded", 4 * 12)

    harness.service.extend_sweep(sweep_id, b"epsilon: [0.01]")
    harness.train_all_slices()
    result = harness.service.get_result(sweep_id)
    assert (result.state, len(result.cells), result.updates_trained) == ("succeeded", 4, 8 * 12)
    assert_matches_plain_loop(result, plugin_path)
