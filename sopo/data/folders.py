"""Lists the files in a user's folder."""

from collections.abc import Iterator
from pathlib import Path

from sopo.core.errors import InputError
from sopo.core.files import reading


def visible_files(folder: Path) -> list[Path]:
    """Lists the files at any depth by name, each once. It follows links, and leaves out hidden files."""
    return list(_walk(folder, {folder.resolve()}))


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    with reading(folder):
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
        broken = [path for path in paths if path.is_symlink() and not path.exists()]
    if broken:
        raise InputError(f"{broken[0]} is a link to nothing")
    for path in paths:
        if path.resolve() not in seen:
            seen.add(path.resolve())
            if path.is_dir():
                yield from _walk(path, seen)
            elif path.is_file():
                yield path
