"""The wheel contains every runtime file, and works outside the repository."""

import json
import subprocess
import sys
import sysconfig
import venv

import pytest

from support.processes import ROOT, build_environment


@pytest.mark.slow
def test_wheel_runs_the_quickstart_and_writes_its_report(tmp_path):
    build_command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build_command, cwd=ROOT, check=True, capture_output=True)
    venv.create(tmp_path / "env", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl")], check=True)
    # The dependencies take gigabytes, so reuse this environment's. Its editable install is not picked up, because
    # Python does not process the .pth files of a directory that a .pth file adds.
    (site_packages,) = tmp_path.glob("env/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def run_installed(program, *arguments):
        command = [tmp_path / "env/bin" / program, *arguments]
        environment = build_environment(tmp_path / "home", PYTHONPATH="")
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    package_path = run_installed("python", "-c", "import headway_workers; print(headway_workers.__file__)")
    assert package_path.startswith(str(site_packages))
    quickstart = run_installed("headway", "presets", "quickstart")
    reductions = {"seeds: 3": "seeds: 1", "cm, ": "", "[0.9, 0.99]": "0.99"}
    for old_text, new_text in reductions.items():
        quickstart = quickstart.replace(old_text, new_text)
    (tmp_path / "one-seed.yaml").write_text(quickstart)
    result = json.loads(run_installed("headway", "run", "one-seed.yaml", "--json"))
    errors = {entry["configuration"]["optimizer"]: entry["mean"] for entry in result["best"]}
    assert errors["nag"] < 0.8 * errors["sgd"]
    assert "data:image/svg+xml" in (tmp_path / run_installed("headway", "report", result["id"]).strip()).read_text()
