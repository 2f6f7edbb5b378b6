"""What both trainers are given, and what is measured of them."""

import math
import resource
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3Config

from sopo.config import LearnerConfig, Precision
from sopo.core.chat import user
from sopo.core.example import Example
from sopo.core.prompts import student_prompt
from sopo.core.seeds import derive_random
from sopo.data.sources import load_examples
from sopo.engines.devices import device, dtype_of, has_gpu
from sopo.engines.loading import load_renderer
from sopo.engines.matmul import product
from sopo.engines.sampling.kv_pool import head_size

SMALL_QWEN3 = {
    "hidden_size": 512,
    "intermediate_size": 1536,
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
TINY_QWEN3 = {
    "hidden_size": 64,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 151_936,
}


@dataclass(frozen=True)
class Workload:
    model: str
    prompts: list[str]  # Each is used once, as one user message.
    answer_tokens: int
    precision: Precision
    prompts_per_step: int = 1
    group_size: int = 8
    checkpointed_share: float = 0.0  # The share of our layers that use gradient checkpointing.
    lora_rank: int = 0  # With a rank, both train LoRA adapters on every linear layer but the head.
    onednn: bool = True
    warm_up_tokens: int | None = None  # The longest turn of the first step.
    # For episodes of several turns, this has each member's turn lengths.
    turn_tokens: list[list[int]] = field(default_factory=list)
    teacher_seconds: float = 0.0
    vllm_args: dict[str, Any] | None = None  # With these, both sample with vLLM.

    @property
    def steps(self) -> int:
        return len(self.prompts) // self.prompts_per_step

    def scripts(self, step: int) -> list[list[int]]:
        """Returns for each member of a group the lengths of its turns."""
        limit = self.warm_up_tokens if step == 0 and self.warm_up_tokens else self.answer_tokens
        scripts = self.turn_tokens or [[self.answer_tokens]] * self.group_size
        return [[min(length, limit) for length in script] for script in scripts]

    @property
    def sampled_tokens(self) -> list[int]:
        return [self.prompts_per_step * sum(map(sum, self.scripts(step))) for step in range(self.steps)]


@dataclass
class Timing:
    """One entry a step; the first step is a warm-up."""

    sampling: list[float] = field(default_factory=list)
    update: list[float] = field(default_factory=list)
    sampled_tokens: list[int] = field(default_factory=list)
    idle: list[float] = field(default_factory=list)  # Seconds of sampling in which no answer was written.
    loss: list[float] = field(default_factory=list)
    peak_gb: float = 0.0

    def add_supervised(self, seconds: float, loss: float) -> None:
        self.sampling.append(0.0)
        self.sampled_tokens.append(0)
        self.update.append(seconds)
        self.loss.append(loss)


def unequal_turns(longest: int, turns: int, members: int = 8) -> list[list[int]]:
    """Returns each member's turn lengths. A turn shuffles a geometric series from `longest` / 16 upwards."""
    lengths = [math.ceil(longest / 16 ** (member / (members - 1))) for member in range(members)]
    by_turn = [derive_random("turn", turn).sample(lengths, members) for turn in range(turns)]
    return [list(script) for script in zip(*by_turn, strict=True)]


def learner_config(micro_batch_tokens: int, checkpointed_share: float) -> LearnerConfig:
    return LearnerConfig(
        zero_stage=0,
        micro_batch_tokens=micro_batch_tokens,
        gradient_checkpointing=checkpointed_share > 0,
        checkpointed_share=checkpointed_share or 1,
    )


def arbitrary_reward(ids: list[int]) -> float:
    """Returns a reward that differs between samples, so that no group ties and is dropped."""
    return derive_random(str(ids)).random()


def choose_prompts(source: str, model: str, tokens: int, count: int) -> list[str]:
    """Returns the prompts nearest to `tokens` in length, each with a context of its own."""
    renderer, prompt = load_renderer(model), student_prompt("reasoning")

    def length(example: Example) -> int:
        return len(renderer.prompt([user(prompt.fill(example))]))

    examples = list({example.source_id: example for example in load_examples(source)}.values())
    chosen = sorted(examples, key=lambda example: abs(length(example) - tokens))[:count]
    for index, example in enumerate(chosen):
        others = derive_random(index).sample(examples, len(examples))
        while others and length(example) < 0.95 * tokens:  # Generated records are far too short.
            example = replace(example, context=f"{example.context}\n\n{others.pop().context}")
        chosen[index] = example
    return [prompt.fill(example) for example in chosen]


def write_random_qwen3(folder: Path, tokenizer_name: str, shape: dict[str, Any]) -> str:
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    settings: dict[str, Any] = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, **shape}
    config = Qwen3Config(tie_word_embeddings=True, max_position_embeddings=32_768, **settings)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def clock() -> float:
    if has_gpu():
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_gb() -> float:
    """Returns the peak memory of the GPU if there is one, or else of this process."""
    if has_gpu():
        return torch.cuda.max_memory_allocated() / 1e9
    if sys.platform == "linux":  # getrusage would include the parent's peak
        return process_peak_gb("self")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def process_peak_gb(process: int | str) -> float:
    """Returns the most memory that a Linux process has held so far, with the mapped files that it read."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def matrix_speed(precision: Precision) -> float:
    """Returns the FLOP/s of the fastest of twenty large products, by torch's default kernel and ours."""
    size = 8192 if has_gpu() else 2048
    matrix = torch.randn(size, size, dtype=dtype_of(precision), device=device())
    seconds = []
    for multiply in [lambda a, b: a @ b, product] * 10:
        started = clock()
        multiply(matrix, matrix)
        seconds.append(clock() - started)
    return 2 * size**3 / min(seconds)


def needed_flops(config: Any, prompt: float, answer: int, samples: int) -> float:
    """Returns a group's FLOPs if nothing is computed twice: one pass to sample, and three to update."""
    queries = config.num_attention_heads * head_size(config)
    keys = config.num_key_value_heads * head_size(config)
    layer = config.hidden_size * (2 * queries + 2 * keys + 3 * config.intermediate_size)
    attended = prompt**2 / 2 + samples * answer * (prompt + answer / 2)
    body = config.num_hidden_layers * (layer * (prompt + samples * answer) + 2 * queries * attended)
    return float(4 * 2 * (body + config.vocab_size * config.hidden_size * samples * answer))
