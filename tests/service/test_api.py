"""The REST API, called in process."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from headway.api.app import create_app
from support.in_process import InProcessService

SPEC = {"benchmark": "quadratic", "optimizer": ["sgd", "nag"], "mu_max": 0.9, "epsilon": [0.1, 1e9], "updates": 30}


def create_test_client(harness):
    return TestClient(create_app(harness.service), base_url="http://127.0.0.1:8000")


@pytest.fixture
def client(harness):
    return create_test_client(harness)


def test_submitted_sweep_has_strict_json_result(client, harness):
    response = client.post("/v1/sweeps", content=b"benchmark: quadratic\noptimizer: nag\nmu_max: 0.9\nlr: [0.1, 1e9]")
    assert (response.status_code, response.json()["state"], response.json()["progress"]) == (201, "queued", 0)
    sweep_path = response.headers["Location"]
    assert client.get(f"{sweep_path}/result").json()["best"][0]["state"] == "pending"
    harness.train_all_slices()
    assert client.get(sweep_path).json()["progress"] == 1
    result = json.loads(client.get(f"{sweep_path}/result").text, parse_constant=pytest.fail)
    cell_states = [(cell["state"], cell["mean"] is None) for cell in result["cells"]]
    assert cell_states == [("finished", False), ("diverged", True)]
    assert result["best"][0]["epsilon"] == 0.1


def test_result_is_available_as_csv_and_escaped_markdown(client, harness):
    result = harness.run_sweep(SPEC | {"name": "<b>x</b> | [y](z)"})
    rows = list(csv.DictReader(io.StringIO(client.get(f"/v1/sweeps/{result.id}/result?format=csv").text)))
    expected_rows = [("sgd", "True"), ("sgd", "False"), ("nag", "True"), ("nag", "False")]
    assert [(row["optimizer"], row["best"]) for row in rows] == expected_rows
    assert float(rows[2]["mean"]) == result.cells[2].mean
    markdown = client.get(f"/v1/sweeps/{result.id}/result?format=markdown").text
    assert markdown.startswith(r"## \<b\>x\</b\> \| \[y\](z)")
    assert "1 seed" in markdown


def test_plan_returns_counts_and_invalid_spec_is_not_stored(client):
    plan = client.post("/v1/plans", json=SPEC | {"seeds": 3}).json()
    assert (plan["cells"], plan["runs"], plan["updates"], plan["warnings"]) == (4, 12, 360, [])
    response = client.post("/v1/sweeps", json=SPEC | {"mu_max": 1})
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, "mu_max")
    assert client.post("/v1/sweeps", content=b" " * (2**20 + 1)).status_code == 413
    assert client.get("/v1/sweeps").json()["total"] == 0


def test_sweep_list_is_paginated_newest_first(client):
    sweep_ids = [client.post("/v1/sweeps", json=SPEC).json()["id"] for _ in range(5)]
    assert client.post(f"/v1/sweeps/{sweep_ids[0]}/cancel").json()["state"] == "cancelled"
    page = client.get("/v1/sweeps?limit=2&offset=1").json()
    assert ([item["id"] for item in page["items"]], page["total"]) == ([sweep_ids[3], sweep_ids[2]], 5)
    assert [item["id"] for item in client.get("/v1/sweeps?state=cancelled").json()["items"]] == sweep_ids[:1]
    assert client.get("/v1/sweeps?limit=0").json()["errors"][0]["field"] == "limit"
    assert client.get("/v1/sweeps/missing/result").status_code == 404


def test_concurrent_submissions_with_same_key_create_one_sweep(client):
    def submit_sweep(key):
        client.get("/v1/sweeps").raise_for_status()
        return client.post("/v1/sweeps", json=SPEC, headers={"Idempotency-Key": key}).raise_for_status().json()["id"]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(submit_sweep, "abcdefgh"))) == 8
        assert len(set(pool.map(submit_sweep, "zzzzzzzz"))) == 1
    assert client.post("/v1/sweeps", json=SPEC | {"seeds": 2}, headers={"Idempotency-Key": "z"}).status_code == 409


def test_openapi_responses_are_typed_and_example_spec_is_valid(client):
    document = client.get("/openapi.json").json()
    for path, path_item in document["paths"].items():
        for operation in path_item.values():
            response = next(response for code, response in operation["responses"].items() if code.startswith("2"))
            if path != "/v1/schema" and (json_content := response.get("content", {}).get("application/json")):
                assert "#/components/schemas/" in json.dumps(json_content)
    assert client.post("/v1/plans", json=document["components"]["schemas"]["Spec"]["examples"][0]).status_code == 200
    assert "curves" in [benchmark["name"] for benchmark in client.get("/v1/benchmarks").json()]


@pytest.mark.parametrize(
    "headers", [{"Origin": "https://other.example"}, {"Origin": "null"}, {"Host": "other.example"}]
)
def test_server_without_token_rejects_foreign_origin_and_host(client, headers):
    assert client.post("/v1/sweeps", json=SPEC, headers=headers).status_code == 403
    assert client.post("/v1/sweeps", json=SPEC, headers={"Origin": "http://127.0.0.1:8000"}).status_code == 201


def test_blank_token_is_treated_as_unset(tmp_path):
    client = create_test_client(InProcessService(tmp_path, tmp_path, token=" "))
    assert client.get("/v1/sweeps", headers={"Host": "other.example"}).status_code == 403


def test_token_is_required_except_for_health_check(tmp_path):
    client = create_test_client(InProcessService(tmp_path, tmp_path, token="sesame"))
    assert client.get("/healthz").status_code == 200
    assert {client.get(path).status_code for path in ("/metrics", "/docs", "/mlflow/")} == {401}
    assert client.get("/v1/sweeps", headers={"Authorization": "Bearer sesam"}).status_code == 401
    assert client.get("/v1/sweeps", headers={"Authorization": "Bearer sesame"}).status_code == 200
    assert client.get("/v1/sweeps", auth=("anyone", "sesame")).status_code == 200


def test_cancel_and_delete_check_owner_header_and_state(client, harness):
    owner_headers, other_user_headers = {"Headway-User": "Ad%C3%A1"}, {"Headway-User": "bob"}
    sweep_path = client.post("/v1/sweeps", json=SPEC, headers=owner_headers).headers["Location"]
    assert client.get("/v1/sweeps", params={"owner": "Adá"}).json()["total"] == 1
    assert client.post(f"{sweep_path}/cancel", headers=other_user_headers).status_code == 403
    assert client.delete(sweep_path, headers=owner_headers).status_code == 409
    assert client.post(f"{sweep_path}/cancel?force=true", headers=other_user_headers).json()["state"] == "cancelled"
    assert [client.delete(sweep_path, headers=owner_headers).status_code for _ in range(2)] == [204, 404]
    assert client.get(f"{sweep_path}/events").status_code == 404


def test_metrics_report_queue_training_and_request_counts(client, harness):
    result = harness.run_sweep(SPEC)
    harness.submit(SPEC | {"seeds": [1]})
    client.get(f"/v1/sweeps/{result.id}")
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    actual = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    expected = {
        ("headway_sweeps", "succeeded"): 1,
        ("headway_sweeps", "queued"): 1,
        ("headway_runs_waiting",): 4,
        ("headway_cpus",): 2,
        ("headway_engine_up",): 1,
        ("headway_updates_trained_total",): result.updates_trained,
        ("headway_http_request_seconds_count", "/v1/sweeps/{id}", "200"): 1,
    }
    assert {key: actual[key] for key in expected} == expected


def test_secrets_are_redacted_from_result(harness, monkeypatch):
    def raise_error_with_secrets(stack, update_count):
        raise RuntimeError("sesame-1 was rejected by s3://key:sesame/2@host and db?password=sesame3&x")

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "sesame-1")
    monkeypatch.setattr("headway_workers.core.backends.stacked.StackedBackend.run_updates", raise_error_with_secrets)
    result = harness.run_sweep(SPEC)
    assert result.error.endswith("*** was rejected by s3://***@host and db?password=***&x")
    assert "sesame" not in result.model_dump_json()
