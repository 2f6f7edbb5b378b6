"""LoRA through peft. The adapter goes into the model's own layers, so the model keeps its class."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from sopo.config import LoraConfig
from sopo.core.errors import InputError
from sopo.core.files import parse_object, read_text
from sopo.core.hub import ADAPTER_SETTINGS, ADAPTER_WEIGHTS
from sopo.core.seeds import derive_seed

_NAME = "default"


def add_adapter(model: Any, config: LoraConfig, seed: int, head: str | None = None) -> None:
    """Adds a new adapter to the model's linear layers, and freezes the other weights.

    `head` names a small layer that is trained whole, and is saved with the adapter.
    """
    import peft

    torch.manual_seed(derive_seed(seed, "lora"))  # the same on every rank, and after a restart
    settings = peft.LoraConfig(
        r=config.rank,
        lora_alpha=config.alpha,
        target_modules="all-linear",
        exclude_modules=[head] if head else None,
    )
    peft.inject_adapter_in_model(settings, model, _NAME)
    if head:
        model.get_submodule(head).requires_grad_(True)
        base = Path(model.name_or_path)
        model.peft_config[_NAME] = replace(
            model.peft_config[_NAME],
            modules_to_save=[head],
            base_model_name_or_path=str(base.resolve() if base.is_dir() else base),
            revision=model.config._commit_hash,
        )


def adapter_weights(model: Any) -> Iterator[tuple[str, Tensor]]:
    """Yields the adapter's weights, even those of frozen layers, which an earlier run may have trained."""
    return ((name, w) for name, w in model.named_parameters() if w.requires_grad or ".lora_" in name)


def merged_weights(model: Any, whole: Callable[[Tensor], Tensor]) -> Iterator[tuple[str, Tensor]]:
    """Yields the weights with the adapter merged in, under the names that they have without an adapter.

    `whole` gathers a sharded weight. The model itself is not changed.
    """
    for name, weight in model.named_parameters():
        path, adapted, leaf = name.partition(".base_layer.")
        if adapted and leaf == "weight":
            layer = model.get_submodule(path)
            down = whole(layer.lora_A[_NAME].weight).float()
            up = whole(layer.lora_B[_NAME].weight).float()
            change = up @ down * layer.scaling[_NAME]
            merged = whole(weight) + (change.T if layer.fan_in_fan_out else change)
            yield f"{path}.weight", _round(merged, weight.dtype, name)
        elif ".lora_" not in name:
            yield name.replace(".base_layer.", "."), whole(weight)


def _round(merged: Tensor, dtype: torch.dtype, name: str) -> Tensor:
    """Converts a merged weight to `dtype`.

    To bf16 it rounds up or down at random, without bias. Rounding to the nearest value would undo most of
    a small change.
    """
    if dtype != torch.bfloat16:
        return merged.to(dtype)
    draws = torch.Generator(merged.device).manual_seed(derive_seed(name))  # the same for sampler and export
    noise = torch.randint(1 << 16, merged.shape, generator=draws, device=merged.device, dtype=torch.int32)
    # A bf16 is the upper 16 bits of an fp32. Noise is added to the lower 16, which are then cleared.
    bits = (merged.view(torch.int32) + noise) & ~0xFFFF
    return bits.view(torch.float32).to(dtype)


def save_adapter(model: Any, weights: dict[str, Tensor], folder: Path) -> None:
    model.peft_config[_NAME].save_pretrained(folder)
    save_file({_saved_name(name): weight for name, weight in weights.items()}, folder / ADAPTER_WEIGHTS)


def load_adapter(model: Any, folder: Path) -> None:
    """Loads a saved adapter into a model that already has an adapter of the same shape."""
    ours = {_saved_name(name): weight for name, weight in adapter_weights(model)}
    for name, weight in _read_adapter(folder, ours).items():
        ours[name].data.copy_(weight)


def merge_adapter(model: Any, folder: Path) -> Any:
    """Returns the model with a saved adapter merged into its weights."""
    import peft

    adapted = peft.get_peft_model(model, peft.PeftConfig.from_pretrained(str(folder)))
    expected = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    peft.set_peft_model_state_dict(adapted, _read_adapter(folder, expected))
    return adapted.merge_and_unload()


def _read_adapter(folder: Path, expected: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Reads an adapter's weights, and checks their names and shapes. peft would only warn."""
    try:
        saved = load_file(folder / ADAPTER_WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{folder / ADAPTER_WEIGHTS}: {error}") from None
    saved_shapes = {(name, weight.shape) for name, weight in saved.items()}
    expected_shapes = {(name, weight.shape) for name, weight in expected.items()}
    if unlike := saved_shapes ^ expected_shapes:
        raise InputError(
            f"{folder / ADAPTER_WEIGHTS} does not fit its config and base model at {min(unlike)[0]}"
        )
    return saved


def has_shape(folder: Path, config: LoraConfig) -> bool:
    """Whether a saved adapter is a plain LoRA with the rank and alpha of `config`."""
    saved = parse_object(read_text(folder / ADAPTER_SETTINGS), str(folder / ADAPTER_SETTINGS))
    is_plain = not (saved.get("use_rslora") or saved.get("use_dora"))
    return is_plain and (saved.get("r"), saved.get("lora_alpha")) == (config.rank, config.alpha)


def _saved_name(name: str) -> str:
    return f"base_model.model.{name}".replace(f".{_NAME}.", ".")
