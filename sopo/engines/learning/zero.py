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
