"""A server with a token and several users: remote commands, server-sent events, load and oversized specs."""

import json
import resource
import socket

import psutil
import pytest

from headway_spaces.results.models import Result
from support.concurrent_clients import submit_concurrently
from support.oversized import iter_oversized_specs
from support.processes import find_workers, invoke_headway, run_headway
from support.quadratic import ENDLESS_SPEC, GRID_SPEC, assert_matches_oracle


@pytest.fixture
def remote_cli(token_server, tmp_path):
    """A function that invokes a command against the server, as the user Adá."""

    def invoke_remote(*arguments, **overrides):
        variables = {"HEADWAY_URL": token_server.url, "HEADWAY_TOKEN": token_server.token, "HEADWAY_USER": "Adá"}
        return invoke_headway(tmp_path / "unused", *arguments, **variables | overrides)

    yield invoke_remote
    assert not (tmp_path / "unused").exists()


def test_sweep_lifecycle_through_remote_commands(remote_cli):
    spec = GRID_SPEC | {"name": "[red]sweep\x1b[2J"}
    sweep_id = remote_cli("submit", "-", "--key", "μ", spec=spec).stdout.strip()
    assert json.loads(remote_cli("submit", "-", "--key", "μ", "--json", spec=spec).stdout)["id"] == sweep_id
    assert_matches_oracle(Result.model_validate_json(remote_cli("watch", sweep_id, "--json").stdout))
    assert len(remote_cli("result", sweep_id, "--format", "csv").stdout.splitlines()) == 1 + 18
    for output in (remote_cli("list", "--owner", "Adá").stdout, remote_cli("status", sweep_id).stdout):
        assert all(text in output for text in (sweep_id, "[red]sweep [2J", "Adá", "succeeded"))
    assert "with 48 runs" in remote_cli("extend", sweep_id, "lr=[0.1]", "seeds: 2").stdout
    assert_matches_oracle(Result.model_validate_json(remote_cli("watch", sweep_id, "--json").stdout))
    completed = remote_cli("delete", sweep_id, HEADWAY_USER="bob")
    assert completed.returncode == 2
    assert "belongs to 'Adá'" in completed.stderr
    assert remote_cli("delete", sweep_id, "--force", HEADWAY_USER="bob").returncode == 0
    assert "There is no sweep" in remote_cli("status", sweep_id).stderr


def test_wrong_token_invalid_spec_and_unreachable_server_name_their_cause(remote_cli, token_server):
    assert "Set HEADWAY_TOKEN" in remote_cli("list", HEADWAY_TOKEN="wrong").stderr
    completed = remote_cli("submit", "-", spec="benchmark: quadratic\nmu_max: 1")
    assert completed.stderr.startswith("Error: mu_max: 1 is out of")
    assert "Is it a Headway server?" in remote_cli("list", HEADWAY_URL=f"{token_server.url}/docs").stderr
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        completed = remote_cli("list", HEADWAY_URL=f"127.0.0.1:{unused_socket.getsockname()[1]}")
    assert completed.returncode == 1
    assert "is unreachable" in completed.stderr


def test_events_stream_until_the_time_limit(remote_cli, token_server):
    sweep_id = token_server.submit(ENDLESS_SPEC | {"time_limit": "3s"})
    with token_server.http.stream("GET", f"/v1/sweeps/{sweep_id}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        events = [json.loads(line.removeprefix("data:")) for line in response.iter_lines() if line.startswith("data:")]
    seconds_trained = [event["seconds_trained"] for event in events]
    assert len(set(seconds_trained)) > 2
    assert seconds_trained == sorted(seconds_trained)
    assert seconds_trained[-1] >= 3
    assert events[-1]["state"] == "failed"
    assert "time_limit of 3 s" in events[-1]["error"]
    completed = remote_cli("watch", sweep_id)
    assert completed.returncode == 1
    assert f"headway resume {sweep_id}" in completed.stderr


def test_second_process_on_the_home_trains_nothing_twice(token_server):
    totals_before = token_server.http.get("/v1/cluster").json()["totals"]
    completed = run_headway(token_server.home, "run", "-", "--json", spec=GRID_SPEC | {"updates": 3000})
    assert_matches_oracle(result := Result.model_validate_json(completed.stdout), 3000)
    totals_after = token_server.http.get("/v1/cluster").json()["totals"]
    assert (totals_after["engines_started"], totals_after["worker_deaths"]) == (1, totals_before["worker_deaths"])
    assert result.updates_trained == 18 * 3000


def test_oversized_specs_are_rejected_under_a_memory_limit(token_server):
    process, sweep_count = psutil.Process(token_server.process.pid), token_server.http.get("/v1/sweeps").json()["total"]
    original_limits = process.rlimit(resource.RLIMIT_DATA)
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 150 * 2**20, original_limits[1]))
    try:
        for name, body, expected_message in iter_oversized_specs():
            response = token_server.http.post("/v1/sweeps", content=body)
            assert response.status_code in (413, 422), name
            assert expected_message in response.text, name
    finally:
        process.rlimit(resource.RLIMIT_DATA, original_limits)
    assert token_server.http.get("/v1/sweeps").json()["total"] == sweep_count


@pytest.mark.slow
def test_20_clients_submit_200_sweeps_on_sqlite_with_the_mlflow_ui_open(token_server):
    assert token_server.http.get("/mlflow/").status_code == 200
    token_server.wait_for_result(token_server.submit(GRID_SPEC | {"cache": False}))
    first_tuner_workers = set(find_workers(token_server.home))
    assert len(submit_concurrently(token_server.url, token_server.http.headers)) == 200
    assert first_tuner_workers
    assert not first_tuner_workers & set(find_workers(token_server.home))
    log_text = "".join(path.read_text() for path in (token_server.home / "logs").iterdir())
    assert "is locked" not in log_text
    assert token_server.token not in log_text
