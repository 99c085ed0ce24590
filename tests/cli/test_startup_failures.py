"""An engine that cannot start reports its cause and the `resume` command. No test here starts Ray."""

import json
import os
import shlex
import subprocess

import pytest
from sqlalchemy import text

from headway.api.supervised_transport import SupervisedTransport
from headway.db.database import Database
from headway.filesystem.disk_space import DiskFullError
from headway.processes.supervisor import ENGINE, Supervisor
from headway.settings import Settings
from headway.transports.local import LocalTransport
from support.processes import HEADWAY, build_environment, find_program, run_headway, wait_until
from support.quadratic import QUADRATIC_SPEC

FAKE_RAY_SOURCE = """
import os, pathlib, sys, unittest.mock
from headway.processes import child

sys.modules["headway_workers.runtime.ray_internals"] = unittest.mock.Mock()

def init(*args, **kwargs):
    with pathlib.Path(__file__).with_name("attempts").open("a") as file:
        file.write("init\\n")
    {failure_code}
"""
RAISE_TIMEOUT_CODE = "child._MAX_RETRIED_STARTUP_S = 0; raise Exception('The current node timed out during startup.')"
# Blocks until `headway run` has printed the sweep ID.
WAIT_FOR_SWEEP_CODE = "os.system(f'until grep -q sweep {os.path.dirname(__file__)}/stderr; do sleep 0.1; done')"


def install_fake_ray(directory, monkeypatch, failure_code):
    """Shadow Ray in child processes with a module whose `init` records the call and executes `failure_code`."""
    (directory / "ray.py").write_text(FAKE_RAY_SOURCE.format(failure_code=failure_code))
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)


def run_with_tmpfs(home, size, script, **environment):
    """Run a shell `script` in a private mount namespace, in which /mnt is a tmpfs of `size`."""
    unshare_command = [find_program("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    mount_command = f"mount -t tmpfs -o size={size} tmpfs /mnt"
    if subprocess.run([*unshare_command, mount_command], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("creating a mount namespace is not permitted")
    command = [*unshare_command, f"{mount_command} && {script}"]
    options = {"input": json.dumps(QUADRATIC_SPEC), "capture_output": True, "text": True, "timeout": 120}
    return subprocess.run(command, env=build_environment(home, **environment), **options)


def test_ray_timeout_is_reported_without_retry(tmp_path, monkeypatch):
    install_fake_ray(tmp_path, monkeypatch, RAISE_TIMEOUT_CODE)
    process = run_headway(tmp_path / "home", "run", "-", spec=QUADRATIC_SPEC)
    (status,) = LocalTransport(Settings(home=tmp_path / "home")).list_sweeps().items
    assert (process.returncode, status.state) == (1, "cancelled")
    assert "Error: The engine cannot start: Ray did not start: The current node timed out" in process.stderr
    assert process.stderr.endswith(f"headway resume {status.id}\n")
    assert (tmp_path / "attempts").read_text() == "init\n"


def test_server_status_reports_engine_crash_during_startup(harness, tmp_path, monkeypatch):
    install_fake_ray(tmp_path, monkeypatch, "os._exit(1)")
    sweep_id = harness.submit(QUADRATIC_SPEC)
    with Supervisor(harness.settings, [ENGINE]) as supervisor:
        wait_until(lambda: supervisor.children[ENGINE].startup_error, 60)
        transport = SupervisedTransport(harness.settings, supervisor.children[ENGINE])
        statuses = [transport.get_status(sweep_id), *transport.list_sweeps().items]
    expected = "the engine to start (The process exited with status 1 during startup.)"
    assert [status.waiting_for for status in statuses] == [expected, expected]


def test_full_temporary_directory_is_reported_before_ray_starts(tmp_path, monkeypatch):
    install_fake_ray(tmp_path, monkeypatch, RAISE_TIMEOUT_CODE)
    process = run_with_tmpfs(tmp_path / "home", "64k", f"{shlex.join(HEADWAY)} run -", TMPDIR="/mnt")
    assert process.returncode == 1
    assert "The disk that holds Ray's temporary files (/mnt) is full" in process.stderr
    assert "headway resume " in process.stderr
    assert not (tmp_path / "attempts").exists()


def test_full_database_disk_is_not_retried_as_outage(harness, tmp_path, monkeypatch):
    install_fake_ray(tmp_path, monkeypatch, RAISE_TIMEOUT_CODE)
    sweep_id = harness.submit(QUADRATIC_SPEC)
    harness.service.close()
    setup_script = f"cp -r {harness.settings.home} /mnt/home; cat /dev/zero > /mnt/filler 2> /dev/null"
    script = f"{setup_script}; {shlex.join(HEADWAY)} resume {sweep_id}"
    process = run_with_tmpfs(tmp_path, "4m", script, HEADWAY_HOME="/mnt/home")
    assert process.returncode == 1
    assert process.stderr.startswith("Error: The disk that holds Headway's database (/mnt/home) is full")
    assert not (tmp_path / "attempts").exists()


def test_home_disk_filling_after_submission_is_reported_with_resume_command(tmp_path, monkeypatch):
    fill_disk_code = "os.system('cat /dev/zero > /mnt/filler'); print('log line' * 1000, flush=True)"
    failing_write_code = "open('/mnt/filler', 'ab', 0).write(b'x')"
    install_fake_ray(tmp_path, monkeypatch, f"{WAIT_FOR_SWEEP_CODE}; {fill_disk_code}; {failing_write_code}")
    script = f"{shlex.join(HEADWAY)} run - 2> {tmp_path}/stderr"
    process = run_with_tmpfs(tmp_path, "8m", script, HEADWAY_HOME="/mnt/home")
    stderr = (tmp_path / "stderr").read_text()
    assert (process.returncode, "is full: No space left on device" in stderr) == (1, True)
    assert "headway resume " in stderr.splitlines()[-1]


def test_full_postgresql_disk_is_not_retried_as_outage(postgres):
    database = Database(postgres.create_database())
    with pytest.raises(DiskFullError, match="is full"), database.write() as session:
        session.execute(text("DO $$ BEGIN RAISE disk_full; END $$"))
    database.engine.dispose()
