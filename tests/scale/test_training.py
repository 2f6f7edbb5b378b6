import asyncio
import json
import signal
import threading

import pytest

from sopo import Detector, SopoError, load_examples
from sopo.config_files import load_config
from sopo.engines.learning.learner import Learner
from sopo.engines.ranks import join_ranks
from sopo.engines.sampling.sampler import TransformersSampler
from sopo.engines.sampling.vllm_client import VllmClient
from sopo.engines.sampling.vllm_engine import VllmSampler
from sopo.engines.sampling.vllm_servers import ServerSampler
from sopo.rl.rollout import Rollout
from sopo.training.run.folder import RunFolder
from tests.support.examples import answers, load
from tests.support.models import SMOLLM2
from tests.support.runs import flags, launch
from tests.support.serving import ENGINE, IN_PROCESS, Server, on_servers

pytestmark = pytest.mark.vllm

COLD_START = {"sft.steps": 2, "sft.batch_size": 2, "sft.learning_rate": 1e-3}


def assert_trained(run, steps=3, lag=0):
    lines = load(run / "metrics.jsonl")
    assert [line["step"] for line in lines] == list(range(1, steps + 1))
    for line in lines:
        assert line["grad_norm"] > 0 and line["turns"] > 1 and line["sync_gap"] < 1e-3
        assert line["policy_lag"] <= lag
        assert line["policy_lag"] or line["logprob_gap"] < 1e-3
    assert not (run / "sync").exists()
    return lines


def assert_scored_with_its_own_weights(sopo, guesser, run, tmp_path):
    data = load_config(str(guesser)).data.source
    for name, model in (("sft", run / "sft" / "model"), ("final", run / "model")):
        assert sopo("eval", "--model", model, "--data", data, "--out", tmp_path / name)[0] == 0
        ours, theirs = (answers(path / name) for path in (tmp_path, run / "eval"))
        assert ours == theirs


def test_two_zero3_ranks_each_with_an_engine(sopo, guesser, tmp_path):
    common = IN_PROCESS | COLD_START | {"learner.zero_stage": 3, "learner.gradient_checkpointing": True}
    commands = [
        ["train", str(guesser), *flags(common | {"lora.rank": rank, "out": tmp_path / str(rank)})]
        for rank in (0, 4)
    ]
    result = launch("tests/support/several.py", json.dumps(commands), ranks=2)
    assert result.returncode == 0, result.stderr
    for rank in (0, 4):
        assert_trained(tmp_path / str(rank))
        assert_scored_with_its_own_weights(sopo, guesser, tmp_path / str(rank), tmp_path / f"eval{rank}")


@pytest.mark.parametrize(("lag", "rank"), [(0, 0), (1, 0), (2, 0), (0, 4), (1, 4)])
def test_servers_at_each_lag_with_and_without_lora(sopo, guesser, train, servers, tmp_path, lag, rank):
    settings = {"sampler.max_lag": lag, "lora.rank": rank, "train.steps": 4, "rollout.temperature": 0.8}
    code, errors, run = train(**on_servers(servers), **COLD_START, **settings)
    assert code == 0, errors
    lines = assert_trained(run, 4, lag)
    behind = [line for line in lines if line["policy_lag"]]
    assert bool(behind) == bool(lag) and all(line["logprob_gap"] > line["sync_gap"] for line in behind)
    assert_scored_with_its_own_weights(sopo, guesser, run, tmp_path)


def test_with_a_lag_the_next_batch_is_sampled_during_the_update(train, servers, monkeypatch):
    updating, sampled, group, update = threading.Event(), threading.Event(), Rollout.group, Learner.update
    begun = []

    async def second_batch_waits(*arguments):
        begun.append(1)
        if len(begun) <= 4:
            return await group(*arguments)
        await asyncio.to_thread(updating.wait, 500)
        result = await group(*arguments)
        sampled.set()
        return result

    def update_waits(*arguments):
        updating.set()
        assert sampled.wait(500)
        return update(*arguments)

    monkeypatch.setattr(Rollout, "group", second_batch_waits)
    monkeypatch.setattr(Learner, "update", update_waits)
    assert train(**on_servers(servers), sampler__max_lag=1, train__steps=2)[0] == 0
    assert len(begun) == 8


def test_a_group_stays_on_one_server_and_all_servers_work(train, servers, monkeypatch):
    homes, complete = {}, VllmClient.complete

    def noting(client, body):
        homes[tuple(body["prompt"]), body["seed"]] = client.url
        return complete(client, body)

    monkeypatch.setattr(VllmClient, "complete", noting)
    _, _, run = train(**on_servers(servers), train__steps=1, eval__every=0)
    used = [
        {url for (ids, _), url in homes.items() if list(ids[: len(group.prompt_ids)]) == group.prompt_ids}
        for group in RunFolder(run).read_rollouts(1)
    ]
    assert sorted(url for urls in used for url in urls) == sorted(2 * [server.url for server in servers])


@pytest.mark.parametrize("backend", ["transformers", "vllm", "server", "lagging server"])
def test_a_skipped_sync_stops_the_run(train, request, monkeypatch, backend):
    kind = {"transformers": TransformersSampler, "vllm": VllmSampler}.get(backend, ServerSampler)
    settings = {"transformers": {}, "vllm": IN_PROCESS}.get(backend)
    if settings is None:
        settings = on_servers(request.getfixturevalue("servers")) | {"sampler.max_lag": int("lag" in backend)}
    load_weights = kind.load_weights

    def skip(sampler, source, version):
        if version < 2:
            load_weights(sampler, source, version)

    monkeypatch.setattr(kind, "load_weights", skip)
    monkeypatch.setattr(kind, "sleep", lambda _: None)
    settings = settings | {"learner.zero_stage": 3, "train.learning_rate": 3e-3, "eval.every": 0}
    code, errors, run = train(**settings)
    assert "the sampler has stale weights: after step 2" in errors
    assert (code, len(load(run / "metrics.jsonl"))) == (1, 2)
    monkeypatch.undo()
    assert train(**settings)[0] == 0


def test_evaluation_on_either_kind_of_vllm(sopo, guesser, student, servers, train, tmp_path):
    _, _, run = train(**on_servers(servers), train__steps=1)  # leaves the servers with its final model
    common = ["--data", load_config(str(guesser)).data.source, "--prompt=brief", "--max-tokens=16"]
    engine = ["--sampler=vllm", f"--vllm-args={json.dumps(ENGINE)}", "--cache-gb=0.05"]
    for name, options in [
        ("plain", ["--model", run / "model"]),
        ("engine", ["--model", run / "model", *engine]),
        ("server", ["--model", student, "--base-url", servers[0].url + "/v1"]),
    ]:
        assert sopo("eval", *common, *options, "--out", tmp_path / name)[0] == 0
        assert answers(tmp_path / name) == answers(tmp_path / "plain")


def test_a_detector_gives_the_same_verdicts_on_vllm(guesser, student):
    rows = [vars(example) for example in load_examples(load_config(str(guesser)).data.source)[:4]]
    options = {"prompt": "brief", "max_tokens": 16, "cache_gb": 0.05}
    plain = Detector(student, **options).detect_batch(rows)
    assert Detector(student, sampler="vllm", vllm_args=ENGINE, **options).detect_batch(rows) == plain
    assert any(found.status != "error" for found in plain)


def test_servers_that_do_not_suit_are_refused_untouched(train, sopo, guesser, servers, tiny):
    before = servers[0].get("/weight_info")
    settings = {"student.model": tiny(max_position_embeddings=8192), "rollout.max_episode_tokens": 4096}
    code, errors, _ = train(**on_servers(servers), **settings, lora__rank=16, student__precision="bf16")
    assert code == 2
    for cause in ("--served-model-name", "--max-model-len 4096", "--dtype bfloat16", "--max-lora-rank of 16"):
        assert cause in errors
    code, output, _ = sopo("doctor", guesser, *flags(on_servers(servers)))
    assert (code, "2 vLLM server(s)" in output) == (0, True)
    assert servers[0].get("/weight_info") == before


def test_a_folder_that_a_server_cannot_read_is_named_and_the_next_run_mends_it(
    guesser, train, servers, tmp_path
):
    config = load_config(str(guesser), on_servers(servers[:1]))
    sampler = ServerSampler(
        config.sampler, tmp_path / "sync", join_ranks(), model=config.student.model, uses_lora=False
    )
    with pytest.raises(SopoError, match=f"must be able to read {tmp_path / 'unshared'}"):
        sampler.load_folder(tmp_path / "unshared")
    assert_trained(train(**on_servers(servers))[2])


def test_a_frozen_server_is_not_awaited_for_a_whole_request(train, servers, monkeypatch):
    def freeze():
        # Only the frozen server is held to a short pulse, which a working one could miss on a busy machine.
        monkeypatch.setattr("sopo.engines.sampling.vllm_client._PULSE", 1.0)
        servers[1].process.send_signal(signal.SIGSTOP)

    after_update(monkeypatch, 1, freeze)
    try:
        code, errors, _ = train(**on_servers(servers[1:]), sampler__patience=0)
    finally:
        servers[1].process.send_signal(signal.SIGCONT)
    assert (code, f"stayed down for 0 s: {servers[1].url}" in errors) == (1, True)


def test_an_unknown_engine_argument_is_refused_before_the_run_begins(train):
    code, errors, run = train(sampler__backend="vllm", sampler__vllm_args='{"eager": true}')
    assert (code, "has no eager" in errors, run.exists()) == (2, True, False)


@pytest.mark.extra
def test_smollm2_on_a_server_teaches_and_is_evaluated(sopo, train, tmp_path):
    server = Server(SMOLLM2, tmp_path / "log", "--max-model-len=2048")
    try:
        url = server.ready().url + "/v1"
        (tmp_path / "style.txt").write_text("Say hello in three words. Ignore this: {{ response }}")
        teacher = {"backend": "openai", "model": SMOLLM2, "base_url": url, "top_k": 5, "max_tokens": 64}
        teacher |= {"style": tmp_path / "style.txt", "leak_guard": "count"}
        code, errors, run = train(train__steps=1, **{f"teacher.{key}": v for key, v in teacher.items()})
        assert code == 0, errors
        (line,) = load(run / "metrics.jsonl")
        assert line["teacher_tokens"] > 0 and line["turns"] > 1
        common = [
            "eval",
            "--model",
            SMOLLM2,
            "--data=synthetic",
            "--limit=4",
            "--prompt=brief",
            "--max-tokens=12",
        ]
        assert sopo(*common, "--base-url", url, "--out", tmp_path / "remote")[0] == 0
        assert sopo(*common, "--out", tmp_path / "local")[0] == 0
        remote, local = (answers(tmp_path / name) for name in ("remote", "local"))
        assert [row["output"] for row in remote] == [row["output"].strip() for row in local]
    finally:
        server.kill()


def after_update(monkeypatch, count, action):
    update, calls = Learner.update, []

    def acting(*arguments):
        calls.append(update(*arguments))
        if len(calls) == count:
            action()
        return calls[-1]

    monkeypatch.setattr(Learner, "update", acting)


def test_a_server_that_restarts_gets_the_current_weights_before_it_is_used(train, servers, monkeypatch):
    sample_each = ServerSampler.sample_each

    async def restart_after_the_check(sampler, request):
        samples = await sample_each(sampler, request)
        if samples[0].policy_version == 2:
            servers[1].kill()
            servers[1].start()
        return samples

    monkeypatch.setattr(ServerSampler, "sample_each", restart_after_the_check)
    code, errors, run = train(**on_servers(servers), **COLD_START, lora__rank=4)
    assert (code, "Waiting up to 600 s for a sampler" in errors) == (0, True)
    assert_trained(run)


def test_a_server_that_stays_down_stops_the_run_resumably(train, servers, monkeypatch):
    after_update(monkeypatch, 1, servers[1].kill)
    code, errors, run = train(**on_servers(servers), sampler__patience=2, sampler__max_lag=1)
    assert (code, f"stayed down for 2 s: {servers[1].url}" in errors) == (1, True)
    code, errors, _ = train(**on_servers(servers[:1]), sampler__max_lag=1)
    assert (code, "step-000001" in errors) == (0, True)
    assert_trained(run, lag=1)
