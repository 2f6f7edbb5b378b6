"""Reading JSON Lines with errors that name the row, and writing files whole or not at all."""

import gzip
import hashlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from sopo.core.errors import InputError, SopoError

JsonObject = dict[str, Any]

FORMAT_VERSION = 1  # of everything that SOPO stores; see docs/reference.md
_FULL_DISK = re.compile("No space left|quota exceeded|File too large|unexpected pos|file write failed")


def shipped(name: str) -> Path:
    """Returns the path of a folder that the wheel carries, or of its original in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parent / name


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sopo"


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turns a failure to read or decode a file into an InputError that names it."""
    try:
        yield
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def writing() -> Iterator[None]:
    """Turns a full disk into a SopoError. Torch, safetensors and tokenizers each have their own error."""
    try:
        yield
    except Exception as error:
        if isinstance(error, SopoError) or not _FULL_DISK.search(str(error)):
            raise
        failure = SopoError(f"cannot write, so the disk may be full; make room, and run again ({error})")
        failure.can_save = False
        raise failure from None


def read_text(path: Path) -> str:
    with reading(path):
        return path.read_text(encoding="utf-8-sig")


def read_jsonl(path: Path) -> Iterator[tuple[str, JsonObject]]:
    """Yields each object of a plain or gzipped file, after its place ("FILE, line N") for messages."""
    opener: Any = gzip.open if path.suffix == ".gz" else open
    with reading(path), opener(path, "rt", encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                place = f"{path}, line {number}"
                yield place, parse_object(line, place)


def parse_object(text: str, place: str) -> JsonObject:
    try:
        row = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(f"{place}: not valid JSON ({cause}); expected one whole object") from None
    if not isinstance(row, dict):
        raise InputError(f"{place}: expected one JSON object, found {type(row).__name__}")
    return row


def check_version(row: JsonObject, place: object) -> JsonObject:
    if row.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{place}: format version {row.get('format_version')}, but this SOPO reads {FORMAT_VERSION}"
        )
    return row


def read_record(path: Path) -> JsonObject:
    return check_version(parse_object(read_text(path), str(path)), path)


def write_record(path: Path, record: JsonObject) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2) + "\n")


def write_jsonl(path: Path, rows: Iterable[JsonObject]) -> None:
    write_text(path, "".join(map(json_line, rows)))


def append_jsonl(path: Path, row: JsonObject) -> None:
    with path.open("ab") as file:
        file.write(encode(json_line(row)))


def read_log(path: Path) -> list[JsonObject]:
    """Returns the rows that `append_jsonl` wrote, without the half line that a kill can leave."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    with reading(path):
        return [parse_object(line.decode(), f"{path}, line {n}") for n, line in enumerate(lines, 1)]


def json_line(row: JsonObject) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def partial_path(path: Path) -> Path:
    """Returns the name under which a file or folder is written until it is complete."""
    return path.with_name(path.name + ".partial")


def check_writable(path: Path) -> None:
    """Raises an InputError unless the file can be written.

    It finds out by trying, since permissions say nothing of a read-only disk or a name that is too long.
    """
    with reading(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            path.open("ab").close()
        if not partial_path(path).exists():  # it may be another process's
            partial_path(path).touch()
            partial_path(path).unlink()


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as file:
        file.write(encode(text))


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that replaces `path` once it is complete. A link is written through, and stays one."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_replacement(path) as file:
        yield file
    commit(path)


def open_replacement(path: Path) -> BinaryIO:
    """Opens `partial_path(path)` for writing, with the permissions of the file that it is to replace."""
    file = partial_path(path).open("wb")
    with suppress(OSError):  # there is no earlier file, or the file system has no modes
        os.fchmod(file.fileno(), path.stat().st_mode & 0o777 | 0o600)
    return file


def commit(path: Path) -> None:
    """Flushes the finished `partial_path(path)`, a file or a folder, and renames it to `path`."""
    partial = partial_path(path)
    share_weights(partial)
    files = list(partial.rglob("*")) if partial.is_dir() else [partial]
    for file in files:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
    if path.is_dir():
        remove_folder(path)
    partial.replace(path)


def share_weights(folder: Path) -> None:
    """Makes a folder's weights as readable as the folder. Safetensors lets only their owner read them."""
    for file in folder.glob("*.safetensors"):
        with suppress(PermissionError):  # a link to another user's file, or a file system without modes
            file.chmod(folder.stat().st_mode & 0o666)


def copy_folder(source: Path, target: Path) -> None:
    shutil.rmtree(partial_path(target), ignore_errors=True)
    shutil.copytree(source, partial_path(target), copy_function=_link_or_copy)
    commit(target)


def _link_or_copy(source: str, target: str) -> None:
    """Copies a file, or links it if it holds weights, which are never written in place."""
    if source.endswith(".safetensors"):
        with suppress(OSError):
            os.link(source, target)
            return
    shutil.copy2(source, target)


def remove_folder(path: Path) -> None:
    """Deletes a folder. It renames it first, so that a kill cannot leave half of it under its name."""
    trash = path.with_name(path.name + ".removed")
    shutil.rmtree(trash, ignore_errors=True)
    if path.exists():
        path.rename(trash)
        shutil.rmtree(trash)


def content_hash(path: Path) -> str:
    """Returns the SHA-256 of a file's content, after unzipping it."""
    opener: Any = gzip.open if path.suffix == ".gz" else open
    with reading(path), opener(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def lock_folder(folder: Path) -> FileLock:
    """Creates the folder and returns its lock, held. The system frees it if the process is killed."""
    lock = FileLock(folder / ".lock", timeout=0)
    with reading(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{folder} is in use by another process") from None
    return lock
