"""Sets a fixed umask for the permission tests."""

import os

import pytest


@pytest.fixture(autouse=True)
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)
