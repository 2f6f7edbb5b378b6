import asyncio
import json
from types import SimpleNamespace

import pytest

from sopo.bench.scripted import ScriptedSampler
from sopo.bench.workload import Workload, unequal_turns
from sopo.core.concurrency import gather
from sopo.rl.sampling import Request, Sample
from tests.support.models import write_encoder, write_reader, write_tagger
from tests.support.runs import launch
from tests.support.serving import ENGINE, ENVIRONMENT


def bench(model, case, *flags):
    sizes = ["--steps=1", "--prompt-tokens=300", "--short-tokens=4", "--trl-micro-batch=4", *flags]
    models = ["--model", model, "--long-model", model]
    result = launch("eval/bench.py", "--json", "--cases", case, *models, "--data=synthetic", *sizes)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)[case]


@pytest.mark.slow
@pytest.mark.extra
def test_the_benchmark_runs_both_trainers_and_prints_only_json(tiny):
    report = bench(tiny(), "short")
    assert report["sopo"]["sampled_tokens"] == report["trl"]["sampled_tokens"] == 8 * 4
    assert report["speedup"] == pytest.approx(report["trl"]["seconds"] / report["sopo"]["seconds"])
    assert report["speedup_same_kernels"] > 0


@pytest.mark.slow
@pytest.mark.extra
def test_both_cold_starts_have_the_same_loss(tiny):
    report = bench(tiny(), "cold_start")
    assert report["sopo"]["loss"] == pytest.approx(report["trl"]["loss"], abs=1e-3)


@pytest.mark.slow
@pytest.mark.extra
def test_both_play_the_same_episodes_and_wait_for_the_teacher(tiny):
    report = bench(tiny(), "episodes", "--long-tokens=64")
    written = 2 * sum(map(sum, unequal_turns(16, 3)))
    for side in (report["sopo"], report["trl"]):
        assert side["sampled_tokens"] == written
        assert side["sampling_seconds"] > 4 and 0 < side["idle_share"] < 1


@pytest.mark.vllm
@pytest.mark.extra
def test_both_trainers_sample_with_vllm(tiny, monkeypatch):
    for name, value in (ENVIRONMENT | {"MASTER_ADDR": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    engine = json.dumps(ENGINE | {"kv_cache_memory_bytes": 1 << 26})
    report = bench(tiny(hidden_size=64, head_dim=32), "vllm", "--vllm-args", engine)
    assert report["sopo"]["sampled_tokens"] == report["trl"]["sampled_tokens"] == 8 * 4


def test_the_vllm_case_is_refused_on_a_bare_cpu_before_any_other_runs(sopo):
    code, _, errors = sopo("bench", "--cases", "short", "vllm", "--data=synthetic")
    assert code == 2 and "needs a GPU" in errors and "SOPO:" not in errors


def test_each_episode_keeps_its_script_and_waiting_for_the_teacher_is_not_busy(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr("sopo.bench.scripted.time", SimpleNamespace(perf_counter=lambda: clock.now))

    class Slow:
        async def sample(self, request):
            await asyncio.sleep(0)  # The other request arrives meanwhile.
            clock.now += 1
            return Sample([7] * request.max_tokens, [])

    async def play():
        firsts = await gather(sampler.sample(Request([1, 2], 99, 0)) for _ in range(2))
        clock.now += 100  # The teacher writes, and answers the second episode first.
        seconds = await gather(sampler.sample(Request([1, 2, *each.ids, 0], 99, 0)) for each in firsts[::-1])
        return [[len(a.ids), len(b.ids)] for a, b in zip(firsts, seconds[::-1], strict=True)]

    scripts = [[1, 5], [3, 2]]
    sampler = ScriptedSampler(Slow(), iter(scripts))
    assert (asyncio.run(play()), sampler.busy_seconds) == (scripts, 4)


@pytest.mark.slow
@pytest.mark.extra
def test_the_detection_case_gives_both_sides_the_same_work(tmp_path):
    sizes = ["--detection-rows=4", "--detection-tokens=600", "--data=synthetic"]
    result = launch(
        "eval/bench.py", "--json", "--cases=detection", "--tagger", write_tagger(tmp_path), *sizes
    )
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)["detection"]
    assert report["agreement"] > 0.99 and report["speedup_at_600"] > 0
    assert report["startup_speedup"] > 0 and report["memory_ratio"] > 0


@pytest.mark.slow
@pytest.mark.extra
def test_a_reader_is_timed_against_an_untrained_tagger_with_no_agreement(sopo, tmp_path, monkeypatch):
    base = str(write_encoder(tmp_path / "base"))
    monkeypatch.setattr("sopo.bench.detection.PACKAGE_BASE", base)
    sizes = ["--detection-rows=4", "--detection-tokens=600", "--data=synthetic"]
    code, output, errors = sopo(
        "bench", "--json", "--cases=detection", "--tagger", write_reader(tmp_path / "reader"), *sizes
    )
    assert code == 0, errors
    report = json.loads(output)["detection"]
    assert "agreement" not in report and report["speedup_at_600"] > 0
    assert report["lettucedetect_model"] == base and "cannot run a reader" in errors


@pytest.mark.slow
def test_our_side_of_the_benchmark_takes_its_steps(tiny):
    """The whole benchmark is too slow to run every time, and this side of it uses the trainer's parts."""
    from sopo.bench.cold_start import ColdStart, choose_batches, time_cold_start
    from sopo.bench.ours import time_ours

    work = Workload(tiny(), ["Is it red?", "Is it blue?"], answer_tokens=4, precision="fp32")
    assert time_ours(work, 4096).sampled_tokens == [8 * 4] * 2
    cold_start = ColdStart(tiny(), "fp32", choose_batches("synthetic", tiny(), 300, 2))
    assert [loss > 0 for loss in time_cold_start(cold_start, 4096, 0.0).loss] == [True] * 2
