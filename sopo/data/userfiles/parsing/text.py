"""Turns bytes into text."""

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
_LATIN = ("Windows-1250", "Windows-1252", "Windows-1254", "Windows-1257")
_SURE = 0.1  # a few accents fit any script about as well as this
# The letters and signs of Western European text. Other code pages soon give others when read as cp1252.
_WESTERN = re.compile("[\1-\x7f\xa0¡¢£¥§©-¬®°-³µ·º-ÏÑ-Üß-ïñ-üÿŒœ€™…•„“”\u2018\u2019\u2013—]*")


def open_text(file: Any, name: str, options: FileOptions) -> IO[str]:
    """Opens a binary file as text. A stray byte spoils only its field, which is refused when it is read."""
    encoding = options.encoding or _encoding_of(file, name, options)
    if codecs.lookup(encoding).name == "utf-8":
        encoding = "utf-8-sig"
    return TextIOWrapper(file, encoding, "surrogateescape", newline="")


def _encoding_of(file: Any, name: str, options: FileOptions) -> str:
    """Returns UTF-8 if most of the file's characters are that. Any other choice is named to the user."""
    lines = iter(lambda: file.readline(1 << 16), b"")
    sample = next(lines, b"") + b"".join(islice((line for line in lines if not line.isascii()), 200))
    file.seek(0)
    beyond_ascii = re.sub("[\0-\x7f]", "", sample.decode(errors="surrogateescape"))
    stray = re.findall("[\udc80-\udcff]", beyond_ascii)
    if 2 * len(stray) <= len(beyond_ascii) and 0 not in sample[:2]:
        return "utf-8"
    encoding = _guess(sample, name, options)
    say(f"{name} is read as {encoding}{options.advise('encoding', 'NAME', 'if that is wrong, use')}")
    return encoding


def _guess(sample: bytes, name: str, options: FileOptions) -> str:
    """Returns Excel's cp1252 if that fits, or chardet's guess if it is clear, and else refuses the file."""
    import chardet

    if 0 not in sample:  # outside UTF-16, the English words would drown the few that tell
        sample = b" ".join(word for word in re.split(rb"[\s,;]", sample) if not word.isascii()) + b" "
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS)
    if _is_western(sample, {str(each["encoding"]): each["confidence"] for each in guesses}):
        return "cp1252"
    best, *others = guesses
    encoding = best["encoding"] or "utf-8"
    text = sample.decode(encoding, "replace")
    rivals = [each for each in others if sample.decode(each["encoding"] or "utf-8", "replace") != text]
    least = _LEAST_CONFIDENCE if encoding in _LATIN else _SURE
    needed = max([least, *(_LEAD * each["confidence"] for each in rivals)])
    if best["confidence"] < needed or encoding == "MacRoman":  # which fits the text of many code pages
        advice = options.advise("encoding", "NAME", "or use")
        if advice:
            advice += ", such as cp1252 for Western Windows or mac-roman for an old Mac"
        raise InputError(f"{name} is not UTF-8, and its encoding is in doubt. Save it as UTF-8{advice}")
    return encoding


def _is_western(sample: bytes, confidences: dict[str, float]) -> bool:
    """Tells whether the sample is ordinary text in cp1252, and no other encoding is twice as likely."""
    rivals = [each for name, each in confidences.items() if name in _LATIN or each > _SURE]
    is_likely = max(rivals, default=0) <= 2 * confidences.get("Windows-1252", 0) + _LEAST_CONFIDENCE
    return is_likely and bool(_WESTERN.fullmatch(sample.decode("cp1252", "replace")))
