"""Archives a plug-in's source files at submission, and restores them on a worker."""

import atexit
import importlib
import io
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

# Names a directory that is deleted when the node stops, since a killed worker cannot delete its temporary files.
SCRATCH_VARIABLE = "HEADWAY_SCRATCH"
PICKLE_SUFFIX = ".headway-function"


@dataclass(frozen=True)
class PluginAddress:
    """The location of a plug-in's function: a file or an installed module.

    For a function that a client serialized, `file` ends with `PICKLE_SUFFIX` and exists only in the snapshot.
    """

    function: str
    file: str | None = None
    module: str | None = None
    working_dir: str = ""
    module_paths: tuple[tuple[str, str], ...] = ()  # (name, file or directory) of each top-level module

    @property
    def is_pickled(self) -> bool:
        return (self.file or "").endswith(PICKLE_SUFFIX)


@dataclass(frozen=True)
class Snapshot:
    """A plug-in's address and the ZIP archive of its source files."""

    address: PluginAddress
    archive: bytes = field(repr=False)


def pack_files(files: Mapping[Path, bytes]) -> bytes:
    """Return a deterministic ZIP archive of `files`, which are keyed by absolute path."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(files):
            archive.writestr(zipfile.ZipInfo(str(path.relative_to("/"))), files[path], zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


@dataclass(eq=False)
class SnapshotTree(MetaPathFinder):
    """The snapshots of one process, extracted below one temporary root that corresponds to `/`.

    As a finder, it takes precedence over `sys.path`, to which a plug-in may add its original directories.
    """

    root: Path
    module_paths: dict[str, str] = field(default_factory=dict)

    def get_path(self, original_path: str) -> Path:
        return self.root / original_path.lstrip("/")

    def extract_archive(self, content: bytes) -> None:
        """Add the files of an archive. Sibling entries are symlinked, so paths relative to `__file__` resolve."""
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            files = set(map(Path, archive.namelist()))
            directories = {directory for file in files for directory in file.parents}
            for path in sorted(files | directories):  # parents first
                if (self.root / path).is_symlink():  # extraction would follow it, and overwrite the original
                    (self.root / path).unlink()
            archive.extractall(self.root)
        for directory in directories:
            with suppress(OSError):  # the directory may not exist on this node
                for entry in Path("/", directory).iterdir():
                    link = self.root / directory / entry.name
                    if entry.suffix != ".py" and entry.name != "__pycache__" and not os.path.lexists(link):
                        link.symlink_to(entry)

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname not in self.module_paths:
            return None
        if (module_path := self.get_path(self.module_paths[fullname])).suffix == ".py":
            return spec_from_file_location(fullname, module_path)
        spec = ModuleSpec(fullname, None, is_package=True)
        spec.submodule_search_locations = [str(module_path)]
        return spec


def _find_tree() -> SnapshotTree | None:
    return next((finder for finder in sys.meta_path if isinstance(finder, SnapshotTree)), None)


def restore_original_paths(text: str) -> str:
    """Remove the temporary root of the snapshots from the paths in `text`."""
    return text.replace(str(tree.root), "") if (tree := _find_tree()) else text


def install_snapshot(snapshot: Snapshot) -> SnapshotTree:
    """Extract `snapshot` and redirect imports of its modules."""
    if (tree := _find_tree()) is None:
        root = Path(tempfile.mkdtemp(prefix="headway-plugin-", dir=os.environ.get(SCRATCH_VARIABLE))).resolve()
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        sys.meta_path.insert(0, tree := SnapshotTree(root))
    tree.extract_archive(snapshot.archive)
    tree.module_paths.update(snapshot.address.module_paths)
    importlib.invalidate_caches()
    return tree
