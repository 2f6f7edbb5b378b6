"""Tells whether stored work is a model's own, wherever its folder has been copied to."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from sopo.config import BLANK_STUDENT
from sopo.core.files import content_hash, parse_object, read_text
from sopo.core.hub import ADAPTER_SETTINGS
from sopo.core.migrations import former_contents, weights_by_time
from sopo.engines.exported import GRAPH
from sopo.models.card import find_file, folder_of, read_card

_BUILT_IN = ("word-overlap", BLANK_STUDENT)
# The same weights answer differently with another template, tokenizer or config.
_SETUP = ("*config.json", "chat_template.*", "tokenizer.*", "*tokens*.json", "vocab.*", "merges.txt")
_OTHER_FORMATS = (
    "*model*.bin",
    "consolidated*",
    "*.gguf",
    f"{GRAPH}*",
    "*.index.json",
    "*.model",
    "*.tiktoken",
    "*.codes",
)
_BELIEF_TREES = ("config.toml", "calibration.json")
_OTHER_FILES = _OTHER_FORMATS + _BELIEF_TREES


class Identity(NamedTuple):
    name: str
    weights: list[str]  # empty if only the name is known


def identities(model: str, from_hub: bool = False) -> list[Identity]:
    """Return the identity under which a model's work is stored, and then those that it had earlier.

    A folder is known by its content. With `from_hub`, any other name is known by its revision there.
    """
    folder = folder_of(model)
    safetensors = sorted(folder.glob("*.safetensors"))
    weights = safetensors or sorted(folder.glob("*model*.bin"))
    if not weights:
        return _identities_by_name(model, from_hub)

    main_files = weights + _matching(folder, _SETUP)
    other_files = [file for file in _matching(folder, _OTHER_FILES) if file not in main_files]
    main, others = _hashes(main_files), _hashes(other_files)
    current = main + others + _base(model, from_hub)
    found = [Identity("", current)]
    for earlier in former_contents(main, others, _base(model, from_hub=False)):
        if Identity("", earlier) not in found:
            found.append(Identity("", earlier))
    return [*found, Identity(model, weights_by_time(safetensors))]


def _identities_by_name(model: str, from_hub: bool) -> list[Identity]:
    """Return the identities of a model that has no weights in a folder of that name."""
    folder = folder_of(model)
    if from_hub and not folder.is_dir() and model not in _BUILT_IN:
        content = _revision(model)
    else:
        content = _hashes(_matching(folder, _SETUP + _OTHER_FILES))
    name_alone = Identity(model, [])
    return [Identity(model, content), name_alone] if content else [name_alone]


def _revision(model: str) -> list[str]:
    """Return the commit that a hub id stands for now, and for an adapter also the identity of its base."""
    # The hub's cache keeps a file in a folder that is named for its commit.
    if path := find_file(model, "config.json", from_hub=True):
        return [path.parent.name]
    if path := find_file(model, ADAPTER_SETTINGS, from_hub=True):
        return [path.parent.name, *_base(model, from_hub=True)]
    return []


def _base(model: str, from_hub: bool) -> list[str]:
    """Return the identity of an adapter's base model, and how many of its layers the adapter keeps.

    A base whose revision is pinned adds nothing, since the adapter's config is hashed already.
    """
    path = find_file(model, ADAPTER_SETTINGS, from_hub)
    if path is None:
        return []
    adapter = parse_object(read_text(path), str(path))
    base = str(adapter.get("base_model_name_or_path") or model)
    is_pinned = adapter.get("revision") and not folder_of(base).is_dir()
    is_own_base = base == model or folder_of(base).resolve() == path.parent.resolve()
    content = [] if is_pinned or is_own_base else identities(base, from_hub)[0].weights
    card = read_card(model, from_hub)
    if card and card.layers:
        return [*content, f"{card.layers} layers"]
    return content


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern) if file.is_file()})


def _hashes(files: list[Path]) -> list[str]:
    return [_hash(file.resolve(), file.stat().st_ctime_ns, file.stat().st_size) for file in files]


@cache
def _hash(file: Path, _changed: int, _size: int) -> str:
    """Hash a file once. Its time and size are arguments so that a changed file is hashed again."""
    return content_hash(file)
