"""Faults for the self-test to find. Each replaces a function by its name, and fails if that name is gone.

`faults.py FOLDER` runs the vLLM check with the fault that SOPO_TEST_FAULT names, if any.
"""

import os
import sys
from functools import partialmethod
from pathlib import Path

import pytest


def attention_sees_the_next_token(patch):
    from sopo.engines import attention

    attend = attention.scaled_dot_product_attention

    def leaky(query, key, value, *arguments, **options):
        return attend(query, key, value.roll(-1, dims=-2), *arguments, **options)

    patch.setattr(attention, "scaled_dot_product_attention", leaky)


def sampler_keeps_its_weights(patch):
    patch.setattr("sopo.engines.sampling.sampler.TransformersSampler.load_weights", lambda *_: None)


def resume_forgets_the_optimiser(patch):
    from deepspeed import DeepSpeedEngine

    load = partialmethod(DeepSpeedEngine.load_checkpoint, load_module_only=True)
    patch.setattr(DeepSpeedEngine, "load_checkpoint", load)


def learner_crashes(patch):
    patch.setattr("deepspeed.initialize", lambda **_: os._exit(3))


def vllm_keeps_its_weights(patch):
    from sopo.config import SamplerConfig
    from sopo.engines.sampling.vllm_engine import prepare_vllm

    prepare_vllm(SamplerConfig(backend="vllm"))  # This sets what vLLM reads when it is imported.
    from vllm import LLMEngine

    call = LLMEngine.collective_rpc

    def deaf(engine, method, *arguments, **options):
        return None if method == "reload_weights" else call(engine, method, *arguments, **options)

    patch.setattr(LLMEngine, "collective_rpc", deaf)


def plant_from_environment():
    if name := os.environ.get("SOPO_TEST_FAULT"):
        globals()[name](pytest.MonkeyPatch())


if __name__ == "__main__":
    from sopo.selftest.learning import with_vllm
    from tests.support.serving import IN_PROCESS

    plant_from_environment()
    print(with_vllm(IN_PROCESS, Path(sys.argv[1])))
