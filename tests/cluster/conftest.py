"""A cluster of the compose file's services, and baseline results from embedded Ray."""

import json
import secrets

import pytest

from support.compose import CONTAINER_HOME, Project
from support.processes import ApiClient, run_headway, wait_until

SECRET_NAMES = ("HEADWAY_TOKEN", "POSTGRES_PASSWORD", "RAY_AUTH_TOKEN", "STORE_SECRET")
DEFAULT_CONTAINERS = {name: name for name in ("postgres", "store", "head", "mlflow", "api")}
DEFAULT_CONTAINERS |= {"worker1": "worker", "worker2": "worker"}
OPTIONAL_CONTAINERS = {"gpu": "gpu-worker", "worker3": "worker"}
NOISY_QUADRATIC_SPEC = {
    "benchmark": {"name": "quadratic", "eigenvalues": [1e-4, 0.1, 1], "noise": 0.1},
    "optimizer": ["cm", "nag"],
    "mu_max": 0.9,
    "epsilon": [0.01, 1e200],
    "precision": "float64",
    "updates": 4000,
    "seeds": 2,
}
LOGREG_SPEC = {"benchmark": "mnist-logreg", "optimizer": "shb", "mu_max": [0.5, 0.9], "updates": 2400, "seeds": 2}


class ClusterClient(ApiClient):
    """An authenticated client of the project's API container."""

    def __init__(self, project):
        self.project, self.token = project, project.environment["HEADWAY_TOKEN"]
        super().__init__(f"http://{project['api'].address}:8000", {"Authorization": f"Bearer {self.token}"})

    def get_cluster_status(self):
        return self.http.get("/v1/cluster").raise_for_status().json()

    def list_worker_hosts(self):
        return sorted(node["host"] for node in self.get_cluster_status()["nodes"] if node["cpus"])

    def cancel_all_sweeps(self):
        for status in self.http.get("/v1/sweeps").json()["items"]:
            self.http.post(f"/v1/sweeps/{status['id']}/cancel")

    def wait_for_hosts(self, hosts=("worker1", "worker2")):
        wait_until(lambda: self.is_responding() and self.list_worker_hosts() == sorted(hosts), interval=0.5)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, real_data_directory):
    environment = {name: secrets.token_hex(16) for name in SECRET_NAMES}
    environment["POSTGRES_PASSWORD"] += "/@:%"  # characters that a URL must escape
    environment |= {"WORKER_CPUS": "1", "HEADWAY_SLICE_SECONDS": "1", "HEADWAY_HANG_SECONDS": "30"}
    project = Project(tmp_path_factory.mktemp("cluster"), environment, DEFAULT_CONTAINERS | OPTIONAL_CONTAINERS)
    for name in ("worker1", "worker2"):  # simulates a completed download
        project[name].read_only_mounts["/data/MNIST"] = real_data_directory / "MNIST"
    # worker2 has the store's credentials only in the user's home directory, which is not Ray's HOME.
    credentials_path = project.directory / "credentials"
    store_secret = environment["STORE_SECRET"]
    credentials_path.write_text(f"[default]\naws_access_key_id = headway\naws_secret_access_key = {store_secret}\n")
    project["worker2"].read_only_mounts[f"{CONTAINER_HOME}/.aws/credentials"] = credentials_path
    project["worker2"].extra_environment = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    try:
        project.start_containers(*DEFAULT_CONTAINERS)
        (cluster := ClusterClient(project)).wait_for_hosts()
        yield cluster
    finally:
        project.kill_containers()


@pytest.fixture(scope="session")
def baselines(tmp_path_factory, real_data_directory, cluster):
    """Two pairs of a spec and its result from `headway run` in an empty home."""
    spec_results = []
    for spec in (NOISY_QUADRATIC_SPEC, LOGREG_SPEC):
        home = tmp_path_factory.mktemp("home")
        process = run_headway(home, "run", "-", "--json", spec=spec, HEADWAY_DATA_DIR=str(real_data_directory))
        assert process.returncode == 0, process.stderr
        spec_results.append((spec | {"cache": False}, json.loads(process.stdout)))
    return spec_results
