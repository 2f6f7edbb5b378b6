"""Tells whether stored work is a model's own, wherever its folder has been copied to."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from sopo.config import BLANK_STUDENT
from sopo.core.files import content_hash, parse_object, read_text
from sopo.core.migrations import weights_by_time
from sopo.models.card import find_file, folder_of, read_card

_BUILT_IN = ("word-overlap", BLANK_STUDENT)
_ADAPTER = "adapter_config.json"
# The same weights answer differently with another template, tokenizer or config.
_SETUP = ("*config.json", "chat_template.*", "tokenizer.*", "*tokens*.json", "vocab.*", "merges.txt")
_OTHER_FILES = (
    *("*model*.bin", "consolidated*", "*.gguf", "*.index.json", "*.model", "*.tiktoken", "*.codes"),
    *("config.toml", "calibration.json"),  # of a run of belief trees
)


class Identity(NamedTuple):
    name: str
    weights: list[str]  # empty if only the name is known


def identities(model: str, from_hub: bool = False) -> list[Identity]:
    """The model's identity, under which work is stored, and then those that earlier releases gave it.

    A folder is known by its content. With `from_hub`, any other name is known by its revision there.
    """
    folder = folder_of(model)
    safetensors = sorted(folder.glob("*.safetensors"))
    weights = safetensors or sorted(folder.glob("*model*.bin"))
    if not weights:
        content = _hashes(_matching(folder, _SETUP + _OTHER_FILES))
        if from_hub and not folder.is_dir() and model not in _BUILT_IN:
            content = _revision(model)
        return [Identity(model, content), Identity(model, [])] if content else [Identity(model, [])]
    files = weights + _matching(folder, _SETUP)
    others = [file for file in _matching(folder, _OTHER_FILES) if file not in files]
    rest = _hashes(others) + _base(model, from_hub)
    without_hub = _hashes(others) + _base(model, from_hub=False)
    earlier = [Identity("", _hashes(files))] if rest else []
    if without_hub not in (rest, []):
        earlier.append(Identity("", _hashes(files) + without_hub))
    return [Identity("", _hashes(files) + rest), *earlier, Identity(model, weights_by_time(safetensors))]


def _revision(model: str) -> list[str]:
    """The commit that a hub id stands for now, and for an adapter what it stands on."""
    # The hub's cache keeps a file in a folder that is named for its commit.
    if path := find_file(model, "config.json", from_hub=True):
        return [path.parent.name]
    if path := find_file(model, _ADAPTER, from_hub=True):
        return [path.parent.name, *_base(model, from_hub=True)]
    return []


def _base(model: str, from_hub: bool) -> list[str]:
    """An adapter's base model, unless its config pins the revision, and the layers of it that it keeps."""
    if not (path := find_file(model, _ADAPTER, from_hub)):
        return []
    adapter, card = parse_object(read_text(path), str(path)), read_card(model, from_hub)
    base = str(adapter.get("base_model_name_or_path") or model)
    is_pinned = adapter.get("revision") and not folder_of(base).is_dir()
    is_own_base = base == model or folder_of(base).resolve() == path.parent.resolve()
    content = [] if is_pinned or is_own_base else identities(base, from_hub)[0].weights
    return content + ([f"{card.layers} layers"] if card and card.layers else [])


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern) if file.is_file()})


def _hashes(files: list[Path]) -> list[str]:
    return [_hash(file.resolve(), file.stat().st_ctime_ns, file.stat().st_size) for file in files]


@cache
def _hash(file: Path, _changed: int, _size: int) -> str:
    return content_hash(file)
