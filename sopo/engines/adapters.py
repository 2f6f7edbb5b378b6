"""Merges a language model's peft adapter with its base, once, into a folder that every engine can load."""

import re
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock
from huggingface_hub import try_to_load_from_cache
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from sopo.core.errors import InputError
from sopo.core.files import cache_folder, commit, parse_object, partial_path, read_text
from sopo.core.hub import ADAPTER_SETTINGS, ADAPTER_WEIGHTS, hub_file
from sopo.core.seeds import digest
from sopo.engines.learning import lora


def merged_folder(name: str | Path) -> Path | None:
    """Returns the cached folder of the merged model, or None if `name` is no language model's adapter.

    A tagger's adapter is loaded in engines/encoder.py instead.
    """
    folder = Path(name) if Path(name).is_dir() else _fetched_adapter(str(name))
    if not folder or (folder / "config.json").exists() or not (folder / ADAPTER_SETTINGS).exists():
        return None
    settings = parse_object(read_text(folder / ADAPTER_SETTINGS), str(folder / ADAPTER_SETTINGS))
    task = settings.get("task_type")
    if task != "CAUSAL_LM" and (task or settings.get("modules_to_save")):
        return None
    base = settings.get("base_model_name_or_path")
    if not base:
        raise InputError(f"{folder / ADAPTER_SETTINGS} names no base_model_name_or_path")
    revision = AutoConfig.from_pretrained(base, revision=settings.get("revision"))._commit_hash
    version = digest([_stamps(folder), _stamps(Path(base)), revision])
    merged = cache_folder() / f"merged-{version[:12]}"
    merged.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{merged}.lock"):
        if not merged.exists():
            _merge(folder, base, revision, partial_path(merged))
            commit(merged)
    return merged


@cache
def _fetched_adapter(name: str) -> Path | None:
    """Downloads an adapter from the hub and returns its folder, or None if `name` is not one."""
    is_hub_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)
    if not is_hub_id or isinstance(try_to_load_from_cache(name, "config.json"), str):
        return None
    if not hub_file(name, ADAPTER_SETTINGS):
        return None
    weights = hub_file(name, ADAPTER_WEIGHTS)
    return weights.parent if weights else None


def _stamps(folder: Path) -> list[tuple[str, int, int]]:
    """Returns the name, size and time of each file in a folder, which change whenever a file does."""
    files = sorted(file.resolve() for file in folder.glob("*") if file.is_file())
    return [(str(file), file.stat().st_size, file.stat().st_ctime_ns) for file in files]


def _merge(adapter: Path, base: str, revision: str | None, out: Path) -> None:
    """Writes the merged model, with the adapter's tokenizer if it has one and otherwise the base's.

    It merges in fp32, since bf16 would round much of a small change away.
    """
    model = AutoModelForCausalLM.from_pretrained(base, revision=revision, dtype=torch.float32)
    lora.merge_adapter(model, adapter).save_pretrained(out)
    source = adapter if (adapter / "tokenizer_config.json").exists() else base
    AutoTokenizer.from_pretrained(source, revision=revision).save_pretrained(out)
