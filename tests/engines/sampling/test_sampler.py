import asyncio
import random
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from transformers import GenerationConfig

from sopo import SopoError
from sopo.config import SamplerConfig
from sopo.core.chat import TooLong
from sopo.core.concurrency import gather
from sopo.engines import matmul
from sopo.engines.sampling.sampler import TransformersSampler
from sopo.rl.sampling import Request
from tests.support.models import SMOLLM2, stock_logprobs, stock_model

BYTES_A_TOKEN = 256


def ids(count, seed=0):
    return random.Random(seed).choices(range(600), k=count)


def make(folder, **limits):
    return TransformersSampler(folder, "fp32", SamplerConfig(**limits))


def sample(sampler, requests):
    return asyncio.run(gather(map(sampler.sample, requests)))


def assert_follows(model, request, result):
    everything = request.ids + result.ids
    expected = stock_logprobs(
        model, everything, range(len(request.ids), len(everything)), request.temperature
    )
    assert result.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


async def episode(sampler, group, member, temperature=1.0):
    """Three turns of uneven length, which leave and join the batch at different times."""
    history, turns = ids(30 + group, group), []
    for turn in range(3):
        seed = 100 * group + 10 * member + turn
        request = Request(history, 2 + seed % 7, seed, str(group), temperature, may_continue=turn < 2)
        turns.append((request, await sampler.sample(request)))
        for _ in range(9 * member):
            await asyncio.sleep(0)
        history = history + turns[-1][1].ids + ids(5, seed)
    return turns


@pytest.mark.parametrize("kind", ["qwen3", "llama", "gemma2", pytest.param(SMOLLM2, marks=pytest.mark.slow)])
def test_greedy_output_equals_generate(tiny, kind):
    folder = SMOLLM2 if kind == SMOLLM2 else tiny(kind)
    model = stock_model(folder).float()
    prompts = [ids(40), ids(40), ids(25) + ids(9, 1), ids(1, 2), ids(300, 3)]
    stop = frozenset([model.config.eos_token_id])
    results = sample(make(folder, max_batch=4), [Request(p, 12, 0, "g", 0.0, stop_ids=stop) for p in prompts])
    assert results[0].ids == results[1].ids
    for prompt, result in zip(prompts[1:], results[1:], strict=True):
        inputs = torch.tensor([prompt])
        expected = model.generate(
            inputs, attention_mask=torch.ones_like(inputs), max_new_tokens=12, do_sample=False
        )
        assert prompt + result.ids == expected[0].tolist()


@pytest.mark.parametrize("temperature", [1.0, 0.1], ids=["apart", "mostly twins"])
@pytest.mark.parametrize(("max_batch", "budget"), [(64, 10_000), (3, 10_000), (64, 160), (64, 75)])
def test_multi_turn_logprobs_are_the_models_within_any_budget(tiny, max_batch, budget, temperature):
    sampler = make(tiny(), max_batch=max_batch, cache_gb=budget * BYTES_A_TOKEN / 1e9)
    step, used = sampler.decoder.step, []

    def watched_step():
        logits = step()
        used.append((sampler.decoder.cached_tokens, len(logits)))
        return logits

    sampler.decoder.step = watched_step
    episodes = asyncio.run(gather(episode(sampler, g, m, temperature) for g in range(3) for m in range(4)))
    model = stock_model(tiny())
    for turns in episodes:
        for request, result in turns:
            assert_follows(model, request, result)
    assert all(tokens <= budget and rows <= max_batch for tokens, rows in used)


def test_the_products_for_few_rows_give_the_models_logprobs(tiny, monkeypatch):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN")
    monkeypatch.setattr(matmul, "streams_weights", lambda: True)
    monkeypatch.setattr(matmul, "_LARGE_WEIGHT", 0)
    sampler, onednn, first_operands = make(tiny()), matmul._onednn, []
    monkeypatch.setattr(matmul, "_onednn", lambda a, *rest: first_operands.append(a) or onednn(a, *rest))
    requests = [Request(ids(40), 3 + seed, seed, "group") for seed in range(6)]
    for request, result in zip(requests, sample(sampler, requests), strict=True):
        assert_follows(stock_model(tiny()), request, result)
    assert any(isinstance(operand, torch.nn.Parameter) for operand in first_operands)


def test_no_token_is_computed_twice(tiny):
    sampler = make(tiny())
    episodes = asyncio.run(gather(episode(sampler, 0, member) for member in range(8)))
    final = [turns[-1][0].ids + turns[-1][1].ids for turns in episodes]
    assert sampler.computed_tokens <= 30 + sum(len(sequence) - 30 - 1 for sequence in final)
    sampler.release("0")
    assert sampler.decoder.cached_tokens == 0


def test_jobs_that_arrive_one_by_one_share_their_instructions(tiny):
    sampler = make(tiny())
    chance = [[1, 2, 3], [1, 2, 4], [1, 5, 6], [7, 8, 9], [10, 11, 12]]  # The first ones begin alike.
    requests = [Request(ids(200) + ending, 40, 0, "group") for ending in chance]

    async def one_by_one():
        tasks = []
        for count, request in enumerate(requests, 1):
            tasks.append(asyncio.create_task(sampler.sample(request)))
            while len(sampler.decoder.jobs) < count:
                assert not tasks[0].done()
                await asyncio.sleep(0)
        return await asyncio.gather(*tasks)

    for request, result in zip(requests, asyncio.run(one_by_one()), strict=True):
        assert_follows(stock_model(tiny()), request, result)
    assert sampler.computed_tokens <= 2 * 200 + 5 * 43


def test_an_unlike_running_job_does_not_stop_others_from_sharing(tiny):
    sampler = make(tiny())

    async def one_and_then_many():
        first = asyncio.create_task(sampler.sample(Request(ids(3) + ids(20, 1), 30, 0, "group")))
        while not sampler.decoder.jobs:
            await asyncio.sleep(0)
        await gather(sampler.sample(Request([*ids(200), n, 9], 2, 0, "group")) for n in range(8))
        await first

    asyncio.run(one_and_then_many())
    assert sampler.computed_tokens < 2 * 200


def test_under_a_tight_budget_later_turns_go_before_new_groups(tiny):
    async def group(sampler, name):
        await gather(episode(sampler, name, member) for member in range(2))
        sampler.release(str(name))

    ample, tight = make(tiny()), make(tiny(), cache_gb=300 * BYTES_A_TOKEN / 1e9)
    for sampler in (ample, tight):
        asyncio.run(gather(group(sampler, name) for name in range(16)))
    assert tight.computed_tokens < 1.45 * ample.computed_tokens


def test_sampling_goes_on_while_an_episode_waits(tiny):
    sampler = make(tiny())

    async def run():
        long = asyncio.ensure_future(sampler.sample(Request(ids(5), 40, 1)))
        await sampler.sample(Request(ids(5), 2, 2))
        await sampler.sample(Request(ids(9), 2, 3))
        assert not long.done()
        return await long

    assert len(asyncio.run(run()).ids) == 40


def test_a_seed_gives_its_own_tokens_whatever_else_is_in_the_batch(tiny):
    requests = [Request(ids(20), 10, seed, "g") for seed in range(8)]
    together = [result.ids for result in sample(make(tiny()), requests)]
    assert together == [result.ids for result in sample(make(tiny(), max_batch=1), requests)]
    assert len(set(map(tuple, together))) == 8


def test_tokens_are_drawn_with_the_models_probabilities(tiny):
    counts = Counter(
        r.ids[0] for r in sample(make(tiny()), [Request([5], 1, seed, "", 0.3) for seed in range(3000)])
    )
    top = (stock_model(tiny())(torch.tensor([[5]])).logits[0, 0] / 0.3).softmax(-1).topk(5)
    assert [counts[token] / 3000 for token in top.indices.tolist()] == pytest.approx(
        top.values.tolist(), abs=0.03
    )


def test_the_checkpoints_sampling_settings_are_not_inherited(tiny, tmp_path):
    shutil.copytree(tiny(), tmp_path, dirs_exist_ok=True)
    GenerationConfig(do_sample=True, top_k=20, top_p=0.8, repetition_penalty=1.1).save_pretrained(tmp_path)
    request = Request(ids(20), 30, 1, temperature=0.6)
    assert_follows(stock_model(tiny()), request, *sample(make(tmp_path), [request]))


def test_new_weights_leave_nothing_cached_from_the_old(tiny):
    sampler, request = make(tiny()), Request(ids(200), 8, 1, "g", may_continue=True)
    (before,) = sample(sampler, [request])
    assert sampler.decoder.cached_tokens >= 199
    other = stock_model(tiny(seed=1))
    sampler.load_weights(SimpleNamespace(weights=other.named_parameters), 7)
    (after,) = sample(sampler, [request])
    assert_follows(other, request, after)
    assert (before.policy_version, after.policy_version) == (0, 7)
    with pytest.raises(SopoError, match="no weight for"):
        sampler.load_weights(SimpleNamespace(weights=list), 8)


def test_a_sequence_beyond_the_budget_is_refused(tiny):
    with pytest.raises(TooLong, match=r"110 tokens .* raise sampler\.cache_gb"):
        sample(make(tiny(), cache_gb=100 * BYTES_A_TOKEN / 1e9), [Request(ids(100), 10, 1)])


def test_the_plain_path_says_so(tiny, capsys):
    make(tiny("gemma2"))
    assert "gemma2 model takes the plain path" in capsys.readouterr().err
