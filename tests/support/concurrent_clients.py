"""Load on the REST API from concurrent clients."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx2

from headway_spaces.results.models import Result
from support.processes import wait_until
from support.quadratic import GRID_SPEC, assert_matches_oracle


def submit_concurrently(url, headers, client_count=20, sweeps_per_client=10):
    """Submit sweeps from concurrent clients, check each result against the oracle, and return the sweeps' paths."""

    def run_client(client_index):
        with httpx2.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http:

            def send_request(method, path, **options):
                return http.request(method, path, **options).raise_for_status()

            def has_ended(path):
                return send_request("GET", path).json()["ended_at"]

            owner, first_length = f"user {client_index}", 20 + client_index * sweeps_per_client
            spec = GRID_SPEC | {"optimizer": "nag", "mu_max": 0.6, "epsilon": [0.05, 0.2], "owner": owner}
            lengths = range(first_length, first_length + sweeps_per_client)
            specs = [spec | {"updates": updates, "eval_at": updates, "name": str(updates)} for updates in lengths]
            paths = [send_request("POST", "/v1/sweeps", json=spec).headers["Location"] for spec in specs]
            for updates, path in zip(lengths, paths, strict=True):
                wait_until(partial(has_ended, path), timeout=300, interval=1)
                result = Result.model_validate_json(send_request("GET", f"{path}/result").content)
                assert (result.name, result.updates_trained) == (str(updates), 2 * updates)
                assert_matches_oracle(result, updates)
            assert send_request("GET", "/v1/sweeps", params={"owner": owner}).json()["total"] == sweeps_per_client
            return paths

    with ThreadPoolExecutor(client_count) as pool:
        return {path for paths in pool.map(run_client, range(client_count)) for path in paths}
