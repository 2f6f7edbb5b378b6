"""Protects outputs that people edit. A checksum in a hidden file beside each shows whether it was edited."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from sopo.core.errors import InputError
from sopo.core.files import content_hash, read_text, whole_file, write_text


def seal_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def is_unedited(path: Path) -> bool:
    seal = seal_path(path)
    return seal.exists() and content_hash(path) in read_text(seal).split()


def check_unedited(path: Path) -> None:
    if path.exists() and not is_unedited(path):
        raise InputError(f"{path} was edited, or is not from `sopo detect`; move it, or choose a new name")


@contextmanager
def sealed_file(path: Path) -> Iterator[BinaryIO]:
    """Opens an output for writing, unless it was edited, and records its checksum.

    The checksums of the old and the new content are both stored before the file is replaced, so a command
    that is killed at any point leaves a file that counts as unedited.
    """
    check_unedited(path)  # it may have been edited while the batch ran
    with whole_file(path) as file:
        yield file
        file.flush()
        versions = [Path(file.name), path] if path.exists() else [Path(file.name)]
        write_text(seal_path(path), "\n".join(map(content_hash, versions)))
