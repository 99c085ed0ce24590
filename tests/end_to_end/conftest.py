"""The servers that the end-to-end tests share. A test that kills or reconfigures a server starts its own."""

import os
import shutil

import pytest

from support.processes import ROOT, Server, filter_running_processes, find_processes


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """A server without a token, with the examples as its plug-ins."""
    data_directory = os.path.abspath(os.environ.get("HEADWAY_TEST_DATA") or tmp_path_factory.mktemp("data"))
    home = tmp_path_factory.mktemp("home")
    plugin_directory = str(shutil.copytree(ROOT / "examples", home / "plugins"))
    with Server(home, HEADWAY_CPUS="2", HEADWAY_DATA_DIR=data_directory, HEADWAY_PLUGIN_DIR=plugin_directory) as server:
        yield server
        processes = find_processes(server.home)
    assert filter_running_processes(processes) == []


@pytest.fixture(scope="package")
def token_server(tmp_path_factory):
    """A server with a token. Its TMPDIR is too long for Ray's sockets, and the load test exceeds its slice limit."""
    token = "open sesame"
    variables = {"TMPDIR": str(tmp_path_factory.mktemp("long" * 20)), "HEADWAY_SLICES_PER_TUNER": "120"}
    with Server(tmp_path_factory.mktemp("home"), HEADWAY_CPUS="2", HEADWAY_TOKEN=token, **variables) as server:
        server.token, server.http.headers["Authorization"] = token, f"Bearer {token}"
        yield server
