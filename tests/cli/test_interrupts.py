"""SIGINT handling while the CLI imports its dependencies."""

import os
import signal

import pytest

from support.processes import run_headway

# Source of a module that shadows a dependency, so that SIGINT arrives at an exact point of an import.
MODULE_SOURCES_BY_SCENARIO = {
    "direct": "signal.raise_signal(signal.SIGINT)",
    "converted_to_import_error": """
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    raise ImportError("initialization failed") from None
""",
    "inside_finalizer": """
class InterruptingFinalizer:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
InterruptingFinalizer()
for _ in range(1000):
    time.sleep(0.01)
""",
}


@pytest.fixture(autouse=True)
def sigint_handler():
    """Child processes inherit a background job's SIG_IGN for SIGINT, whereas exec resets a handler to the default."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize(
    ("module_name", "scenario"),
    [("typer", "direct"), ("pydantic_settings", "converted_to_import_error"), ("typer", "inside_finalizer")],
)
def test_sigint_during_import_exits_with_130_and_no_traceback(tmp_path, module_name, scenario):
    (tmp_path / f"{module_name}.py").write_text(f"import signal, time\n{MODULE_SOURCES_BY_SCENARIO[scenario]}")
    python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    process = run_headway(tmp_path / "home", "list", PYTHONPATH=python_path)
    assert (process.returncode, process.stderr) == (130, "")
