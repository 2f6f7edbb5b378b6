"""Bytes to text."""

import codecs
from io import TextIOWrapper
from itertools import islice
from typing import IO, Any

from sopo.core.console import say
from sopo.data.userfiles.record import FileOptions

_LATIN = [f"Windows-{page}" for page in (1250, 1252, 1254, 1257)]
_OTHERS = ["utf-16", "utf-16-le", "utf-16-be", "gb18030", "big5", "euc-jp", "koi8-r", "mac-roman"]
_OTHERS += [f"cp{page}" for page in (874, 932, 949, 1251, 1253, 1255, 1256)]
_SURE = 0.1  # a few accents fit any script about equally


def open_text(file: Any, name: str, options: FileOptions) -> IO[str]:
    """A stray byte spoils only the field that holds it, which is refused when it is read."""
    lines = iter(lambda: file.readline(1 << 16), b"")
    sample = next(lines, b"") + b"".join(islice((line for line in lines if not line.isascii()), 200))
    file.seek(0)
    # Detectors take a UTF-8 log with one torn character for a code page, so they never see one.
    beyond_ascii = sample.decode(errors="replace").translate(dict.fromkeys(range(128)))
    is_utf8 = 2 * beyond_ascii.count("\ufffd") <= len(beyond_ascii) and 0 not in sample[:2]
    if not (encoding := options.encoding or ("utf-8" if is_utf8 else "")):
        import chardet

        guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_LATIN + _OTHERS)
        likely = (g["encoding"] for g in guesses if g["confidence"] > _SURE or g["encoding"] in _LATIN)
        encoding = next(likely, None) or "utf-8"
        say(f"{name} is read as {encoding}{options.advise('encoding', 'NAME', 'if that is wrong, use')}")
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return TextIOWrapper(file, encoding, "surrogateescape", newline="")
