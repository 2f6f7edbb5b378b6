"""Loading transformers models and their chat templates."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Regex, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from sopo.config import Precision
from sopo.core.errors import InputError
from sopo.engines.adapters import merged_folder
from sopo.engines.attention import IMPLEMENTATION, shares_prefixes
from sopo.engines.blank import blank_source
from sopo.engines.devices import dtype_of, has_gpu
from sopo.engines.matmul import use_fastest_products
from sopo.rl.render import Renderer

transformers.utils.logging.disable_progress_bar()

_CUT_SCALE = 0.15
_STOCK_PIECES = 4  # that a blank tokenizer may hold beside its special tokens


@contextmanager
def loading(name: str | Path) -> Iterator[None]:
    """Turns a failure to load the model into an InputError that names it."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load {name} as a model folder or Hugging Face id: {cause}") from None


@contextmanager
def quietly() -> Iterator[None]:
    """Silences transformers, which would list every weight that is left out or new."""
    verbosity = transformers.utils.logging.get_verbosity()
    transformers.utils.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.utils.logging.set_verbosity(verbosity)


def model_source(name: str | Path) -> str | Path:
    """Returns what an engine loads for a name. The blank student and an adapter each stand for a folder."""
    with loading(name):
        return merged_folder(name) or blank_source(name)


def load_model_config(name: str | Path, layers: int = 0, revision: str | None = None) -> Any:
    """Returns a model's config. With `layers`, it describes the model cut down to that many."""
    with loading(name):
        config = AutoConfig.from_pretrained(name if revision else model_source(name), revision=revision)
    if not layers:
        return config
    text = config.get_text_config()
    if layers < text.num_hidden_layers:
        if getattr(text, "layer_types", None):
            text.layer_types = text.layer_types[:layers]
        text.num_hidden_layers = layers
    return config


def save_cut_model(name: str | Path, layers: int, folder: Path) -> None:
    """Saves a model's lowest `layers` layers as an ordinary model, which every engine can load."""
    with loading(name), quietly():
        shape = load_model_config(name, layers)
        model = AutoModelForCausalLM.from_pretrained(model_source(name), config=shape)
    # The head never read this layer, and at full scale its first verdicts would be wrong with certainty.
    if shares_prefixes(model.config) and layers < load_model_config(name).num_hidden_layers:
        model.model.norm.weight.data *= _CUT_SCALE
    model.save_pretrained(folder)


def load_tokenizer(name: str | Path, **options: Any) -> Any:
    """Loads a tokenizer, but refuses the blank one that transformers makes when its files are missing."""
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + _STOCK_PIECES:
        raise InputError(
            f"{name} has no tokenizer files, so no text could be read; copy them from its source"
        )
    return tokenizer


def load_text_tokenizer(name: str | Path, revision: str | None = None) -> Any:
    """Loads a tokenizer that reads a spelled-out special token, such as a separator, as plain text."""
    tokenizer = load_tokenizer(name, revision=revision, split_special_tokens=True)
    # That option misses special tokens that are also ordinary pieces of the vocabulary, as DeBERTa's are.
    # Those are split after their first character.
    whole = [
        token
        for token, index in zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True)
        if index != tokenizer.unk_token_id and index in tokenizer.encode(token, add_special_tokens=False)
    ]
    if whole and tokenizer.is_fast:
        starts = "|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in whole)
        backend = tokenizer.backend_tokenizer
        steps = [backend.pre_tokenizer, pre_tokenizers.Split(Regex(starts), "isolated")]
        backend.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
    return tokenizer


def load_renderer(name: str | Path, thinking: bool = True) -> Renderer:
    config = load_model_config(name).get_text_config()
    with loading(name):
        tokenizer = load_tokenizer(model_source(name))
    window = getattr(config, "max_position_embeddings", tokenizer.model_max_length)
    return Renderer(tokenizer, window, thinking, _stop_ids(name, config))


def encoder_window(config: Any, tokenizer: Any) -> int:
    """Returns how many tokens an encoder can read.

    If the tokenizer states no limit, it leaves out two positions, which RoBERTa and its like reserve.
    """
    positions: int = getattr(config, "max_position_embeddings", 512)
    return int(tokenizer.model_max_length) if tokenizer.model_max_length <= positions else positions - 2


def _stop_ids(name: str | Path, config: Any) -> list[int]:
    """Returns the tokens at which transformers' own `generate` would stop."""
    with suppress(OSError):  # the file is optional
        config = GenerationConfig.from_pretrained(model_source(name))
    ids = getattr(config, "eos_token_id", None)
    return [ids] if isinstance(ids, int) else ids or []


def load_model(name: str | Path, precision: Precision) -> Any:
    """Loads a language model on the CPU, without dropout, so that learner and sampler agree."""
    config = load_model_config(name)
    if hasattr(config, "attention_dropout"):
        config.attention_dropout = 0.0
    attention = IMPLEMENTATION if shares_prefixes(config) else None
    with loading(name):
        model, report = AutoModelForCausalLM.from_pretrained(
            model_source(name),
            config=config,
            dtype=dtype_of(precision),
            attn_implementation=attention,
            output_loading_info=True,
        )
    if report["missing_keys"]:
        raise InputError(f"{name} has no weights for {min(report['missing_keys'])}")
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    if not has_gpu():
        use_fastest_products(model)
    return model


def count_parameters(model: Any) -> int:
    """Counts the parameters that one token uses. In a mixture of experts, only the chosen experts count."""
    config = model.config
    experts = getattr(config, "num_experts", 0) or getattr(config, "num_local_experts", 0)
    chosen_share = config.num_experts_per_tok / experts if experts else 1
    counts = []
    for name, weight in model.named_parameters():
        size = getattr(weight, "ds_numel", weight.numel())  # ZeRO-3 keeps the real size in `ds_numel`
        counts.append(size * chosen_share if ".experts." in name else size)
    return round(sum(counts))
