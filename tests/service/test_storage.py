"""The database layer: schema, isolation, role locks, round trips, deletion and failures."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event, func, select, text

from headway.db.database import TRANSIENT_DATABASE_ERRORS, Database
from headway.db.locks import LeadershipLostError, RoleLock
from headway.db.tables import Base, Instance
from headway.errors import Conflict, NotFound, Unavailable
from support.in_process import InProcessService
from support.processes import wait_until
from support.quadratic import GRID_SPEC, assert_matches_oracle


def count_rows(harness):
    """Return the row count of each non-empty table."""
    tables = Base.metadata.tables
    with harness.service.database.read() as session:
        counts = {name: session.scalar(select(func.count()).select_from(table)) for name, table in tables.items()}
    return {name: count for name, count in counts.items() if count}


def test_migrations_match_schema_and_newer_format_is_rejected(harness):
    with harness.service.database.write() as session:
        context = MigrationContext.configure(session.connection(), opts={"version_table": "headway_version"})
        assert compare_metadata(context, Base.metadata) == []
        session.execute(text("UPDATE headway_version SET version_num = '9999'"))
    with pytest.raises(Unavailable, match="newer Headway"):
        Database(harness.settings.effective_database_url)


def test_concurrent_opens_initialize_database_once(database_url):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: Database(database_url).instance_id, range(4)))) == 1


def test_writes_are_serialized_and_reads_use_one_snapshot(harness):
    database = harness.service.database

    def increment_counter(_):
        with database.write() as session:
            session.scalars(select(Instance)).one().worker_deaths += 1

    with database.read() as read_session:
        assert read_session.scalar(select(Instance.worker_deaths)) == 0
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(increment_counter, range(80)))
        assert read_session.scalar(select(Instance.worker_deaths)) == 0
    assert harness.service.get_cluster().totals.worker_deaths == 80


def test_role_lock_is_exclusive_until_released(database_url):
    roles = ("engine", "engine", "mirror")
    first_lock, second_lock, mirror_lock = (RoleLock(Database(database_url), role) for role in roles)
    outcomes = [lock.try_acquire() for lock in (first_lock, first_lock, second_lock, mirror_lock)]
    assert outcomes == [True, True, False, True]
    first_lock.release()
    wait_until(second_lock.try_acquire, 10)  # PostgreSQL releases the lock shortly after the client disconnects
    with pytest.raises(LeadershipLostError):
        first_lock.require_lock()


def test_strings_and_numbers_round_trip_exactly(harness):
    name = "μ \"q\" 'x'; DROP TABLE runs; -- \\u0000 %s 😀"
    seed, epsilons = 2**32 - 1, [1e-300, 0.1 + 0.2]
    result = harness.run_sweep(
        GRID_SPEC | {"name": name, "owner": name, "seeds": [seed], "epsilon": epsilons, "mu_max": 0.3}
    )
    assert (result.name, harness.service.list_sweeps(owner=name).total) == (name, 1)
    assert [cell.epsilon for cell in result.cells[:2]] == epsilons
    assert [cell.runs[0].seed for cell in result.cells[:2]] == [seed, seed]
    assert_matches_oracle(result)


def test_sweep_deletion_preserves_shared_trainings(harness):
    deleted_sweep, other_sweep = harness.run_sweep(GRID_SPEC), harness.run_sweep(GRID_SPEC | {"epsilon": [0.05, 0.1]})
    curve = harness.get_curve(other_sweep.cells[0].runs[0])
    harness.service.delete_sweep(deleted_sweep.id)
    with pytest.raises(NotFound):
        harness.service.get_status(deleted_sweep.id)
    assert (harness.service.get_result(other_sweep.id), harness.get_curve(other_sweep.cells[0].runs[0])) == (
        other_sweep,
        curve,
    )
    assert (count_rows(harness)["trainings"], len(harness.store.list_names())) == (12, 2)
    harness.service.delete_sweep(other_sweep.id)
    assert (count_rows(harness), harness.store.list_names()) == ({"instance": 1}, set())
    assert harness.run_sweep(GRID_SPEC).updates_trained == 720


def test_deletion_requires_ended_sweep_and_discards_in_flight_slice(harness):
    sweep_id = harness.submit(GRID_SPEC)
    assignment = harness.take_assignment()
    with pytest.raises(Conflict, match="Cancel it"):
        harness.service.delete_sweep(sweep_id)
    harness.service.cancel_sweep(sweep_id)
    harness.service.delete_sweep(sweep_id)
    harness.train(assignment)
    assert count_rows(harness) == {"instance": 1}
    assert (harness.store.list_names(), harness.dispatcher.slices) == (set(), {})


def test_slice_completed_during_database_outage_is_stored_after_recovery(postgres, tmp_path):
    harness = InProcessService(tmp_path, tmp_path, database_url=postgres.create_database())
    sweep_id, lock = harness.submit(GRID_SPEC), RoleLock(harness.service.database, "engine")
    assert lock.try_acquire()
    assignment = harness.take_assignment()
    postgres.stop()
    try:
        for operation in (lambda: harness.train(assignment), lock.require_lock):
            with pytest.raises(TRANSIENT_DATABASE_ERRORS):
                operation()
    finally:
        postgres.start()
    lock.require_lock()
    assert harness.take_assignment() is None
    assert_matches_oracle(harness.service.get_result(sweep_id))
    assert harness.service.get_cluster().totals.slices_started == 1


def test_full_sqlite_database_raises_without_data_loss(tmp_path):
    harness = InProcessService(tmp_path, tmp_path)
    result, engine = harness.run_sweep(GRID_SPEC), harness.service.database.engine
    engine.dispose()
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA max_page_count = 1"))
    with pytest.raises(Unavailable, match="is full"):
        harness.submit(GRID_SPEC | {"seeds": 100})
    assert (harness.service.get_result(result.id), harness.service.list_sweeps().total) == (result, 1)
