"""Memory, disk and FLOPs by arithmetic on the model's config. No weights are read."""

from dataclasses import dataclass

import torch
from transformers import AutoModelForCausalLM

from sopo.config import Config
from sopo.engines import lora, zero
from sopo.engines.decoding import cache_tokens
from sopo.engines.learner import freeze_layers
from sopo.engines.models import count_parameters, load_model_config
from sopo.engines.policy import CHUNK_LOGITS

_ADAM_BYTES = 8
_BUFFER_BYTES = 4e9  # the CUDA context, NCCL's buffers and DeepSpeed's buckets


@dataclass(frozen=True)
class Estimates:
    parameters: int
    trained: int
    active: int
    update_bytes: float  # on each GPU
    sampling_bytes: float
    disk_bytes: float


def estimate(config: Config, ranks: int, dtype: torch.dtype) -> Estimates:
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
    resident = _BUFFER_BYTES + whole / (ranks if stage == 3 else 1) + whole * (config.loss.kl > 0)
    gradients = 4 * trained / (ranks if stage >= 2 else 1)
    if config.learner.offload_optimizer:
        gradients = 0
    else:
        resident += optimiser / (ranks if stage else 1)
    if backend == "transformers" and (stage == 3 or config.lora.rank):
        resident += whole
    sampling = resident + gradients + whole * (backend == "vllm")
    cache = 1e9 * config.sampler.cache_gb * (backend != "vllm-server")
    if backend == "transformers":  # it takes only what its sequences need
        most = config.sampler.max_batch * config.rollout.max_episode_tokens
        cache *= min(most / max(cache_tokens(shape, dtype, config.sampler.cache_gb), 1), 1)
    sampling += cache
    update = resident + gradients + _activation_values(config, shape.get_text_config()) * size
    # While one checkpoint is written, the kept ones remain, and each may name a best model of its own.
    copies = config.checkpoint.keep + 1
    models = copies + 1 + (config.sft is not None) + 2 * (backend == "vllm-server" and not config.lora.rank)
    if config.checkpoint.keep_all_best and config.eval.every:
        models += config.train.steps // config.eval.every
    disk = copies * (optimiser + trained * size) + models * whole
    return Estimates(total, trained, active, update + 4 * 4 * CHUNK_LOGITS, sampling, disk)


def _activation_values(config: Config, shape: object) -> float:
    """For the largest pass that the config allows."""
    tokens = max(config.learner.micro_batch_tokens, 1.25 * config.rollout.max_episode_tokens)
    width, layers = (int(getattr(shape, name)) for name in ("hidden_size", "num_hidden_layers"))
    in_a_layer = 18 * width + 4 * (getattr(shape, "intermediate_size", None) or 4 * width)
    recomputed = layers * config.learner.checkpointed_share * config.learner.gradient_checkpointing
    # The backward pass holds one more layer's values, and their gradients.
    return tokens * (recomputed * width + (layers - recomputed + 2) * in_a_layer)
