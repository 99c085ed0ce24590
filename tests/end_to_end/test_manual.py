"""The commands and examples of the README and the docs.

A page's `sh` and `python` blocks run in order, in one shell, and a block whose first line names a file is saved as that
file. `bash` blocks need Docker, a cluster or hours, so their `headway` commands are only parsed.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from headway.cli import app
from support.in_process import plan_spec_dict
from support.processes import ROOT, build_environment, run_headway

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, *languages):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in blocks if language in languages]


def build_script(page):
    steps = []
    for language, code in find_code_blocks(page, "sh", "python", "yaml"):
        if file_match := re.match(r"# (\w+\.(?:py|yaml))\n", code):
            steps.append(f"cat > {file_match[1]} <<'END'\n{code}END")
        elif language != "yaml":
            steps.append(code if language == "sh" else f"python - <<'END'\n{code}END")
    return "\n".join(steps)


def run_script(script, working_directory, server):
    """Run `script` on the server's home, so that local commands use its warm engine. Return the standard output."""
    shutil.copytree(ROOT / "examples", working_directory / "examples")
    (working_directory / ".venv").symlink_to(sys.prefix)
    (working_directory / ".curlrc").write_text("fail-with-body\nnoproxy = *\n")
    search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = build_environment(server.home, PATH=search_path, CURL_HOME=str(working_directory))
    command = ["bash", "-euo", "pipefail", "-c", script.replace("localhost:8000", server.url.removeprefix("http://"))]
    completed = subprocess.run(
        command, cwd=working_directory, env=environment, capture_output=True, text=True, timeout=400
    )
    assert completed.returncode == 0, completed.stdout[-2000:] + completed.stderr[-4000:]
    return completed.stdout


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(build_script, PAGES)), ids=lambda page: page.name)
def test_page_commands_succeed(page, server, tmp_path):
    assert run_script(build_script(page), tmp_path, server)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["examples/curl.sh", "python examples/client.py"])
def test_remote_example_prints_result_tables(command, server, tmp_path):
    assert "**Winners, by loss" in run_script(f"HEADWAY_URL={server.url} {command}", tmp_path, server)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_specs_options_and_links_are_valid(page):
    for _, code in find_code_blocks(page, "yaml"):
        assert not code.startswith(("benchmark:", "name:")) or plan_spec_dict(code).cells
    commands = typer.main.get_command(app).commands
    for _, code in find_code_blocks(page, "bash"):
        for name, arguments in re.findall(r"(?:^|bin/|[ (])headway ([a-z]+)([^&#)\n]*)", code, re.MULTILINE):
            valid_options = {option for parameter in commands[name].params for option in parameter.opts}
            assert {token for token in shlex.split(arguments) if token.startswith("--")} <= valid_options
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target_path = page.parent / target if target else page
        assert target_path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_shell_completes_commands_presets_and_sweep_ids(harness):
    def get_completions(*arguments):
        variables = {"_HEADWAY_COMPLETE": "complete_bash", "COMP_WORDS": f"headway {' '.join(arguments)}"}
        return run_headway(harness.settings.home, COMP_CWORD=str(len(arguments)), **variables).stdout.split()

    sweep_id = harness.submit({"benchmark": "quadratic"})
    assert get_completions("rep") == ["report"]
    assert get_completions("run", "quick") == ["quickstart"]
    assert get_completions("export", sweep_id[0]) == [sweep_id]
