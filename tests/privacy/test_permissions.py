"""File modes of the home, the database, checkpoints and exports."""

import stat

import pytest
from typer.testing import CliRunner

from headway.cli import app
from headway.db.database import Database
from headway.filesystem.home import create_home
from headway_workers.runtime.checkpoint_store import CheckpointStore
from support.in_process import InProcessService
from support.quadratic import QUADRATIC_SPEC


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def run_command(home, *arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), env={"HEADWAY_HOME": str(home)})
    assert result.exit_code == 0, result.output


def test_any_command_restricts_existing_home(tmp_path):
    home = tmp_path / "home"
    Database(f"sqlite:///{home}/headway.db").engine.dispose()
    directories = [home, *(home / name for name in ("logs", "checkpoints", "artifacts"))]
    files = [home / "headway.db", home / "mlflow.db"]
    for directory in directories:
        directory.mkdir(exist_ok=True)
        directory.chmod(0o775)
    for file in files:
        file.touch()
        file.chmod(0o664)
    run_command(home, "list")
    assert [get_mode(path) for path in (*directories, *files)] == [0o700] * 4 + [0o600] * 2


def test_home_with_unrelated_entries_preserves_existing_modes(tmp_path):
    (home := tmp_path / "project").mkdir()
    (home / "notes.txt").touch()
    create_home(home)
    run_command(home, "list")
    public_entries = {entry.name for entry in home.iterdir() if get_mode(entry) & 0o077 and entry.suffix != ".lock"}
    assert (get_mode(home), public_entries) == (0o755, {"notes.txt"})


def test_database_outside_home_is_private_with_its_wal_files(tmp_path):
    (directory := tmp_path / "shared").mkdir()
    database = Database(f"sqlite:///{directory}/sweeps.db")
    with database.write():
        assert [get_mode(directory / f"sweeps.db{suffix}") for suffix in ("", "-wal", "-shm")] == [0o600] * 3
    assert get_mode(directory) == 0o755


@pytest.mark.parametrize(("initial_mode", "expected_mode"), [(0o644, 0o600), (0o664, 0o660)])
def test_existing_database_outside_home_is_restricted_to_writers(tmp_path, initial_mode, expected_mode):
    (file := tmp_path / "sweeps.db").touch()
    file.chmod(initial_mode)
    Database(f"sqlite:///{file}")
    assert get_mode(file) == expected_mode


@pytest.mark.parametrize(("initial_mode", "expected_mode"), [(0o755, 0o700), (0o2775, 0o2770), (0o777, 0o777)])
def test_checkpoint_directory_is_restricted_to_writers(tmp_path, initial_mode, expected_mode):
    (directory := tmp_path / "shared" / "instance").mkdir(parents=True)
    directory.chmod(initial_mode)
    CheckpointStore(directory.as_uri()).write_marker()
    assert (get_mode(directory), get_mode(directory.parent)) == (expected_mode, 0o755)


def test_checkpoint_directory_recreated_by_worker_is_private(tmp_path):
    CheckpointStore((tmp_path / "instance").as_uri()).write("slice", b"weights")
    assert get_mode(tmp_path / "instance") == 0o700


def test_exported_files_follow_umask(tmp_path):
    harness = InProcessService(tmp_path / "home", tmp_path / "data")
    result = harness.run_sweep(QUADRATIC_SPEC | {"optimizer": "sgd", "epsilon": 0.1})
    exported_files = [tmp_path / "tuned.py", tmp_path / "weights.safetensors"]
    run_command(harness.settings.home, "export", result.id, "--out", exported_files[0], "--weights", exported_files[1])
    assert list(map(get_mode, exported_files)) == [0o644, 0o644]
