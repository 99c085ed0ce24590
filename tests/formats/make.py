"""Writes a small home in the current format, once for each database, as a fixture for later migrations.

    PYTHONPATH=tests .venv/bin/python tests/formats/make.py NUMBER

Run it once, with the migration that defines the format. The files of a released format never change.
"""

import json
import subprocess
import sys
from pathlib import Path

from support.in_process import InProcessService
from support.postgres import Postgres
from support.processes import find_program
from support.quadratic import GRID_SPEC


def write_homes(output_directory, fill_home):
    """Call `fill_home(home, **settings)` for SQLite and for PostgreSQL, and dump the PostgreSQL database."""
    fill_home(output_directory / "sqlite")
    (output_directory / "sqlite/headway.db.lock").unlink(missing_ok=True)
    with Postgres() as postgres:
        url = postgres.create_database()
        fill_home(output_directory / "postgresql", database_url=url)
        dump = subprocess.check_output([find_program("pg_dump"), "--no-owner", url], text=True)
    lines = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\restrict", "\\unrestrict"))]
    (output_directory / "postgresql/dump.sql").write_text("\n".join(lines) + "\n")


def fill_minimal_home(home, **settings):
    """Store one succeeded and one canceled sweep, and write their results to `results.json`."""
    harness = InProcessService(home, Path("/data"), **settings)
    fields = {"name": "μ", "seeds": [1, 2], "mu_max": 0.9, "epsilon": [0.1, 1e30], "tags": {"a": "b"}}
    succeeded_id = harness.run_sweep(GRID_SPEC | fields).id
    canceled_id = harness.submit(GRID_SPEC | {"time_limit": "1h"}, "ada", "a key")
    harness.train(harness.take_assignment(), max_chunks=3)
    harness.service.cancel_sweep(canceled_id, "ada")
    results = [harness.service.get_result(sweep_id).model_dump(mode="json") for sweep_id in (succeeded_id, canceled_id)]
    (home / "results.json").write_text(json.dumps(results))
    harness.service.database.engine.dispose()


if __name__ == "__main__":
    format_directory = Path(__file__).parent.absolute() / sys.argv[1]
    format_directory.mkdir()
    write_homes(format_directory, fill_minimal_home)
