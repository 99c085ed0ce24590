import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from headway_workers.runtime.trial_slices import close_idle_servers
from support.in_process import InProcessService


@dataclass
class Project:
    """A plug-in directory, which is also the working directory, and a service that uses it."""

    directory: Path
    harness: InProcessService

    def write_file(self, name, text):
        (path := self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def read_lines(self, name):
        return (self.directory / name).read_text().splitlines()

    def list_runs(self, sweep_id):
        """Return (cell values, run, {update: values}) for each run of a sweep."""
        result = self.harness.service.get_result(sweep_id)
        return [
            (
                cell.configuration | cell.tuned_values,
                run,
                {point.update: point.values for point in self.harness.get_curve(run)},
            )
            for cell in result.cells
            for run in cell.runs
        ]

    def run_sweep(self, spec):
        sweep_id = self.harness.submit(spec)
        self.harness.train_all_slices()
        return self.list_runs(sweep_id)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("trials")
    (directory := root / "project").mkdir()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        monkeypatch.setenv("HEADWAY_TOKEN", "server-token-123")
        monkeypatch.setenv("HF_TOKEN", "user-token-456")
        monkeypatch.setattr("headway_workers.trials.probing._GRACE_PERIOD_S", 0)
        yield Project(directory, InProcessService(root / "home", root / "data", plugin_dir=directory))
    close_idle_servers()
