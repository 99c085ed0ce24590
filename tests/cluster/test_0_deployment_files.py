"""Static checks of the deployment files, which need neither Docker nor Kubernetes."""

import json
import re
import shutil
import subprocess
from importlib.metadata import version

import kubernetes_validate
import pytest
import yaml

from headway.settings import Settings, get_variable_name
from support.compose import run_compose_config
from support.processes import ROOT

SETTING_VARIABLES = set(map(get_variable_name, Settings.model_fields))


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    """The variables that docker/make-env generates. The file must be private, and a second call must not change it."""
    directory = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "docker", directory / "docker")
    subprocess.run([directory / "docker/make-env"], check=True)
    env_text = (directory / ".env").read_text()
    assert subprocess.run([directory / "docker/make-env"], capture_output=True).returncode != 0
    assert ((directory / ".env").read_text(), (directory / ".env").stat().st_mode & 0o777) == (env_text, 0o600)
    return dict(line.split("=") for line in env_text.splitlines())


def test_compose_has_no_default_secret(secrets):
    assert len(set(secrets.values())) == 4
    for name in secrets:
        process = run_compose_config(secrets | {name: ""})
        assert (process.returncode != 0, name in process.stderr) == (True, True)


def test_compose_publishes_only_the_api_on_loopback_and_runs_services_as_non_root(secrets):
    services = json.loads(run_compose_config(secrets).stdout)["services"]
    ports = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", [])]
    assert ports == [("api", "127.0.0.1")]
    assert services["gpu-worker"]["profiles"] == ["gpu"]
    for service in services.values():
        assert (service["user"] in ("1000", "postgres"), service["restart"]) == (True, "unless-stopped")
        assert service["healthcheck"]["test"][0] == "CMD"
        assert "container_name" not in service  # incompatible with --scale
        assert {name for name in service["environment"] if name.startswith("HEADWAY_")} <= SETTING_VARIABLES
        if build := service.get("build"):
            dockerfile = (ROOT / build["context"] / build["dockerfile"]).read_text()
            assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["1000"]


def test_kuberay_manifest_matches_kubernetes_schemas_and_installed_versions():
    ray_cluster, api, service = yaml.safe_load_all((ROOT / "docker/kuberay.yaml").read_text())
    groups = [ray_cluster["spec"]["headGroupSpec"], *ray_cluster["spec"]["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **group["template"]} for group in groups]
    for document in (api, service, *pods):
        kubernetes_validate.validate(document, "1.33", strict=True)
    assert ray_cluster["spec"]["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    (server,) = api["spec"]["template"]["spec"]["containers"]
    assert {variable["name"] for variable in server["env"]} - {"RAY_AUTH_TOKEN"} <= SETTING_VARIABLES
    pod_images = {pod["spec"]["containers"][0]["image"] for pod in pods}
    assert pod_images == {server["image"]} == {f"headway:{version('headway')}"}
