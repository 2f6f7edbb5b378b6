"""Memory and disk by arithmetic on the model's config. No weights are read."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from sopo.config import Config
from sopo.engines.learning import lora, zero
from sopo.engines.learning.learner import freeze_layers
from sopo.engines.learning.policy import CHUNK_LOGITS
from sopo.engines.loading import count_parameters, load_model_config
from sopo.engines.sampling.decoding import cache_tokens
from sopo.engines.sampling.kv_pool import head_size, key_heads

_ADAM_BYTES = 8
_CONTEXT_BYTES = 3e9  # the CUDA context, NCCL's buffers and the allocator's slack
_BUCKET_VALUES = 5e8  # DeepSpeed's default, for reducing gradients
_ROLLOUT_TOKEN_BYTES = 20  # its id, logprob and text
_TYPICAL_TOKENS = 1_700  # that the paper's student writes in an episode


@dataclass(frozen=True)
class Estimates:
    parameters: int
    trained: int
    active: int
    tensor_bytes: float  # at the update's peak, on each device
    sampling_bytes: float
    disk_bytes: float  # of checkpoints and models
    rollout_bytes: float

    @property
    def update_bytes(self) -> float:
        return self.tensor_bytes + _CONTEXT_BYTES


def estimate(config: Config, ranks: int, dtype: torch.dtype, on_gpu: bool = True) -> Estimates:
    shape = load_model_config(config.student.model, config.student.layers)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(shape)
        total, active = model.num_parameters(), count_parameters(model)
        if config.lora.rank:
            lora.add_adapter(model, config.lora, config.seed)
    freeze_layers(model, config.learner.frozen_layers)
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    stage, size, backend = zero.stage(config.learner, dtype), dtype.itemsize, config.sampler.backend
    whole = total * size
    optimiser = trained * (_ADAM_BYTES + (4 if stage else 0))  # ZeRO keeps fp32 master weights
    resident = whole / (ranks if stage == 3 else 1) + whole * (config.loss.kl > 0)
    if not config.learner.offload_optimizer:
        resident += optimiser / (ranks if stage else 1) + 4 * trained / (ranks if stage >= 2 else 1)
    if backend == "transformers" and (stage == 3 or config.lora.rank):
        resident += whole
    cache = 1e9 * config.sampler.cache_gb * (backend != "vllm-server")
    if backend == "transformers":  # it takes only what its sequences need
        most = config.sampler.max_batch * config.rollout.max_episode_tokens
        cache *= min(most / max(cache_tokens(shape, dtype, config.sampler.cache_gb), 1), 1)
    sampling = _CONTEXT_BYTES + resident + whole * (backend == "vllm") + cache
    update = resident + _BUCKET_VALUES * size * (stage > 0)
    update += _activation_bytes(config, shape.get_text_config(), size, on_gpu)
    # While one checkpoint is written, the kept ones remain, and each may name a best model of its own.
    copies = config.checkpoint.keep + 1
    models = copies + 1 + (config.sft is not None) + 2 * (backend == "vllm-server" and not config.lora.rank)
    if config.checkpoint.keep_all_best and config.eval.every:
        models += config.train.steps // config.eval.every
    disk = copies * (optimiser + trained * size) + models * whole
    episodes = config.train.steps * config.train.prompts_per_step * config.rollout.group_size
    rollouts = episodes * typical_tokens(config) * _ROLLOUT_TOKEN_BYTES
    return Estimates(total, trained, active, update, sampling, disk, rollouts)


def typical_tokens(config: Config) -> int:
    """Those of an episode after its prompt: the paper's mean, if the config allows so many."""
    turns = config.rollout.max_turns if config.has_teacher else 1
    return min(_TYPICAL_TOKENS, turns * config.rollout.max_turn_tokens)


def largest_pass(config: Config) -> int:
    return max(config.learner.micro_batch_tokens, config.rollout.max_episode_tokens * 5 // 4)


def _activation_bytes(config: Config, shape: Any, size: int, on_gpu: bool) -> float:
    """The backward pass peaks either in the head or in the last layer."""
    tokens, width, layers = largest_pass(config), shape.hidden_size, shape.num_hidden_layers
    inner = getattr(shape, "intermediate_size", None) or 4 * width
    queries, keys = (heads * head_size(shape) for heads in (shape.num_attention_heads, key_heads(shape)))
    normed = 2 * width + queries + keys  # each is kept in fp32 too
    layer = tokens * (4 * normed + size * (normed + 2 * width + 3 * queries + 4 * inner))
    # Every episode of a group has its own copy of its path's keys and values; a GPU has one for each head.
    path = max(config.learner.micro_batch_tokens, config.rollout.max_episode_tokens)
    layer += config.rollout.group_size * path * 2 * size * (queries if on_gpu else keys)
    recomputed = layers * config.learner.checkpointed_share * config.learner.gradient_checkpointing
    kept = recomputed * tokens * width * size + (layers - recomputed) * layer
    in_layer = layer * (recomputed == layers) + tokens * size * 2 * inner
    in_head = 4 * 4 * min(CHUNK_LOGITS, tokens * shape.vocab_size) + tokens * width * (4 + 3 * size)
    head_gradient = (4 + size) * shape.vocab_size * width * (not config.lora.rank)
    return float(kept + max(in_layer, in_head + head_gradient))
