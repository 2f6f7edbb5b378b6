import asyncio
import json
import os
import re
import signal
from statistics import fmean, stdev

import pytest

from sopo import Example
from sopo.config import SamplerConfig
from sopo.config_files import load_config
from sopo.core.answer import format_answer
from sopo.core.chat import Reply, user
from sopo.core.prompts import student_prompt
from sopo.data.sources import load_examples
from sopo.engines.loading import load_renderer
from sopo.engines.sampling.sampler import TransformersSampler
from sopo.eval.evaluate import _fill
from sopo.eval.folder import EvalFolder
from sopo.eval.inference import predict_all
from sopo.eval.rows import cost
from sopo.models.local_chat import LocalChat
from sopo.models.predictors.quotes import QuotePredictor
from tests.support.endpoint import HANG, completion
from tests.support.examples import load, row, save

RIGHT = format_answer(["1987"])


@pytest.fixture
def remote(sopo, endpoint, tmp_path):
    def run(count, *flags):
        data = save(tmp_path / "data.jsonl", [row(n, question=f"row {n}?") for n in range(count)])
        place = ["--base-url", endpoint.url, "--out", tmp_path / "out"]
        return sopo("eval", "--model", "m", "--data", data, "--json", *place, *flags)

    return run


def number(request):
    return int(re.search(r"row (\d+)\?", request["messages"][0]["content"])[1])


def test_an_interrupted_evaluation_does_only_what_is_missing(remote, endpoint, tmp_path):
    def answer(request):
        if len(endpoint.requests) == 61:
            os.kill(os.getpid(), signal.SIGINT)
            return HANG
        return {3: (400, {"error": {"message": "maximum context length"}}), 70: 500}.get(
            number(request), RIGHT
        )

    endpoint.answer, log = answer, tmp_path / "out" / "predictions.jsonl"
    assert remote(100, "--concurrency", 1)[0] == 130
    done = {int(line["id"]) for line in load(log)}
    assert len(done) == 60
    code, output, errors = remote(100)
    assert {number(request) for request in endpoint.requests[61:]} == set(range(100)) - done | {3}
    assert [line["id"] for line in load(log)] == [str(n) for n in range(100)]
    assert (code, json.loads(output)["failures"]) == (1, {"too_long": 1, "request": 1})
    assert "2 of 100 rows" in errors

    endpoint.answer, endpoint.requests = lambda _: RIGHT, []
    assert remote(100)[0] == 0
    assert sorted(map(number, endpoint.requests)) == [3, 70]


def test_a_reply_without_a_list_is_an_error_row_and_never_clean(remote, endpoint, tmp_path):
    replies = ["Sorry.", completion(None), completion(RIGHT[:-4], "length"), format_answer(["junk"])]
    replies += [format_answer([]), completion(RIGHT, reasoning_content="Step 1")]
    replies += [completion(f"Maybe {format_answer([])}, but the year", "length")]
    endpoint.answer = lambda request: replies[number(request)]
    remote(7)
    rows = load(tmp_path / "out" / "predictions.jsonl")
    assert [line["status"] for line in rows] == ["error"] * 3 + [
        "hallucinated",
        "clean",
        "hallucinated",
        "error",
    ]
    assert "token limit" in rows[2]["error"]
    assert rows[3]["unlocated"] == ["junk"]
    assert (rows[5]["spans"], rows[5]["reasoning"]) == ([{"start": 21, "end": 25, "text": "1987"}], "Step 1")


def test_a_folder_is_not_resumed_with_other_settings(remote):
    remote(2)
    code, _, errors = remote(2, "--temperature", 0.5)
    assert code == 2
    assert "temperature was 0.0 and is now 0.5" in errors


def test_score_agrees_with_eval_on_a_trained_model(sopo, guesser, tmp_path):
    config = load_config(str(guesser))
    common = ["--data", config.data.source, "--json"]
    code, output, _ = sopo("eval", "--model", config.student.model, "--out", tmp_path, *common)
    scores = json.loads(output)
    assert (code, scores["n"], scores["failed"]) == (0, 6, 0)
    assert scores["span"] == json.loads(sopo("score", tmp_path / "predictions.jsonl", *common)[1])["span"]


def test_an_input_beyond_the_window_is_reported_and_not_cut(sopo, tiny, tmp_path):
    data = save(tmp_path / "data.jsonl", [row("short"), row("long", context="is " * 3000)])
    flags = ["--prompt", "brief", "--max-tokens", 4, "--out", tmp_path / "out"]
    assert sopo("eval", "--model", tiny(), "--data", data, *flags)[0] == 1
    short, long = load(tmp_path / "out" / "predictions.jsonl")
    assert short["tokens"] == 4
    assert re.fullmatch(r"too long: 3,\d{3} tokens .* window of 2,048", long["error"])


def test_a_row_beyond_the_cache_fails_alone_and_is_read_with_a_larger_one(sopo, tiny, tmp_path):
    data = save(tmp_path / "data.jsonl", [row("long", context="is " * 1000), row("short")])
    command = [
        "eval",
        "--model",
        tiny(),
        "--data",
        data,
        "--prompt=brief",
        "--max-tokens=4",
        "--out",
        tmp_path,
    ]
    assert sopo(*command, "--cache-gb", 1e-4)[0] == 1
    assert ["output" in line for line in load(tmp_path / "predictions.jsonl")] == [False, True]
    assert sopo(*command)[0] == 0


def test_responses_to_one_context_share_its_tokens(tiny, tmp_path):
    rows = [row(n, context="is " * 500, response=f"{n} rooms", spans=[]) for n in range(6)]
    examples, prompt = load_examples(str(save(tmp_path / "data.jsonl", rows))), student_prompt("brief")
    sampler, renderer = TransformersSampler(tiny(), "fp32", SamplerConfig()), load_renderer(tiny())
    asyncio.run(
        predict_all(QuotePredictor(LocalChat(renderer, sampler, 2), prompt), examples, 0, 8, lambda *_: None)
    )
    assert sampler.computed_tokens < 1.3 * len(renderer.prompt([user(prompt.fill(examples[0]))]))


def test_a_missing_model_is_one_message(sopo, tmp_path):
    (tmp_path / "empty").mkdir()
    code, _, errors = sopo(
        "eval", "--model", tmp_path / "empty", "--data", "synthetic", "--out", tmp_path / "out"
    )
    assert code == 2
    assert "cannot load" in errors


def test_several_runs_give_a_mean_a_std_and_a_system_to_compare(sopo, guesser, tmp_path):
    config = load_config(str(guesser))
    options = ["--model", config.student.model, "--data", config.data.source, "--out", tmp_path, "--json"]
    (result,) = json.loads(sopo("eval", *options, "--runs=3", "--temperature=1")[1])["sets"].values()
    values = [scores["span"]["f1"] for scores in result["runs"]]
    assert (result["mean"], result["std"]) == pytest.approx((fmean(values), stdev(values)))
    assert result["std"] > 0
    assert json.loads(sopo("compare", tmp_path, "--json")[1])["systems"][0]["values"] == values
    assert "other --runs" in sopo("eval", *options)[2]


def test_latency_is_measured_at_the_stated_concurrency(tmp_path):
    class Counting:
        now = most = 0

        async def reply(self, messages, seed, group):
            self.now += 1
            self.most = max(self.most, self.now)
            await asyncio.sleep(0.01)
            self.now -= 1
            return Reply("", tokens=3)

    examples = [
        Example(id=str(n), context="c", response="r", source_id=str(n // 3 * (n > 10))) for n in range(30)
    ]
    chat = Counting()
    folder = EvalFolder(tmp_path, examples, {})
    _fill(folder, QuotePredictor(chat, student_prompt("brief")), 0, 4)
    rows = folder.rows.values()
    assert (len(rows), chat.most, cost(rows)["concurrency"], cost(rows)["tokens"]) == (30, 4, 4, 3)
    assert cost(rows)["latency_seconds"]["median"] >= 0.009


def test_faithful_rows_pass_no_floor_on_f1(sopo, tmp_path):
    data = save(tmp_path / "data.jsonl", [row(n, spans=[]) for n in range(3)])
    words = ["eval", "--model", "word-overlap", "--data", data, "--out", tmp_path / "out"]
    code, output, _ = sopo(*words)
    assert (code, "F1 are undefined" in output, "100.00" in output) == (0, True, False)
    code, _, errors = sopo(*words, "--fail-below", 0.5)
    assert (code, "no F1 for --fail-below" in errors) == (2, True)
