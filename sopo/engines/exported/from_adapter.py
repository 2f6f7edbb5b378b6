"""Puts an exported tagger together from an outline, an adapter and its base model, and keeps it."""

from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file

from sopo.core.errors import InputError
from sopo.core.files import cache_folder, commit, content_hash, parse_object, partial_path, read_text
from sopo.core.hub import ADAPTER_SETTINGS, ADAPTER_WEIGHTS, how_to_fetch_base
from sopo.core.seeds import digest
from sopo.engines.exported import TOKENIZER, outline


def exported_folder(adapter: Path, int8: bool) -> Path:
    """Returns the cached export of the adapter in this folder, beside which an outline must lie."""
    names = (ADAPTER_SETTINGS, ADAPTER_WEIGHTS, *outline.FILES)
    version = digest([content_hash(adapter / name) for name in names])
    folder = cache_folder() / f"exported-{'int8' if int8 else 'fp32'}-{version[:12]}"
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.is_dir():  # Another process may have made it meanwhile.
                assemble(adapter, partial_path(folder), int8)
                commit(folder)
    return folder


def assemble(adapter: Path, out: Path, int8: bool) -> None:
    """Merges a plain LoRA adapter with its base, as peft would, and fills its outline with the result."""
    import ml_dtypes  # noqa: F401 (it teaches numpy bf16, in which the adapter is stored)

    settings = parse_object(read_text(adapter / ADAPTER_SETTINGS), str(adapter / ADAPTER_SETTINGS))
    base, revision = settings["base_model_name_or_path"], settings["revision"]
    tokenizer = _base_file(base, revision, TOKENIZER)
    base_weights = _base_file(base, revision, "model.safetensors")
    trained = {
        name.removeprefix("base_model.model."): weight.astype(np.float32)
        for name, weight in load_file(adapter / ADAPTER_WEIGHTS).items()
    }

    def weight_of(name: str) -> NDArray[Any]:
        if name in trained:  # the head, which is trained whole
            return trained[name]
        with safe_open(base_weights, "numpy") as file:  # Left open, all of it would stay in memory.
            weight: NDArray[Any] = file.get_tensor(name)
        layer, _, part = name.rpartition(".")
        if part == "weight" and f"{layer}.lora_A.weight" in trained:
            down, up = (trained[f"{layer}.lora_{side}.weight"] for side in "AB")
            weight = weight + up @ down * (settings["lora_alpha"] / settings["r"])
        return weight

    vocabulary = parse_object(read_text(tokenizer), str(tokenizer))["model"]
    outline.Outline.read(adapter).fill(weight_of, vocabulary, out, int8)


def _base_file(base: str, revision: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    if Path(base).is_dir():
        return Path(base, name)
    try:
        return Path(hf_hub_download(base, name, revision=revision))
    except OSError as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot download {base}: {cause}\n{how_to_fetch_base(base, revision)}") from None
