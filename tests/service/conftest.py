"""Fixtures of the service tests."""

import pytest

from support.in_process import InProcessService


@pytest.fixture
def harness(tmp_path, database_url):
    """An in-process service, parametrized over SQLite and PostgreSQL."""
    harness = InProcessService(tmp_path / "home", tmp_path / "data", database_url=database_url)
    yield harness
    harness.service.database.engine.dispose()
