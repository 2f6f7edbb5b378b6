"""Bytes to text."""

import codecs
import gzip
import re
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

from sopo.core.errors import InputError
from sopo.data.userfiles.record import FileOptions

_CHUNK = 1 << 20
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_ENOUGH = 1000  # characters beyond ASCII, to tell the encoding by


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    stream: IO[bytes] = opener(path, "rb")
    return stream


def open_text(path: Path, encoding: str) -> IO[str]:
    """A stray byte spoils only the field that holds it, which is refused when it is read."""
    return TextIOWrapper(open_bytes(path), encoding, "surrogateescape", newline="")


def find_encoding(path: Path, name: str, options: FileOptions) -> str:
    """UTF-8, unless there is a byte-order mark, or the file is plainly in Excel's Western code page."""
    if options.encoding:
        try:
            "".encode(options.encoding)
        except LookupError:
            raise InputError(f"there is no encoding named {options.encoding}") from None
        return "utf-8-sig" if codecs.lookup(options.encoding).name == "utf-8" else options.encoding
    with open_bytes(path) as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return "utf-16"
        file.seek(0)
        is_wide = 0 in file.read(2)
        file.seek(0)
        lines, beyond_ascii = [], ""
        while len(beyond_ascii) < _ENOUGH and (line := file.readline(_CHUNK)):
            if not line.isascii():
                lines.append(line)
                beyond_ascii += re.sub(r"[\0-\x7f]+", "", line.decode(errors="surrogateescape"))
    # A UTF-8 log may hold a broken line, and cp1252 a pair of bytes that happens to be UTF-8.
    foreign = b"".join(lines) if 2 * len(_STRAY_BYTE.findall(beyond_ascii)) > len(beyond_ascii) else b""
    if is_wide or (foreign and not _is_western(foreign)):
        raise InputError(f"{name}: not UTF-8; save it as UTF-8{options.advise('encoding', 'NAME', 'or use')}")
    return "cp1252" if foreign else "utf-8-sig"


def _is_western(content: bytes) -> bool:
    from charset_normalizer import from_bytes

    return from_bytes(content, cp_isolation=["cp1252"]).best() is not None
