"""Random Qwen3 models, and a tokenizer that is made on the spot."""

from functools import cache
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from sopo.bench.workload import write_random_qwen3
from sopo.core.answer import format_answer
from sopo.data.synthetic import generate

_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def shape(width: int, inner: int, layers: int, heads: int, key_heads: int, head_size: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": head_size,
    }


QWEN3_600M = shape(1024, 3072, 28, 16, 8, 128) | {"vocab_size": 151_936}


@cache
def _trained_bpe() -> str:
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    texts = [f"user assistant {e.context} {e.response} {format_answer(e.quotes)}" for e in generate(100)]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    bpe.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=700, initial_alphabet=alphabet, show_progress=False)
    )
    return str(bpe.to_str())


def make_tokenizer() -> Any:
    """Returns a small tokenizer. As in Qwen3's, its think tags are added tokens that are not special."""
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained_bpe()), eos_token="<|im_end|>", pad_token="<|im_end|>"
    )
    tokenizer.add_tokens(["<|im_start|>"], special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = _TEMPLATE
    return tokenizer


def write_model(folder: Path, settings: dict[str, Any]) -> str:
    make_tokenizer().save_pretrained(folder)
    return write_random_qwen3(folder, str(folder), settings)
