"""Selects the transport from the settings, and imports only the selected one."""

from collections.abc import Sequence
from pathlib import Path

from headway.errors import Refusal
from headway.filesystem.home import restrict_home
from headway.settings import Settings
from headway.transports.base import Transport


def create_transport(settings: Settings, plugin_files: Sequence[Path] = ()) -> Transport:
    """Return a transport for the server at `settings.url` if that is set, and otherwise for the local home."""
    if settings.url and plugin_files:
        raise Refusal("Plug-in files cannot be sent to a server. Copy them to the server's HEADWAY_PLUGIN_DIR.")
    if settings.url:
        from headway.transports.remote import RemoteTransport

        return RemoteTransport(settings.url, settings.token)

    from headway.transports.local import LocalTransport

    restrict_home(settings.home)
    return LocalTransport(settings, plugin_files)
