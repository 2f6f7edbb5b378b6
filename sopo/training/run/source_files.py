"""Keeps a saved model loadable wherever its source is.

transformers 5 saves a config and a tokenizer in forms that version 4 misreads or refuses.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from sopo.core.files import JsonObject, parse_object, read_text, write_text

_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)


def save_tokenizer(tokenizer: Any, folder: Path, revision: str | None = None) -> None:
    """Saves a tokenizer as the files that it was loaded from, since training never changes a tokenizer."""
    tokenizer.save_pretrained(folder)
    for name in {*_TOKENIZER_FILES, *tokenizer.vocab_files_names.values()}:
        if path := _loaded_file(tokenizer.name_or_path, name, revision):
            shutil.copyfile(path, folder / name)


def restore_config(source: str, folder: Path, revision: str | None = None) -> None:
    """Puts back the settings that saving has renamed, such as `rope_theta`."""
    if path := _loaded_file(source, "config.json", revision):
        saved = folder / "config.json"
        original = parse_object(read_text(path), str(path))
        merged = _merged(original, parse_object(read_text(saved), str(saved)))
        write_text(saved, json.dumps(merged, indent=2, sort_keys=True) + "\n")


def _merged(original: JsonObject, saved: JsonObject) -> JsonObject:
    if original.get("model_type") != saved.get("model_type"):  # Only the source's text model was loaded.
        original = original.get("text_config", {})
    merged = original | saved
    for name, part in saved.items():
        if name.endswith("_config") and isinstance(part, dict) and isinstance(original.get(name), dict):
            merged[name] = _merged(original[name], part)
    if "torch_dtype" in merged and "dtype" in saved:
        merged["torch_dtype"] = saved["dtype"]
    return merged


def _loaded_file(source: str, name: str, revision: str | None) -> Path | None:
    """Finds a file of a model that has been loaded, in its folder or in the hub's cache."""
    try:
        path = cached_file(source, name, revision=revision, local_files_only=True)
    except OSError:
        return None
    return Path(path) if path else None
