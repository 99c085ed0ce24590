"""Client for the subprocess in `headway_workers.plugins.probe`."""

import json
import os
import signal
import subprocess
import tempfile
import textwrap
from contextlib import suppress
from dataclasses import asdict, dataclass
from multiprocessing import Pipe
from typing import Any

from pydantic import Base64Bytes, TypeAdapter

from headway.plugins.definitions import FIELDS_BY_KIND, complete_optimizer_defaults
from headway.plugins.discovery import DiscoveredPlugin
from headway.settings import Settings
from headway_spaces.errors import SpecError
from headway_spaces.spec.plugin_defaults import complete_plugin_defaults
from headway_workers.benchmarks.base import Options
from headway_workers.environment import build_plugin_environment
from headway_workers.plugins.manifest import PluginManifest, TaskProfile, get_options_key
from headway_workers.plugins.snapshot import PluginAddress
from headway_workers.redaction import redact_secrets
from headway_workers.zygote.client import build_command

_OUTPUT_TAIL_LENGTH = 2000  # characters of a crashed probe's output that the error shows
_REDACTED_TAIL_BYTES = 2**16  # redacted before truncation, which could split a secret

_MANIFEST_ADAPTER = TypeAdapter(PluginManifest)
_NONE_ADAPTER: TypeAdapter[None] = TypeAdapter(None)
_PROFILE_ADAPTER = TypeAdapter(TaskProfile)
_SNAPSHOT_ADAPTER = TypeAdapter(tuple[PluginAddress, dict[str, str], Base64Bytes])


@dataclass(frozen=True)
class Plugin:
    """A plug-in's manifest and source archive, as stored with a sweep."""

    manifest: PluginManifest
    archive: bytes


class ProbeProcess:
    """A probe subprocess with `connection_count` connections, each of which is served in a process of its own."""

    def __init__(self, connection_count: int) -> None:
        self.pipes, child_pipes = zip(*(Pipe() for _ in range(connection_count)), strict=True)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        descriptors = [pipe.fileno() for pipe in child_pipes]
        try:
            self._process = subprocess.Popen(
                [*build_command("headway_workers.plugins.probe"), *map(str, descriptors)],
                env=build_plugin_environment() | {"CUDA_VISIBLE_DEVICES": ""},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                start_new_session=True,
            )
        finally:
            for pipe in child_pipes:
                pipe.close()

    def send_request(self, connection_index: int, request: tuple[Any, ...], timeout_s: float) -> Any:
        """Return the decoded response, which is a string if the request failed."""
        pipe = self.pipes[connection_index]
        with suppress(OSError):  # the process has exited, which the response reports
            pipe.send(request)
        try:
            if not pipe.poll(timeout_s):
                return f"The probe timed out after {timeout_s:g} s. Increase HEADWAY_PLUGIN_SECONDS."
            response = json.loads(pipe.recv_bytes())
        except (EOFError, OSError):
            if len(self.pipes) > 1:
                self._kill_processes()
            response = self._process.wait()
        if not isinstance(response, int):
            return response
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _REDACTED_TAIL_BYTES, 0))
        output_tail = redact_secrets(self._output.read().decode(errors="replace"))[-_OUTPUT_TAIL_LENGTH:]
        return f"The probe process exited with status {response}.\n{output_tail}".rstrip()

    def close(self) -> None:
        self._kill_processes()
        self._process.wait()
        for resource in (*self.pipes, self._output):
            resource.close()

    def _kill_processes(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)


class Probe:
    """One plug-in in a probe process. Requests raise `SpecError` if the plug-in fails, exits or times out."""

    def __init__(self, plugin: DiscoveredPlugin, process: ProbeProcess, connection_index: int, settings: Settings):
        self.plugin, self._timeout_s = plugin, settings.plugin_seconds
        self._process, self._connection_index = process, connection_index
        arguments = (plugin.name, plugin.kind, plugin.address, plugin.pickled, plugin.option_names, settings.data_dir)
        self.manifest = self._send_request(("load_plugin", *arguments), _MANIFEST_ADAPTER)
        if plugin.kind == "benchmark":
            complete_plugin_defaults(self.manifest)
        elif plugin.kind == "optimizer":
            complete_optimizer_defaults(self.manifest)

    def get_profile(self, options: Options) -> TaskProfile:
        """Return the profile for `options`, which is cached in the manifest."""
        if (key := get_options_key(options)) not in self.manifest.profiles:
            request = ("profile_options", self.plugin.name, dict(options))
            context = "" if key == get_options_key(self.manifest.default_options) else f" with {key}"
            self.manifest.profiles[key] = _redact_profile(self._send_request(request, _PROFILE_ADAPTER, context))
        return self.manifest.profiles[key]

    def collect_plugin(self) -> Plugin:
        """Create the snapshot. Call this after planning, so that it includes the plug-in's deferred imports."""
        response = self._send_request(("create_snapshot", self.plugin.name), _SNAPSHOT_ADAPTER)
        self.manifest.address, self.manifest.fingerprints, archive = response
        return Plugin(self.manifest, archive)

    def run_check(self, request: tuple[Any, ...], subject: DiscoveredPlugin, error_context: str = "") -> None:
        """Send a request without a result to this plug-in's process. An error is attributed to `subject`."""
        self._send_request(request, _NONE_ADAPTER, error_context, subject)

    def _send_request[T](
        self,
        request: tuple[Any, ...],
        adapter: TypeAdapter[T],
        error_context: str = "",
        subject: DiscoveredPlugin | None = None,
    ) -> T:
        try:
            response = self._process.send_request(self._connection_index, request, self._timeout_s)
            if not isinstance(response, str):
                return adapter.validate_python(response)
        except ValueError as error:
            response = f"The probe process sent an invalid response.\n{error}"
        raise build_probe_error(subject or self.plugin, response, error_context)


def build_probe_error(plugin: DiscoveredPlugin, message: str, error_context: str = "") -> SpecError:
    """Return the error for a failed plug-in. The lines of `message` after the first are indented."""
    summary, _, details = redact_secrets(message).replace("\0", "").partition("\n")
    indented_details = "\n" + textwrap.indent(details.strip("\n"), "  ") if details else ""
    prefix = f"{plugin.name}{error_context}, in {plugin.location}"
    return SpecError(FIELDS_BY_KIND[plugin.kind], f"{prefix}: {summary}{indented_details}")


def _redact_profile(profile: TaskProfile) -> TaskProfile:
    """Redact all strings: `unstackable_reason` quotes the plug-in's exception and appears in plans and results."""
    return _PROFILE_ADAPTER.validate_python(asdict(profile, dict_factory=_build_redacted_dict))


def _build_redacted_dict(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: redact_secrets(value) if isinstance(value, str) else value for name, value in fields}
