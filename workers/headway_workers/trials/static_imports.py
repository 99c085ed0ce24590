"""Finds the sibling modules that a script may import after its first report, by parsing its source."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def iter_imported_names(file: Path) -> Iterator[str]:
    """Yield the dotted name of each module that an absolute import statement in `file` may refer to."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def find_sibling_modules(directory: Path, files: Iterable[Path]) -> dict[str, str]:
    """Return the file of each module in `directory` that `files` import, directly or indirectly, by module name."""
    module_files: dict[str, str] = {}
    pending_files = list(files)
    while pending_files:
        for name in iter_imported_names(pending_files.pop()):
            for parts in (name.split(".")[:length] for length in range(1, name.count(".") + 2)):
                path = directory.joinpath(*parts)
                file = next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)
                if file and ".".join(parts) not in module_files:
                    module_files[".".join(parts)] = str(file)
                    pending_files.append(file)
    return module_files
