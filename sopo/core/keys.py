"""API keys come from the environment, and reach no message."""

import os
import re
from collections.abc import Iterable, Mapping

from sopo.core.errors import InputError

SECRET_NAME = re.compile(r"key|auth|token\b|secret|cookie", re.IGNORECASE)
_MOST_CHARACTERS = 400  # of a server's words


def read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that cannot be part of a key")
    return key


def read_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """`$NAME` in a value is that environment variable."""

    def variable(match: re.Match[str]) -> str:
        if not (value := read_key(match[1])):
            raise InputError(f"a header names the variable {match[1]}, which is not set")
        return value

    for name, value in headers.items():
        if not (isinstance(value, str) and re.fullmatch(r"[\w-]+: [ -~]*", f"{name}: {value}", re.ASCII)):
            raise InputError(f"the header {name!r:.40} must have a plain name, and one line of ASCII text")
    return {name: re.sub(r"\$([A-Z_][A-Z0-9_]*)", variable, value) for name, value in headers.items()}


def redact(text: str, keys: Iterable[str]) -> str:
    """Servers also quote a key's ends, around stars or dots."""
    words = [word for key in keys for word in re.findall(r"[^\s;,]+", key) if word != "Bearer"]
    for word in words:  # a dummy key may be a letter
        pattern = re.escape(word) if len(word) >= 8 else rf"(?<!\w){re.escape(word)}(?!\w)"
        text = re.sub(pattern, "[key]", text)
    ends = [re.escape(end) for word in words if len(word) >= 8 for end in (word[:5], word[-4:])]
    return re.sub(rf"\S*({'|'.join(ends) or '(?!)'})\S*", "[key]", text[:_MOST_CHARACTERS])


def describe(url: str, error: object, key: str) -> str:
    return f"{url}: {redact(str(error), [key])}"
