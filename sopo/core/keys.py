"""API keys come from the environment, and reach no message."""

import os

from sopo.core.errors import InputError


def read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that cannot be part of a key")
    return key


def describe(url: str, error: object, key: str) -> str:
    text = str(error).replace(key, "[key]") if key else str(error)
    return f"{url}: {text[:400]}"
