import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings as hypothesis_settings

from headway.mirror.client import OFFLINE_ENVIRONMENT
from headway.processes.zygote import OPTIMIZER_IMPORT, open_zygote
from headway_workers.benchmarks import BENCHMARKS
from headway_workers.core.process_setup import prepare_process
from headway_workers.zygote.client import SOCKET_VARIABLE
from support.in_process import InProcessService, unload_plugin_modules
from support.postgres import Postgres
from support.toy_benchmarks import TOY_BENCHMARKS

os.environ.update(OFFLINE_ENVIRONMENT)
for name in list(os.environ):  # so that no test connects to the developer's own services
    if name.startswith(("MLFLOW_TRACKING_", "RAY_A", "PG")) or (name.startswith("HEADWAY_") and "_TEST_" not in name):
        del os.environ[name]
prepare_process(threads=1)
torch.set_flush_denormal(False)  # Hypothesis cannot generate floats while denormals are flushed
hypothesis_settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data_directory():
    directory = os.environ.get("HEADWAY_TEST_DATA")
    if not directory:
        pytest.skip("HEADWAY_TEST_DATA does not name a directory with MNIST, a CIFAR-10 sample and the Olivetti faces")
    return Path(directory).resolve()


@pytest.fixture
def harness(tmp_path):
    return InProcessService(tmp_path / "home", tmp_path / "data")


@pytest.fixture(scope="session")
def zygote():
    with open_zygote() as zygote:
        del os.environ[SOCKET_VARIABLE]
        zygote.preload([OPTIMIZER_IMPORT])
        yield zygote


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """The URL of an empty SQLite or PostgreSQL database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'headway.db'}"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def real_data_harness(tmp_path, real_data_directory):
    return InProcessService(tmp_path / "home", real_data_directory)


@pytest.fixture
def toy_benchmarks(monkeypatch):
    """Registers the toy benchmarks."""
    for benchmark in TOY_BENCHMARKS:
        monkeypatch.setitem(BENCHMARKS, benchmark.name, benchmark)


@pytest.fixture
def unload_plugins(monkeypatch):
    """Yields a function that unloads plug-ins. Tests load them in one process, whereas the engine uses one each."""
    monkeypatch.chdir(os.getcwd())
    for name in ("path", "argv", "meta_path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)

    yield unload_plugin_modules
    unload_plugin_modules()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group tests for xdist by the server that they share, or else by module, and schedule the longest groups first."""

    def get_group_name(item):
        if "token_server" in item.fixturenames:
            return "token_server"
        return "server" if "server" in item.fixturenames else item.path.stem

    items.sort(key=lambda item: "end_to_end" not in item.path.parts and item.path.stem != "test_idioms")
    for item in items:
        item.add_marker(pytest.mark.xdist_group(get_group_name(item)))
        # Without SLOW=1, only the storage and format tests repeat on PostgreSQL.
        is_on_postgresql = hasattr(item, "callspec") and item.callspec.params.get("database_url") == "postgresql"
        if is_on_postgresql and item.path.stem not in ("test_storage", "test_formats"):
            item.add_marker(pytest.mark.slow)
