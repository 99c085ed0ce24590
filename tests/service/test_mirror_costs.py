"""The mirror's transactions per run, its deferred fsyncs, and its start-up."""

import os
import sqlite3
import subprocess
import sys
import uuid
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import Engine, create_engine, event

from headway.mirror.client import get_database_path
from headway.mirror.mirror import Mirror
from headway.mirror.sender import Sender
from headway.mirror.startup import open_sender
from headway.mirror.write_ahead_log import defer_fsync, sync_write_ahead_log
from headway.settings import Settings
from support.quadratic import QUADRATIC_SPEC

SPEC = QUADRATIC_SPEC | {"optimizer": "nag", "mu_max": 0.9, "epsilon": [0.05, 0.1, 0.3], "eval_every": 10}
SYNCHRONOUS_NORMAL, SYNCHRONOUS_FULL = 1, 2


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return Settings(home=tmp_path_factory.mktemp("mlflow"))


@pytest.fixture(scope="module")
def sender(settings):
    return open_sender(settings)


@pytest.fixture
def statement_counts():
    """Count SQL statements by their first three words."""
    counts = Counter()

    def count_statement(connection, cursor, statement, *_):
        counts[" ".join(statement.split()[:3])] += 1

    event.listen(Engine, "before_cursor_execute", count_statement)
    yield counts
    event.remove(Engine, "before_cursor_execute", count_statement)


def build_mirror(harness, sender):
    return Mirror(harness.service.database, harness.settings.mlflow_store, lambda: sender)


def test_batch_of_new_runs_inserts_tags_once_per_run_and_syncs_once(
    harness, sender, settings, statement_counts, monkeypatch
):
    harness.run_sweep(SPEC)
    mirror, synced_inodes = build_mirror(harness, sender), []
    mirror.send_batches()  # the parent run
    statement_counts.clear()
    monkeypatch.setattr(os, "fsync", lambda file: synced_inodes.append(os.fstat(file.fileno()).st_ino))
    mirror.send_batches()
    assert [statement_counts[f"INSERT INTO {table}"] for table in ("runs", "tags", "params", "metrics")] == [3] * 4
    assert synced_inodes == [Path(f"{get_database_path(settings)}-wal").stat().st_ino]


@pytest.mark.slow
def test_state_tags_are_logged_only_when_they_change(harness, sender, monkeypatch):
    sweep_id, mirror = harness.submit(SPEC | {"epsilon": 0.05}), build_mirror(harness, sender)
    log_batch, logged_tags = sender.client.log_batch, []

    def record_tags(run_id, metrics, params, tags, **options):
        if metrics:
            logged_tags.append({tag.key: tag.value for tag in tags})
        log_batch(run_id, metrics, params, tags, **options)

    monkeypatch.setattr(sender.client, "log_batch", record_tags)
    while assignment := harness.take_assignment():
        harness.train(assignment, max_chunks=1)
        while mirror.send_batches():
            pass
    assert len(logged_tags) > 2
    assert logged_tags == [{}] * (len(logged_tags) - 1) + [{"headway.state": "finished", "headway.best": "true"}]
    assert harness.service.get_status(sweep_id).mlflow_pending == 0


def test_runs_stay_pending_until_the_flush_succeeds(harness, sender):
    name = uuid.uuid4().hex
    sweep_id = harness.run_sweep(SPEC | {"name": name}).id
    build_mirror(harness, sender).send_batches()  # the parent run
    pending_count = harness.service.get_status(sweep_id).mlflow_pending

    def fail_flush():
        raise OSError("fsync failed")

    build_mirror(harness, Sender(sender.client, None, fail_flush)).send_batches()
    status = harness.service.get_status(sweep_id)
    assert (status.mlflow_pending, status.mlflow_error) == (pending_count, "fsync failed")
    mirror = build_mirror(harness, sender)
    while mirror.send_batches():
        pass
    runs = sender.client.search_runs([sender.client.get_experiment_by_name(name).experiment_id])
    assert sorted(len(sender.client.get_metric_history(run.info.run_id, "loss")) for run in runs) == [0, 4, 4, 4]


@pytest.mark.parametrize(
    ("journal_mode", "deferred_name", "expected_level"),
    [("WAL", "a.db", SYNCHRONOUS_NORMAL), ("WAL", "b.db", SYNCHRONOUS_FULL), ("DELETE", "a.db", SYNCHRONOUS_FULL)],
)
def test_fsync_is_deferred_only_for_the_given_database_in_wal_mode(
    tmp_path, journal_mode, deferred_name, expected_level
):
    (tmp_path / "link").symlink_to(tmp_path)
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.execute(f"PRAGMA journal_mode = {journal_mode}")
    defer_fsync(tmp_path / "link" / deferred_name)
    engine = create_engine(f"sqlite:///{tmp_path}/link/a.db")
    with engine.connect() as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == expected_level
    engine.dispose()
    sync_write_ahead_log(tmp_path / "a.db")  # accepts a missing log


@pytest.mark.slow
def test_mlflow_logs_a_run_without_its_optional_packages(settings, sender):
    code = f"""
import sys
from headway.mirror.startup import Settings, import_mlflow, open_sender
settings = Settings(home={str(settings.home)!r})
import_mlflow(settings)
client = open_sender(settings).client
run_id = client.create_run(client.create_experiment("skinny")).info.run_id
client.log_metric(run_id, "loss", 0.5)
assert not sys.modules.keys() & {{"pandas", "scipy"}}
print(run_id)
"""
    run_id = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    assert sender.client.get_run(run_id).data.metrics == {"loss": 0.5}
