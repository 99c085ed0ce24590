"""Measures how long a server takes to reject each oversized spec, and prints the seconds as JSON."""

import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.oversized import iter_oversized_specs
from support.processes import Server, wait_until

if __name__ == "__main__":
    seconds = {}
    with tempfile.TemporaryDirectory() as home, Server(Path(home)) as server:
        wait_until(lambda: server.http.get("/v1/cluster").json()["engine_running"] and server.http.get("/mlflow/"))
        for name, body, expected_message in iter_oversized_specs():
            start_time = time.perf_counter()
            response = server.http.post("/v1/sweeps", content=body)
            seconds[name] = round(time.perf_counter() - start_time, 2)
            if expected_message not in response.text:
                sys.exit(f"{name} was not rejected: {response.text[:200]}")
    print(json.dumps(seconds, indent=1))
