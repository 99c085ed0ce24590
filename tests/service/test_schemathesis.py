"""Fuzzes the REST API with valid and invalid requests that are generated from its OpenAPI document."""

import os

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings, strategies
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from headway.api.app import create_app
from support.quadratic import QUADRATIC_SPEC

MAX_EXAMPLES = int(os.environ.get("HEADWAY_TEST_EXAMPLES") or 12)
SPEC = QUADRATIC_SPEC | {"optimizer": "nag", "mu_max": 0.9, "epsilon": [0.05, 0.2], "updates": 4}
SLOW_PATH_SUFFIXES = ("report", "files")
HEADERS = {"Host": "localhost"}
CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]


def fuzz_operation(operation, result):
    """Send generated requests, some with the IDs in `result`, and return the status codes of the responses."""
    status_codes = set()

    @settings(max_examples=MAX_EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(strategies.one_of(map(operation.as_strategy, GenerationMode)), strategies.booleans())
    def send_request(test_case, should_use_stored_ids):
        is_slow_repeat = operation.path.endswith(SLOW_PATH_SUFFIXES) and 200 in status_codes
        if should_use_stored_ids and "{id}" in operation.path and not is_slow_repeat:
            test_case.path_parameters = {"id": result.id, "run": result.cells[0].runs[0].id}
        status_codes.add(test_case.call_and_validate(headers=HEADERS, checks=CHECKS).status_code)

    send_request()
    return status_codes


def test_generated_requests_get_documented_responses_and_no_5xx(harness):
    schema = schemathesis.openapi.from_asgi("/openapi.json", create_app(harness.service), headers=HEADERS)
    operations = [parse_result.ok() for parse_result in schema.get_all_operations()]
    # Fuzz submissions last, because the next `harness.run_sweep` would train the generated sweeps.
    operations.sort(key=lambda operation: operation.label == "POST /v1/sweeps")
    status_codes = set().union(*(fuzz_operation(operation, harness.run_sweep(SPEC)) for operation in operations))
    assert status_codes >= {200, 204, 404, 409, 422}
