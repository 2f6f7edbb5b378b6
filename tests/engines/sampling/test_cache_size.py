import pytest
import torch
from transformers import Qwen3Config, Qwen3VLConfig

from sopo.engines.sampling import cache_size
from sopo.engines.sampling.decoding import cache_tokens
from sopo.models.opening import open_sampler
from sopo.models.spec import DEFAULT_MAX_TOKENS, ModelSpec


@pytest.fixture
def gpu_with(monkeypatch):
    def pretend(free_gb):
        monkeypatch.setattr(cache_size, "has_gpu", lambda: True)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free_gb * 1e9, 85e9))

    return pretend


def test_an_h100_decodes_32_rows_of_qwen3_4b_at_once_and_a_small_gpu_keeps_8_gb(gpu_with, tmp_path):
    shape = Qwen3Config(
        hidden_size=2560,
        intermediate_size=9728,
        num_hidden_layers=36,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )
    shape.save_pretrained(tmp_path)
    gpu_with(84)
    gigabytes = cache_size.default_cache_gb(tmp_path, "bf16")
    assert cache_tokens(shape, torch.bfloat16, gigabytes) >= 32 * (3000 + DEFAULT_MAX_TOKENS)
    assert gigabytes < 84 - 8 - 15  # the weights, and room to work
    gpu_with(12)
    assert cache_size.default_cache_gb(tmp_path, "bf16") == 8


def test_a_frozen_model_gets_that_cache_unless_the_user_gives_one(gpu_with, tiny):
    def tokens(**options):
        return open_sampler(ModelSpec(model=tiny(), **options)).budget_tokens

    assert tokens() == tokens(cache_gb=8)
    gpu_with(40)
    assert tokens() == pytest.approx(28 * tokens(cache_gb=1), rel=1e-3)


def test_a_model_that_only_vllm_can_run_keeps_8_gb(gpu_with, tmp_path):
    Qwen3VLConfig().save_pretrained(tmp_path)
    gpu_with(84)
    assert cache_size.default_cache_gb(tmp_path, "bf16") == 8
