"""Memory and disk by arithmetic on the model's config. No weights are read."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from sopo.config import Config
from sopo.engines.learning import lora, zero
from sopo.engines.learning.learner import freeze_layers
from sopo.engines.learning.policy import chunk_tokens
from sopo.engines.loading import count_parameters
from sopo.engines.sampling.decoding import cache_tokens
from sopo.engines.sampling.kv_pool import head_size, key_heads
from sopo.training.checks.shapes import student_shape

_ADAM_BYTES = 8
_CONTEXT_BYTES = 3e9  # This covers the CUDA context, NCCL's buffers and the allocator's slack.
_BUCKET_VALUES = 5e8  # DeepSpeed's default, for reducing gradients
_ROLLOUT_TOKEN_BYTES = 20  # A stored token takes this for its id, logprob and text.
_TYPICAL_TOKENS = 1_700  # The paper's student writes this many in an episode.


@dataclass(frozen=True)
class Estimates:
    parameters: int
    trained: int
    active: int
    tensor_bytes: float  # The tensors on each device at the update's peak.
    sampling_bytes: float
    disk_bytes: float  # The checkpoints and models on disk.
    rollout_bytes: float

    @property
    def update_bytes(self) -> float:
        return self.tensor_bytes + _CONTEXT_BYTES


def estimate(config: Config, ranks: int, dtype: torch.dtype, on_gpu: bool = True) -> Estimates:
    shape = student_shape(config.student)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(shape)
        total, active = model.num_parameters(), count_parameters(model)
        if config.lora.rank:
            lora.add_adapter(model, config.lora, config.seed)
    freeze_layers(model, config.learner.frozen_layers)
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    stage, size, backend = zero.stage(config.learner, dtype), dtype.itemsize, config.sampler.backend
    model_bytes = total * size
    master_bytes = 4 if stage else 0  # ZeRO keeps a copy of the weights in fp32.
    optimiser = trained * (_ADAM_BYTES + master_bytes)

    # This stays on a device through both sampling and the update.
    resident = model_bytes / ranks if stage == 3 else model_bytes
    if config.loss.kl:
        resident += model_bytes
    if not config.learner.offload_optimizer:
        resident += optimiser / ranks if stage else optimiser
        resident += 4 * trained / ranks if stage >= 2 else 4 * trained  # These are the gradients.
    if backend == "transformers" and (stage == 3 or config.lora.rank):
        resident += model_bytes  # The sampler cannot share the trainer's tensors.

    sampling = _CONTEXT_BYTES + resident + _sampler_bytes(config, shape, dtype, model_bytes)
    update = resident + _activation_bytes(config, shape.get_text_config(), size, on_gpu)
    if stage:
        update += _BUCKET_VALUES * size

    checkpoints = config.checkpoint.keep + 1  # While one is written, the kept ones remain.
    disk = checkpoints * (optimiser + trained * size) + _saved_models(config, checkpoints) * model_bytes
    episodes = config.train.steps * config.train.prompts_per_step * config.rollout.group_size
    rollouts = episodes * typical_tokens(config) * _ROLLOUT_TOKEN_BYTES
    return Estimates(total, trained, active, update, sampling, disk, rollouts)


def _sampler_bytes(config: Config, shape: Any, dtype: torch.dtype, model_bytes: int) -> float:
    """Returns the memory that the sampler takes on a training device."""
    cache = 1e9 * config.sampler.cache_gb
    if config.sampler.backend == "vllm-server":
        return 0.0
    if config.sampler.backend == "vllm":
        return model_bytes + cache
    # The transformers sampler takes only as much of its cache as its sequences need.
    needed_tokens = config.sampler.max_batch * config.rollout.max_episode_tokens
    return cache * min(needed_tokens / max(cache_tokens(shape, dtype, config.sampler.cache_gb), 1), 1)


def _saved_models(config: Config, checkpoints: int) -> int:
    """Returns the most whole models that the run folder holds at one time."""
    models = checkpoints + 1  # Each checkpoint may name a best model of its own, beside the final one.
    if config.sft:
        models += 1
    if config.sampler.backend == "vllm-server" and not config.lora.rank:
        models += 2  # The servers load each new policy from a folder.
    if config.checkpoint.keep_all_best and config.eval.every:
        models += config.train.steps // config.eval.every
    return models


def typical_tokens(config: Config) -> int:
    """Returns an episode's length after its prompt: the paper's mean, if the config allows so many."""
    turns = config.rollout.max_turns if config.has_teacher else 1
    return min(_TYPICAL_TOKENS, turns * config.rollout.max_turn_tokens)


def largest_pass(config: Config) -> int:
    return max(config.learner.micro_batch_tokens, config.rollout.max_episode_tokens * 5 // 4)


def _activation_bytes(config: Config, shape: Any, size: int, on_gpu: bool) -> float:
    """Returns the activations' memory at its peak, in the backward pass of the head or of the last layer."""
    tokens, width, layers = largest_pass(config), shape.hidden_size, shape.num_hidden_layers
    inner = getattr(shape, "intermediate_size", None) or 4 * width
    queries = shape.num_attention_heads * head_size(shape)
    keys = key_heads(shape) * head_size(shape)
    normed = 2 * width + queries + keys  # Each is kept in fp32 too.
    layer = tokens * (4 * normed + size * (normed + 2 * width + 3 * queries + 4 * inner))
    # Every episode of a group has its own copy of its path's keys and values.
    # A GPU without flash attention, as in fp32, has one for each query head.
    path = max(config.learner.micro_batch_tokens, config.rollout.max_episode_tokens)
    layer += config.rollout.group_size * path * 2 * size * (queries if on_gpu and size == 4 else keys)
    recomputed = layers * config.learner.checkpointed_share if config.learner.gradient_checkpointing else 0
    kept = recomputed * tokens * width * size + (layers - recomputed) * layer
    in_layer = tokens * size * 2 * inner
    if recomputed == layers:  # Otherwise the last layer is among those that are kept.
        in_layer += layer
    logits = min(chunk_tokens(shape.vocab_size, on_gpu), tokens) * shape.vocab_size
    in_head = 4 * 4 * logits + tokens * width * (4 + 3 * size)
    if not config.lora.rank:  # The head's own gradient is needed too.
        in_head += (4 + size) * shape.vocab_size * width
    return float(kept + max(in_layer, in_head))
