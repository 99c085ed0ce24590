"""A module that a zygote forks behaves like `python -m`, and no process outlives its client."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from headway.plugins.discovery import discover_plugins
from headway.plugins.library_imports import list_library_imports
from headway.processes.zygote import PRELOADED_FILE_VARIABLE, Zygote, disable_incompatible_zygotes
from headway_workers.zygote.client import SOCKET_VARIABLE, build_command
from support.processes import ROOT, filter_running_processes, wait_until

PROGRAM = """
import json, os, signal, subprocess, sys
child = subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL, process_group=0)
state = {"is_forked": "colorsys" in sys.modules, "pids": [os.getpid(), child.pid], "directory": os.getcwd()}
print(json.dumps(state | {"arguments": sys.argv[1:], "value": os.getenv("VALUE"), "old": os.getenv("OLD")}))
sys.stdout.flush()
command = sys.stdin.readline()
if not state["is_forked"]:
    child.kill()
exec(command)
"""


@pytest.fixture
def empty_zygote(tmp_path, tmp_path_factory, monkeypatch):
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    monkeypatch.setenv("OLD", "set when the zygote started")
    zygote = Zygote(tmp_path_factory.mktemp("z"), ["colorsys"])
    monkeypatch.delenv("OLD")
    monkeypatch.setenv(SOCKET_VARIABLE, str(zygote.socket_path))
    yield zygote
    zygote.close()


def start_program(*arguments, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([*build_command("program"), *arguments], **pipes, **options)
    return process, json.loads(process.stdout.readline())


def test_forked_module_gets_the_clients_arguments_environment_and_descriptors(empty_zygote, tmp_path):
    reader, writer = os.pipe()
    environment = os.environ | {"VALUE": "a b\n$c"}
    process, state = start_program("x y", "--z", env=environment, cwd=tmp_path, pass_fds=[writer])
    os.close(writer)
    process.communicate(f"os.write({writer}, b'reply')\n")
    expected = {"is_forked": True, "directory": str(tmp_path), "arguments": ["x y", "--z"], "value": "a b\n$c"}
    assert state == expected | {"old": None, "pids": state["pids"]}
    with open(reader, "rb") as file:
        assert file.read() == b"reply"


def test_forked_module_gets_the_clients_niceness_and_file_limit(empty_zygote):
    command = ["nice", "-n", "3", "prlimit", "--nofile=500:", *build_command("program")]
    code = "import resource; print(os.nice(0), resource.getrlimit(resource.RLIMIT_NOFILE)[0])\n"
    state_line, reply = subprocess.check_output(command, input=code, text=True).splitlines()
    assert (json.loads(state_line)["is_forked"], reply) == (True, f"{min(os.nice(0) + 3, 19)} 500")


@pytest.mark.parametrize(
    ("command", "expected_code"),
    [("pass", 0), ("sys.exit(7)", 7), ("1 / 0", 1), ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM)],
)
def test_client_exits_like_the_forked_module(empty_zygote, command, expected_code):
    process, state = start_program()
    processes = list(map(psutil.Process, state["pids"]))
    process.communicate(command + "\n")
    assert process.returncode == expected_code
    assert filter_running_processes(processes) == []


def test_killing_the_client_kills_the_module_and_its_subprocess(empty_zygote):
    process, state = start_program()
    processes = list(map(psutil.Process, state["pids"]))
    process.kill()
    wait_until(lambda: not filter_running_processes(processes), timeout=20, interval=0.01)
    process.communicate()


@pytest.mark.parametrize("cause", ["closed", "thread", "open_file", "import_path", "other_plugin"])
def test_client_starts_an_interpreter_if_a_fork_is_impossible_or_unsafe(empty_zygote, monkeypatch, cause):
    match cause:
        case "closed":
            empty_zygote.close()
        case "thread":
            empty_zygote.preload(["import threading, time; threading.Thread(target=time.sleep, args=[60]).start()"])
        case "open_file":
            empty_zygote.preload(["import sys; sys.shared_file = open(sys.executable)"])
        case "other_plugin":
            monkeypatch.setenv(PRELOADED_FILE_VARIABLE, "first.py")
            disable_incompatible_zygotes(["first.py"])
            assert empty_zygote.socket_path.exists()
            disable_incompatible_zygotes(["second.py"])
        case "import_path":
            monkeypatch.setenv("PYTHONPATH", os.environ["PYTHONPATH"] + os.pathsep + "other")
    process, state = start_program()
    process.communicate("sys.exit(7)\n")
    assert (state["is_forked"], process.returncode) == (False, 7)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (
            '"""A."""\nimport os\nimport timm\nfrom peft import LoraConfig',
            ["import timm", "from peft import LoraConfig"],
        ),
        ("import timm\nimport os\nos.environ['HF_HOME'] = 'x'\nimport transformers", ["import timm"]),
        ("from src.config import ROOT\nimport timm", []),
    ],
)
def test_only_known_libraries_that_precede_all_user_code_are_preloaded(tmp_path, header, expected):
    (path := tmp_path / "model.py").write_text(f"{header}\nfrom headway import benchmark\n@benchmark\ndef net(): ...\n")
    plugins = discover_plugins(None, [path]).plugins["net"]
    assert list_library_imports(plugins) == expected
    (tmp_path / "pandas.py").touch()  # a library's own `import pandas` must find this module
    assert list_library_imports(plugins) == []


def test_libraries_of_a_sweep_files_program_are_preloaded():
    (plugins,) = discover_plugins(None, [ROOT / "examples/script/sweep.yaml"]).plugins.values()
    assert list_library_imports(plugins) == ["from sklearn.datasets import load_digits"]
