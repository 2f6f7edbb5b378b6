"""Turns the learner's settings into DeepSpeed's."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import deepspeed
import torch
from deepspeed.runtime.zero.partition_parameters import DeepSpeedTensorOverride
from torch import Tensor
from transformers.integrations.deepspeed import HfDeepSpeedConfig, unset_hf_deepspeed_config

from sopo.config import LearnerConfig
from sopo.engines.devices import has_gpu

deepspeed.utils.logger.setLevel(logging.ERROR)
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # would need a compiler and a minute
# DeepSpeed calls two collectives by names that torch 2.13 deprecates, on every pass.
warnings.filterwarnings(
    "ignore", r"`torch\.distributed\.(all_gather_into|reduce_scatter)_tensor` is deprecated", FutureWarning
)


def stage(config: LearnerConfig, dtype: torch.dtype) -> int:
    """Returns the ZeRO stage to run, which is at least 2 in bf16 and with an offloaded optimiser.

    In bf16 a step of 1e-6 rounds to nothing without fp32 master weights, which stage 0 lacks.
    Stage 1 has them, but crashes on a zero gradient.
    """
    if dtype == torch.bfloat16 or config.offload_optimizer:
        return max(config.zero_stage, 2)
    return config.zero_stage


def settings(config: LearnerConfig, dtype: torch.dtype) -> dict[str, Any]:
    zero: dict[str, Any] = {"stage": stage(config, dtype)}
    if config.offload_optimizer:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": has_gpu()}
    return {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": config.max_grad_norm if zero["stage"] else 0.0,
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
        "bf16": {"enabled": dtype == torch.bfloat16},
        "data_types": {"grad_accum_dtype": "fp32"},
        "managed_gradient_accumulation": False,  # the number of passes differs from step to step
    }


def sum_passes_in_fp32(optimizer: Any) -> None:
    """Makes ZeRO-2 add up the gradients of a step's passes in fp32, as `settings` asks.

    DeepSpeed 0.19.6 adds them in bf16, where a large sum swallows a small term. These functions replace
    the two methods that do so. DeepSpeed 0.19.9 has mended the fault, and calls neither in bf16.
    """
    gradients_of = optimizer.get_all_grad_tensors

    def terms_of_the_sum(weights: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
        # A sum is widened only when there is something to add, so a step of one pass copies nothing.
        for group, group_weights in enumerate(optimizer.params_in_partition):
            sums = optimizer.all_grad_tensors.get(group)
            if sums and group_weights is weights:
                sums[:] = [each.to(dtype) for each in sums]
        return list(gradients_of(weights, dtype))

    def add_to_offloaded_sum(weight: Any) -> None:
        sums, key = optimizer.accumulated_grads_in_cpu, optimizer.get_param_id(weight)
        if key not in sums:
            sums[key] = torch.zeros(weight.numel(), dtype=torch.float32, pin_memory=has_gpu())
        total = weight.grad.flatten().float()
        if optimizer.micro_step_id > 0:  # otherwise the sum is still that of the last step
            total += sums[key].to(total.device, non_blocking=True)
        sums[key].copy_(total, non_blocking=True)

    optimizer.get_all_grad_tensors = terms_of_the_sum
    optimizer.async_accumulate_grad_in_cpu_via_gpu = add_to_offloaded_sum


@contextmanager
def sharded_loading(config: LearnerConfig, dtype: torch.dtype) -> Iterator[None]:
    """At stage 3, divides any model that loads in this block among the ranks, so it is never whole."""
    active = HfDeepSpeedConfig(settings(config, dtype))  # transformers holds it by a weak reference
    # Left alone, zero.Init gives every new tensor the weights' dtype, even the rotary frequencies, which
    # in bf16 are radians off at long distances. Transformers calls it with no way to say otherwise.
    init = deepspeed.zero.Init
    deepspeed.zero.Init = partial(init, tensor_overrides=[DeepSpeedTensorOverride.device])
    try:
        yield
    finally:
        deepspeed.zero.Init = init
        unset_hf_deepspeed_config()
        del active
