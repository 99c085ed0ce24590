"""By default Ray and MLflow contact remote hosts, and Ray writes to the user's home directory. Headway does neither."""

import ipaddress
import os
import re
import subprocess
import sys

import pytest

from support.processes import find_program

# Submits a sweep to a server and opens MLflow's UI, so that the trace covers every process type.
SCRIPT = """
import sys
from pathlib import Path
from support.processes import Server
with Server(Path(sys.argv[1]), HEADWAY_HOME="", HEADWAY_DATA_DIR="") as server:
    sweep_id = server.submit({"benchmark": "quadratic", "optimizer": "sgd"})
    print(server.wait_for_result(sweep_id, mirrored=True)["state"], server.http.get("/mlflow/").status_code)
"""


@pytest.mark.slow
def test_sweep_uses_only_loopback_and_headways_directories(tmp_path):
    # In a private network namespace, a regression appears in the trace but reaches no host.
    enable_loopback = f'{find_program("ip")} link set lo up && exec "$@"'
    unshare = [find_program("unshare"), "--map-root-user", "--net", "sh", "-c", enable_loopback, "sh"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this user cannot create a network namespace")
    user_home, trace_path = tmp_path / "home", tmp_path / "trace"
    user_home.mkdir()
    syscalls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    strace = [find_program("strace"), "-f", "--seccomp-bpf", "-o", trace_path, "-e", syscalls]
    # MLflow disables its telemetry under pytest and in CI, which would hide a regression.
    removed_prefixes = ("XDG_", "MLFLOW_", "PYTEST_", "CI")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(removed_prefixes)}
    environment |= {"HOME": str(user_home), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*unshare, *strace, sys.executable, "-c", SCRIPT, tmp_path]
    output = subprocess.check_output(command, env=environment, cwd=user_home, text=True, timeout=240)
    assert output == "succeeded 200\n"

    matches = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace_path.read_text())
    addresses = {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in matches}
    assert len(matches) > 20
    assert [address for address in addresses if not address.is_loopback] == []
    assert "htons(53)" not in trace_path.read_text()
    headway_home = user_home / ".local/share/headway"
    assert (headway_home / "headway.db").exists()
    outside_paths = {path for path in user_home.rglob("*") if not path.is_relative_to(headway_home)}
    assert outside_paths <= set(headway_home.parents)
