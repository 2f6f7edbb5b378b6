"""How vLLM is set up inside the process."""

import asyncio

import pytest

from sopo.config import SamplerConfig
from sopo.core.concurrency import gather
from sopo.engines.ranks import join_ranks
from sopo.engines.sampling.vllm_engine import VllmSampler
from sopo.rl.sampling import Request
from tests.support.serving import ENGINE

pytestmark = pytest.mark.vllm

BLOCK = 128  # tokens


@pytest.fixture(scope="module")
def sampler(tiny):
    """An engine whose cache has four blocks. vLLM keeps a fifth for itself."""
    arguments = ENGINE | {"block_size": BLOCK, "num_gpu_blocks_override": 5, "max_model_len": 2 * BLOCK}
    config = SamplerConfig(backend="vllm", cache_gb=0.05, vllm_args=arguments)
    return VllmSampler(tiny(), "fp32", config, join_ranks())


def test_a_step_takes_as_many_tokens_as_in_vllms_own_batch_interface(sampler):
    from vllm import EngineArgs
    from vllm.config import SchedulerConfig
    from vllm.usage.usage_lib import UsageContext

    tokens_by_use, _ = EngineArgs.get_batch_defaults(world_size=1)
    ours = sampler._engine.vllm_config.scheduler_config.max_num_batched_tokens
    assert ours == tokens_by_use[UsageContext.LLM_CLASS] > SchedulerConfig.DEFAULT_MAX_NUM_BATCHED_TOKENS


def test_the_user_is_told_when_a_full_cache_preempts_requests(sampler, capfd):
    def grow_into_a_second_block(count):
        requests = [Request([index + 1] * (BLOCK - 4), 12, index) for index in range(count)]
        samples = asyncio.run(gather(map(sampler.sample, requests)))
        assert [len(sample.ids) for sample in samples] == [12] * count
        return capfd.readouterr().err.count("cache is full")

    assert (grow_into_a_second_block(2), sampler.preemptions) == (0, 0)
    assert grow_into_a_second_block(4) == 1
    assert sampler.preemptions > 0
