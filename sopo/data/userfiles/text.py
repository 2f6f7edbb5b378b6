"""Bytes to text."""

import codecs
import re
from io import TextIOWrapper
from itertools import islice
from typing import IO, Any

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.data.userfiles.record import FileOptions

_ENCODINGS = ["utf-16", "utf-16-le", "utf-16-be", "gb18030", "big5", "euc-jp", "koi8-r", "mac-roman"]
_ENCODINGS += [f"cp{page}" for page in (874, 932, 949, *range(1250, 1258))]
_LEAST_CONFIDENCE = 0.01  # chardet gives a few words in the right code page little more than this
_LEAD = 1.5  # how many times as likely a guess must be as any that gives another text
# A Latin letter that touches a Greek, Cyrillic, Hebrew, Arabic or Thai one.
_MIXED_WORD = re.compile("[A-Za-z][\u0370-\u06ff\u0e00-\u0e7f]|[\u0370-\u06ff\u0e00-\u0e7f][A-Za-z]")
# Symbols of cp1252 where English puts them. Inside a word, their bytes may be another code page's letters.
_SYMBOLS = re.compile(
    "\xa0|°(?=[CFNSEW]\\b)|(?<=[A-Za-z])\u2019(?=(s|t|d|m|re|ve|ll)\\b)|(?<=s)\u2019(?![A-Za-z])"
    "|(?<![A-Za-z])[\u2018“]|[”®™…](?![A-Za-z])|[£€](?=[0-9])"
    "|(?<![A-Za-z])[£€¢°©§±\xd7÷·•\u2013—\u2019«»¼½¾](?![A-Za-z])"
)


def open_text(file: Any, name: str, options: FileOptions) -> IO[str]:
    """A stray byte spoils only the field that holds it, which is refused when it is read."""
    lines = iter(lambda: file.readline(1 << 16), b"")
    sample = next(lines, b"") + b"".join(islice((line for line in lines if not line.isascii()), 200))
    file.seek(0)
    # Detectors take a UTF-8 log with one torn character for a code page, so they never see one.
    beyond_ascii = sample.decode(errors="replace").translate(dict.fromkeys(range(128)))
    undecoded = beyond_ascii.count("\ufffd") - sample.count("\ufffd".encode())  # models write that mark too
    is_utf8 = 2 * undecoded <= len(beyond_ascii) and 0 not in sample[:2]
    encoding = options.encoding or ("utf-8" if is_utf8 else _guess(sample, name, options))
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return TextIOWrapper(file, encoding, "surrogateescape", newline="")


def _guess(sample: bytes, name: str, options: FileOptions) -> str:
    """Chooses an encoding, and names it to the user."""
    is_english = 0 not in sample and _SYMBOLS.sub("", sample.decode("cp1252", "replace")).isascii()
    best = "cp1252" if is_english else _likeliest(sample, name, options)
    say(f"{name} is read as {best}{options.advise('encoding', 'NAME', 'if that is wrong, use')}")
    return best


def _likeliest(sample: bytes, name: str, options: FileOptions) -> str:
    """The encoding that is clearly the likeliest. Without one, the file is refused."""
    import chardet

    if 0 not in sample:  # in any encoding but UTF-16, the plain words would drown those that tell
        sample = b" ".join(word for word in re.split(rb"[\s,;]", sample) if not word.isascii()) + b" "
    readings: dict[str, tuple[str, float]] = {}  # by their text, the likeliest first
    for guess in chardet.detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS):
        encoding = guess["encoding"] or "utf-8"
        if not _MIXED_WORD.search(text := sample.decode(encoding, "replace")):
            readings.setdefault(text, (encoding, guess["confidence"]))
    (best, confidence), *others = readings.values() or [("utf-8", 0.0)]
    # Mac Roman is so rare, and fits so many words, that it only ever casts doubt, by coming first.
    rivals = [likelihood for encoding, likelihood in others if encoding != "MacRoman"]
    if best == "MacRoman" or confidence < max(_LEAST_CONFIDENCE, _LEAD * max(rivals, default=0)):
        advice = options.advise("encoding", "NAME", "or use")
        advice += advice and ", such as cp1252 for Western Windows or mac-roman for an old Mac"
        raise InputError(f"{name} is not UTF-8, and its encoding is in doubt. Save it as UTF-8{advice}")
    return best
