"""Assertions that compare a sweep's JSON result with another result, and with its MLflow mirror."""

from collections import Counter

import pytest

RELATIVE_TOLERANCE = 1e-5  # stacks of different widths round float32 products differently
MLFLOW_API = "/mlflow/api/2.0/mlflow"


def _list_runs(result):
    return [run for cell in result["cells"] for run in cell["runs"]]


def _list_winners(result):
    return [(winner["configuration"], winner["mu_max"], winner["epsilon"]) for winner in result["best"]]


def assert_same_result(result, expected):
    assert (result["state"], result["error"], _list_winners(result)) == ("succeeded", None, _list_winners(expected))
    assert result["updates_trained"] == expected["updates_trained"]  # no stored update was trained twice
    metric = result["metric"]
    for run, expected_run in zip(_list_runs(result), _list_runs(expected), strict=True):
        assert (run["state"], run["updates"]) == (expected_run["state"], expected_run["updates"])
        if run["state"] == "finished":
            assert run["metrics"][metric] == pytest.approx(expected_run["metrics"][metric], RELATIVE_TOLERANCE)


def assert_mirrored_once(http, result):
    """Assert that MLflow, queried through the server's proxy, has each run and each point exactly once."""

    def get_json(path, **params):
        return http.get(f"{MLFLOW_API}/{path}", params=params).raise_for_status().json()

    experiment_id = get_json("experiments/get-by-name", experiment_name=result["name"])["experiment"]["experiment_id"]
    run_filter = f"tags.`headway.sweep` = '{result['id']}'"
    query = {"experiment_ids": [experiment_id], "run_view_type": "ALL", "filter": run_filter}
    response = http.post(f"{MLFLOW_API}/runs/search", json=query).raise_for_status()
    statuses = {run["info"]["run_id"]: run["info"]["status"] for run in response.json()["runs"]}
    for run in _list_runs(result):
        run_id, is_finished = run["mlflow_run_id"], run["state"] == "finished"
        assert statuses.pop(run_id) == ("FINISHED" if is_finished else "FAILED")
        history = get_json("metrics/get-history", run_id=run_id, metric_key=result["metric"], max_results=1000)
        step_counts = Counter(int(point["step"]) for point in history["metrics"])
        interval = min(step_counts)
        assert step_counts == Counter(range(interval, run["updates"] + 1, interval))
        assert len(step_counts) >= 20 or not is_finished
    assert list(statuses.values()) == ["FINISHED"]  # only the parent run remains
