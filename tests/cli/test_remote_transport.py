"""`RemoteTransport` against an in-process uvicorn server."""

import json
import socket
import threading
from contextlib import closing

import httpx2
import pytest
import uvicorn
from sqlalchemy import update

from headway.api.app import create_app
from headway.db.tables import Sweep
from headway.transports.remote import RemoteTransport
from support.in_process import InProcessService
from support.quadratic import QUADRATIC_SPEC

SPEC = json.dumps(QUADRATIC_SPEC | {"owner": "ada", "optimizer": "sgd", "epsilon": 0.1}).encode()


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    return InProcessService(tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def server_url(harness):
    server = uvicorn.Server(uvicorn.Config(create_app(harness.service), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def transport(server_url):
    with closing(RemoteTransport(server_url, None)) as transport:
        yield transport


@pytest.mark.parametrize("key", ["nightly sweep", "100%25", "μ=0.9", "é" * 100])
def test_idempotency_key_is_equal_for_client_raw_http_and_local_home(harness, transport, server_url, key):
    response = httpx2.post(f"{server_url}/v1/sweeps", content=SPEC, headers={b"Idempotency-Key": key.encode()})
    assert transport.submit_sweep(SPEC, None, key).id == response.json()["id"] == harness.submit(SPEC, key=key)


def test_idempotency_keys_that_http_cannot_transmit_stay_distinct(transport):
    keys = ["padded", " padded", "padded ", "pad\nded"]
    sweep_ids = [transport.submit_sweep(SPEC, None, key).id for key in keys]
    assert len(set(sweep_ids)) == len(keys)
    assert [transport.submit_sweep(SPEC, None, key).id for key in keys] == sweep_ids


@pytest.mark.parametrize(("stored_key", "key"), [("job%3A7", "job:7"), ("Î¼", "μ")])
def test_idempotency_key_stored_by_version_0_1_still_matches(harness, transport, stored_key, key):
    sweep_id = harness.submit(SPEC, key=stored_key)
    assert transport.submit_sweep(SPEC, None, key).id == sweep_id


def test_list_and_status_return_same_absolute_mlflow_url(harness, transport, server_url):
    sweep_id = harness.submit(SPEC)
    with harness.service.database.write() as session:
        session.execute(update(Sweep).where(Sweep.id == sweep_id).values(mlflow_experiment_id="1", mlflow_run_id="r"))
    listed_status = next(status for status in transport.list_sweeps().items if status.id == sweep_id)
    assert listed_status.mlflow_url == transport.get_status(sweep_id).mlflow_url
    assert listed_status.mlflow_url.startswith(f"{server_url}/mlflow/#/experiments/1/runs/r")
