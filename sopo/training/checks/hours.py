"""The device-hours of a config's RL steps, without the waits for the teacher."""

from typing import Any

import torch

from sopo.config import Config
from sopo.engines.sampling.kv_pool import head_size, key_heads
from sopo.training.checks.estimates import typical_tokens
from sopo.training.checks.shapes import student_shape
from sopo.training.checks.speeds import Speeds

H100 = Speeds("H100", 989e12, 3.35e12)  # NVIDIA's figures, for dense bf16


def update_flops(shape: Any, parameters: int, tokens: float, attended: float) -> float:
    """Returns the FLOPs of a forward and a backward pass, for tokens that attend to `attended` others."""
    attention = 2 * shape.num_hidden_layers * shape.num_attention_heads * head_size(shape) * attended
    return float(6 * tokens * (parameters + attention))


def device_hours(config: Config, parameters: int, prompt: float, dtype: torch.dtype, speeds: Speeds) -> float:
    """Estimates RL's hours. Arithmetic limits prompts and updates, and memory traffic limits writing."""
    shape = student_shape(config.student).get_text_config()
    own = typical_tokens(config)
    if config.student.form.writes_text:
        written, read = own * config.rollout.group_size, prompt
    else:  # A group's verdicts share one text, which is only read.
        written, read = 0, prompt + own
    flops = config.train.updates_per_batch * update_flops(shape, parameters, read + written, prompt + own / 2)
    flops += update_flops(shape, parameters, read, read / 2) / 3
    cached = 2 * shape.num_hidden_layers * key_heads(shape) * head_size(shape) * (prompt + own / 2)
    batch = min(config.sampler.max_batch, config.train.prompts_per_step * config.rollout.group_size)
    moved = written * (parameters / batch + cached) * dtype.itemsize
    seconds = float(flops / speeds.flops + moved / speeds.bytes)
    return config.train.steps * config.train.prompts_per_step * seconds / 3600
