"""CLI output on streams whose encoding is not UTF-8."""

import json

import pytest
from typer.testing import CliRunner

from headway.cli import app
from support.quadratic import QUADRATIC_SPEC

SPEC = QUADRATIC_SPEC | {"name": "café 日本", "optimizer": "nag", "mu_max": 0.9, "epsilon": [0.1, 0.5], "seeds": 2}


def run_command(harness, encoding, *arguments):
    environment = {"HEADWAY_HOME": str(harness.settings.home)}
    result = CliRunner(charset=encoding).invoke(app, arguments, json.dumps(SPEC), environment)
    assert result.exit_code == 0, result.stderr_bytes
    return result.stdout_bytes


@pytest.mark.parametrize(("encoding", "expected_name"), [("ascii", r"caf\xe9 \u65e5"), ("latin-1", r"café \u65e5")])
def test_tables_are_transliterated_and_stay_aligned(harness, encoding, expected_name):
    sweep_id = harness.run_sweep(SPEC).id
    output = run_command(harness, encoding, "watch", sweep_id).decode(encoding)
    assert "mu 0.9, epsilon 0.5" in output
    winners_table = next(paragraph for paragraph in output.split("\n\n") if "mu 0.9, epsilon 0.5" in paragraph)
    assert len({len(line) for line in winners_table.splitlines() if line.startswith(("|", "+"))}) == 1
    for arguments in (["list"], ["status", sweep_id], ["plan", "-"]):
        assert expected_name in run_command(harness, encoding, *arguments).decode(encoding)


@pytest.mark.parametrize("arguments", [["result", "--json"], ["status", "--json"], ["result", "--format=markdown"]])
def test_documents_are_utf8_regardless_of_stream_encoding(harness, arguments):
    assert "café 日本" in run_command(harness, "latin-1", *arguments, harness.run_sweep(SPEC).id).decode()
