"""Writes a sweep's exported files to the local file system, for the CLI and the client."""

import io
import zipfile
from collections.abc import Iterable
from pathlib import Path

from headway.errors import Conflict
from headway.transports.base import Transport


def save_report(transport: Transport, sweep_id: str, output_directory: Path | None, force: bool) -> Path:
    """Write the report's files and return the path of the HTML page.

    An explicit `output_directory` may contain unrelated files, so overwriting there requires `force`.
    """
    archive = zipfile.ZipFile(io.BytesIO(transport.export_report_archive(sweep_id)))
    if output_directory and not force:
        require_absent_paths(output_directory / name for name in ("curves.csv", *archive.namelist()))
    output_directory = output_directory or Path(f"report-{sweep_id}")
    archive.extractall(output_directory)
    with open(output_directory / "curves.csv", "w", encoding="utf-8", newline="") as file:
        file.writelines(transport.iter_curves_csv(sweep_id))
    return output_directory / "report.html"


def require_absent_paths(paths: Iterable[Path]) -> None:
    """Raise `Conflict` if any of `paths` exists."""
    for path in paths:
        if path.exists():
            raise Conflict(f"{path} exists. Choose another path, or overwrite it with --force (force=True).")
