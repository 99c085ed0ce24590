"""Load and log tests, ordered last because the load leaves a mirror backlog and the log checks need full logs."""

import json

from support.concurrent_clients import submit_concurrently


def test_200_sweeps_from_20_concurrent_clients_return_correct_results(cluster):
    cluster.wait_for_hosts()
    assert len(submit_concurrently(cluster.url, cluster.http.headers)) == 200


def test_server_log_is_json_with_sweep_ids(cluster):
    cluster.wait_for_result(sweep_id := cluster.submit({"benchmark": "quadratic", "priority": 1}))
    lines = cluster.project["api"].log_path.read_text().splitlines()
    records = [json.loads(line) for line in lines if not line.startswith(("Headway is at", "  "))]
    assert all(record.keys() >= {"time", "level", "process", "message"} for record in records)
    sweep_messages = [(record["process"], record["message"]) for record in records if record.get("sweep") == sweep_id]
    assert sweep_messages[:2] == [("api", "Sweep submitted."), ("engine", "Sweep state changed to running.")]


def test_logs_databases_and_artifacts_contain_no_secret(cluster):
    project = cluster.project
    files = [container.log_path for container in project.containers.values() if container.log_path.exists()]
    scratch_paths = project.directory.glob("*/tmp/hw-*/**/*")
    files += [path for path in scratch_paths if path.is_file() and path.stat().st_size < 2**24]
    files += [path for path in (project["mlflow"].directory / "var/lib/mlflow").rglob("*") if path.is_file()]
    token_files = set(project.directory.glob("*/tmp/hw-*/auth_token"))  # Ray's credential, which no other user may read
    modes = {(path.parent.stat().st_mode & 0o777, path.stat().st_mode & 0o777) for path in token_files}
    assert modes == {(0o700, 0o600)}
    contents = {path: path.read_bytes() for path in files if path not in token_files}
    for name in ("headway", "mlflow"):
        contents[name] = project["postgres"].run_command("pg_dump", "-U", "headway", name).stdout.encode()
        assert b"COPY public.runs" in contents[name]
    assert {"raylet.out", "result.json"} <= {path.name for path in files}
    secrets = {name: value[:32].encode() for name, value in project.environment.items() if len(value) >= 32}
    assert len(secrets) == 4
    leaks = [(name, source) for name, secret in secrets.items() for source in contents if secret in contents[source]]
    assert leaks == []
