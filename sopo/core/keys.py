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
    """Checks the user's HTTP headers, and replaces `$NAME` in a value with that environment variable."""

    def variable(match: re.Match[str]) -> str:
        value = read_key(match[1])
        if not value:
            raise InputError(f"a header names the variable {match[1]}, which is not set")
        return value

    for name, value in headers.items():
        if not (isinstance(value, str) and re.fullmatch(r"[\w-]+: [ -~]*", f"{name}: {value}", re.ASCII)):
            raise InputError(f"the header {name!r:.40} must have a plain name, and one line of ASCII text")
    return {name: re.sub(r"\$([A-Z_][A-Z0-9_]*)", variable, value) for name, value in headers.items()}


def redact(text: str, keys: Iterable[str]) -> str:
    """Replaces each key in a server's message with `[key]`, and cuts the message short."""
    secrets = [word for key in keys for word in re.findall(r"[^\s;,]+", key) if word != "Bearer"]
    ends = []
    for secret in secrets:
        if len(secret) >= 8:
            text = text.replace(secret, "[key]")
            ends += [re.escape(secret[:5]), re.escape(secret[-4:])]
        else:  # a dummy key may be a single letter, so it is replaced only as a whole word
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", text)
    text = text[:_MOST_CHARACTERS]
    if ends:  # servers also quote a key's two ends, around stars or dots
        text = re.sub(rf"\S*({'|'.join(ends)})\S*", "[key]", text)
    return text


def describe(url: str, error: object, key: str) -> str:
    return f"{url}: {redact(str(error), [key])}"
