"""The exception type for invalid plug-ins."""


class PluginError(Exception):
    """A plug-in error with a self-contained message, reported without a traceback."""
