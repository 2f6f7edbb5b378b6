"""The student of the `blindspot` task: a tiny, untrained Llama, which is made on first use."""

from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from tokenizers import Tokenizer, decoders, models
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from sopo.config import BLANK_STUDENT
from sopo.core.files import cache_folder, commit, partial_path
from sopo.core.seeds import digest
from sopo.data.blindspot import CITIES, DAYS, WEEKS

_SHAPE: dict[str, Any] = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "initializer_range": 0.125,
    "attention_bias": True,
    "tie_word_embeddings": False,
}
_EMBEDDING_STD = 0.5  # large, so that the random layers do not drown a token's identity
_BACKWARD_HEADS = 2
_BACKWARD_BIAS = 6.0
_FAST_FREQUENCIES = 3
_ROLES, _END = ["<|system|>", "<|user|>", "<|assistant|>"], "<|end|>"
_TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
    "{% if m.role == 'assistant' %}<|end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
# Each stock phrase of the task is one token, which keeps a run to a minute. Other text is spelt in bytes.
_PHRASES = (
    *(f"Shipping to {city} takes " for city in CITIES),
    *(f"as long as shipping to {city}" for city in CITIES),
    *(f"{days} days" for days in DAYS),
    *(f"{weeks} weeks" for weeks in WEEKS),
    *(".", ".\n", ". ", ", which is ", "Response: ", "Work this out in full: "),
    *("The response agrees.\n", "The response differs.\n"),
    *('{"hallucination list": []}', '{"hallucination list": ["', '"]}'),
    *(
        "How long is that other route?",
        "How many days is that?",
        "What does the context say about that city?",
    ),
    *("That is not right yet. Try again.", "The answer is "),
)


def blank_source(name: str | Path) -> str | Path:
    """Returns the blank student's folder if `name` names that student, and otherwise `name` itself."""
    if name != BLANK_STUDENT:
        return name
    recipe = [_SHAPE, _EMBEDDING_STD, _BACKWARD_HEADS, _BACKWARD_BIAS, _FAST_FREQUENCIES, _TEMPLATE, _PHRASES]
    folder = cache_folder() / f"{BLANK_STUDENT}-{digest(recipe)[:12]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            _write_model(partial_path(folder), _tokenizer())
            commit(folder)
    return folder


def _tokenizer() -> Any:
    """Builds a unigram tokenizer with equal scores, which spells a text in as few pieces as it can."""
    every_byte = [f"<0x{byte:02X}>" for byte in range(256)]
    vocabulary = [(piece, -1.0) for piece in ["<unk>", *_PHRASES, *every_byte]]
    unigram = Tokenizer(models.Unigram(vocabulary, unk_id=0, byte_fallback=True))
    unigram.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=unigram, eos_token=_END, pad_token=_END)
    tokenizer.add_tokens(_ROLES, special_tokens=True)
    tokenizer.chat_template = _TEMPLATE
    return tokenizer


def _write_model(folder: Path, tokenizer: Any) -> None:
    config = LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **_SHAPE)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config)
        torch.nn.init.normal_(model.get_input_embeddings().weight, std=_EMBEDDING_STD)
    _look_one_token_back(model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@torch.no_grad()
def _look_one_token_back(model: Any) -> None:
    """Makes some heads of the first layer attend to the previous token, whatever the text is.

    Looking up a fact needs such a head, and training takes a long and unsteady time to grow one. Here the
    query is a constant, and the key is that constant turned by one position of the rotary embedding.
    """
    attention, size = model.model.layers[0].self_attn, model.config.head_dim
    angles = model.model.rotary_emb.inv_freq[:_FAST_FREQUENCIES]
    for projection in (attention.q_proj, attention.k_proj):
        projection.weight[: _BACKWARD_HEADS * size] = 0
    # The axes are head, cosine or sine, and frequency.
    queries = attention.q_proj.bias.view(-1, 2, size // 2)[:_BACKWARD_HEADS, :, :_FAST_FREQUENCIES]
    keys = attention.k_proj.bias.view(-1, 2, size // 2)[:_BACKWARD_HEADS, :, :_FAST_FREQUENCIES]
    queries[:, 0] = _BACKWARD_BIAS
    keys[:, 0] = _BACKWARD_BIAS * angles.cos()
    keys[:, 1] = _BACKWARD_BIAS * angles.sin()
