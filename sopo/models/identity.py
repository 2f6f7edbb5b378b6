"""Tells whether stored work is a model's own, wherever its folder has been copied to."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from sopo.core.files import content_hash
from sopo.models.card import folder_of

# The same weights answer differently with another template, tokenizer or config.
_SETUP = ("*config.json", "chat_template.*", "tokenizer.*", "*tokens*.json", "vocab.*", "merges.txt")


class Identity(NamedTuple):
    name: str
    weights: list[str]


def identities(model: str) -> list[Identity]:
    """Work is stored under the first. Release 85b9f50 knew a folder by its files' times.

    Releases up to 5d89016 knew a folder without safetensors by its name alone.
    """
    safetensors = sorted(folder_of(model).glob("*.safetensors"))
    files = safetensors or sorted(folder_of(model).glob("*model*.bin"))
    if not files:
        return [Identity(model, [])]
    setup = sorted({file for pattern in _SETUP for file in folder_of(model).glob(pattern)})
    by_content = [_hash(file.resolve(), file.stat().st_ctime_ns) for file in files + setup]
    by_time = [f"{file.name} {file.stat().st_mtime_ns}" for file in safetensors]
    return [Identity("", by_content), Identity(model, by_time)]


@cache
def _hash(file: Path, _changed: int) -> str:
    return content_hash(file)
