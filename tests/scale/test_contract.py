"""What the loop may assume of every sampler."""

import asyncio
import random
import shutil
from contextlib import closing

import pytest
import torch
from transformers import GenerationConfig

from sopo.config import LearnerConfig, LoraConfig
from sopo.config_files import load_config
from sopo.core.chat import TooLong
from sopo.core.concurrency import gather
from sopo.core.prompts import student_prompt
from sopo.engines.learning.learner import load_learner
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.rl.sampling import Reading, Request
from sopo.training.student import Student
from tests.support.batches import BATCHES, objective
from tests.support.models import stock_logprobs, stock_model
from tests.support.serving import IN_PROCESS, on_servers

BACKENDS = ["transformers", *(pytest.param(name, marks=pytest.mark.vllm) for name in ("vllm", "vllm-server"))]


@pytest.fixture(scope="module", params=BACKENDS)
def settings(request):
    if request.param == "vllm-server":
        return on_servers(request.getfixturevalue("started_servers"))
    return IN_PROCESS if request.param == "vllm" else {"sampler.cache_gb": 0.005}


def open_student(guesser, settings, folder):
    config = load_config(str(guesser), settings)
    renderer = load_renderer(config.student.model)
    return closing(Student(config, student_prompt("brief"), renderer, join_ranks(), folder / "sync"))


@pytest.fixture(scope="module")
def owner(guesser, settings, tmp_path_factory):
    with open_student(guesser, settings, tmp_path_factory.mktemp("contract")) as opened:
        yield opened


@pytest.fixture
def model(tiny):
    """Random weights, under which context matters and samples differ."""
    return tiny()


@pytest.fixture
def sampler(owner, model):
    return owner.sampler(model)


def ids(count, seed=0):
    return random.Random(seed).choices(range(600), k=count)


def sample(sampler, *requests):
    return asyncio.run(gather(map(sampler.sample, requests)))


def gap(folder, request, result):
    whole = request.ids + result.ids
    expected = stock_logprobs(
        stock_model(folder), whole, range(len(request.ids), len(whole)), request.temperature
    )
    return max(abs(a - b) for a, b in zip(result.logprobs, expected.tolist(), strict=True))


@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_logprobs_are_the_models_over_several_turns(sampler, model, temperature):
    history = ids(140)
    for turn in range(3):
        request = Request(history, 9, turn, "g", temperature, may_continue=True)
        (result,) = sample(sampler, request)
        assert len(result.ids) == 9 and gap(model, request, result) < 1e-4
        history = history + result.ids + ids(70, turn)


def test_verdicts_are_read_at_each_place(sampler, model):
    readings = [Reading((*ids(140), *ids(60, seed)), (3, 141, 200), (5, 9), "g") for seed in range(2)]
    for reading, odds in zip(readings, asyncio.run(gather(map(sampler.read, readings))), strict=True):
        logits = stock_model(model)(torch.tensor([reading.ids])).logits[0, [2, 140, 199]]
        assert odds.log_odds == pytest.approx((logits[:, 9] - logits[:, 5]).tolist(), abs=1e-4)


def test_greedy_tokens_are_the_likeliest_and_a_stop_token_is_kept(sampler, model):
    (free,) = sample(sampler, Request(ids(20), 8, 0, temperature=0.0))
    assert free.ids == stock_model(model).generate(torch.tensor([ids(20)]), max_new_tokens=8)[0, 20:].tolist()
    (stopped,) = sample(sampler, Request(ids(20), 8, 0, temperature=0.0, stop_ids=frozenset([free.ids[4]])))
    assert stopped.ids == free.ids[: free.ids.index(free.ids[4]) + 1]


def test_each_seed_has_its_own_stream(sampler):
    requests = [Request(ids(20), 10, 2**62 + seed, f"group {seed % 2}") for seed in range(8)]
    together = [tuple(result.ids) for result in sample(sampler, *requests)]
    assert len(set(together)) == 8
    assert together[5] == tuple(sample(sampler, requests[5])[0].ids)


def test_the_checkpoints_sampling_settings_are_not_inherited(owner, model, tmp_path):
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    GenerationConfig(do_sample=True, top_k=20, top_p=0.8, repetition_penalty=1.1).save_pretrained(tmp_path)
    request = Request(ids(20), 30, 1, temperature=0.6)
    assert gap(model, request, *sample(owner.sampler(tmp_path), request)) < 1e-4


def test_a_short_request_does_not_wait_for_a_long_one_and_a_cancelled_one_does_no_harm(sampler, model):
    async def run():
        long = asyncio.ensure_future(sampler.sample(Request(ids(5), 1500, 1, "g")))
        for seed in range(2):
            await sampler.sample(Request(ids(5), 2, seed, "g"))
        assert not long.done()

    asyncio.run(run())
    request = Request(ids(9), 4, 3)
    assert gap(model, request, *sample(sampler, request)) < 1e-4


def test_a_groups_prompt_is_computed_once(sampler):
    before = sampler.computed_tokens
    sample(sampler, *(Request(ids(520, 7), 2, seed, "shared") for seed in range(8)))
    assert 520 <= sampler.computed_tokens - before < 2 * 520


def test_a_request_that_cannot_fit_is_refused(sampler):
    with pytest.raises(TooLong, match="up to 90,010 tokens"):
        sample(sampler, Request(ids(90_000), 10, 1))


def assert_follows_updates(sampler, learner, folder):
    """The prompt is long enough to be in the prefix cache when the weights change."""
    request = Request(ids(300), 8, 1, "g", may_continue=True)
    for version in (1, 2):
        (before,) = sample(sampler, request)
        sampler.sleep()
        learner.update(learner.plan(BATCHES["even"]), objective, 1e-2)
        sampler.load_weights(learner, version)
        learner.export(folder / str(version))
        results = asyncio.run(sampler.sample_each(request))
        assert gap(folder / str(version), request, before) > 0.05
        assert results and {result.policy_version for result in results} == {version}
        assert all(gap(folder / str(version), request, result) < 1e-4 for result in results)
    learner.close()


@pytest.mark.parametrize("stage", [0, 3])
def test_new_weights_replace_the_old_and_their_cache(sampler, model, tmp_path, stage):
    learner = load_learner(model, "fp32", LearnerConfig(zero_stage=stage), join_ranks())
    assert_follows_updates(sampler, learner, tmp_path)


def test_it_follows_an_adapter(guesser, settings, model, tmp_path):
    with open_student(guesser, settings | {"lora.rank": 4}, tmp_path) as adapted:
        sampler = adapted.sampler(model)
        learner = load_learner(model, "fp32", LearnerConfig(zero_stage=3), join_ranks(), LoraConfig(rank=4))
        assert_follows_updates(sampler, learner, tmp_path)
