"""The shape of a student. That of the shipped GPU configs is known, so their estimates need no download."""

from typing import Any

from transformers import Qwen3Config

from sopo.config import StudentConfig
from sopo.engines.loading import load_model_config

QWEN3_4B: dict[str, Any] = {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
}
_QWEN3_4B_NAMES = ("Qwen/Qwen3-4B", "Qwen/Qwen3-4B-Instruct-2507", "Qwen/Qwen3-4B-Thinking-2507")


def student_shape(student: StudentConfig) -> Any:
    """Returns a transformers config with the student's sizes."""
    if student.model in _QWEN3_4B_NAMES and not student.layers:
        return Qwen3Config(tie_word_embeddings=True, **QWEN3_4B)
    return load_model_config(student.model, student.layers)
