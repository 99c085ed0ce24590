"""Formats training errors for the user."""

import traceback

from headway_workers.plugin_error import PluginError
from headway_workers.plugins.snapshot import restore_original_paths

_INTERNAL_PATHS = (
    "/headway_workers/",
    "<frozen importlib",
    "/importlib/",
    "/torch/_functorch/",
    "/torch/optim/optimizer.py",
    "/torch/utils/_contextlib.py",
    "/torch/nn/modules/module.py",
)


def format_traceback(error: BaseException, is_plugin_error: bool = True) -> str:
    """Return the message and traceback, with original file paths. `is_plugin_error` omits Headway's internal frames."""
    if isinstance(error, PluginError):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    user_frames = [frame for frame in report.stack if not any(path in frame.filename for path in _INTERNAL_PATHS)]
    if is_plugin_error and user_frames:
        report.stack[:] = user_frames
    return restore_original_paths(f"{type(error).__name__}: {error}\n\n{''.join(report.format())}").rstrip()
