"""Fixtures for tests that write and load plug-ins."""

import textwrap

import pytest

from headway_workers.zygote.client import SOCKET_VARIABLE
from support.in_process import InProcessService


@pytest.fixture(autouse=True)
def plugin_isolation(unload_plugins):
    """Unloads plug-ins after each test."""


@pytest.fixture
def file_writer(tmp_path):
    def write_file(name, text):
        path = tmp_path / "plugins" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    return write_file


@pytest.fixture
def harness(tmp_path):
    return InProcessService(tmp_path / "home", tmp_path / "data", plugin_dir=tmp_path / "plugins")


@pytest.fixture
def forked_probe(monkeypatch, zygote):
    """Forks each probe from a zygote, as a server does, which saves seconds for each submission."""
    monkeypatch.setenv(SOCKET_VARIABLE, str(zygote.socket_path))
