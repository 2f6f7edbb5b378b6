"""The shipped GPU configs, shrunk to a CPU."""

import json

import pytest

from sopo.config_files import load_config
from sopo.core.answer import format_answer
from tests.support.examples import load
from tests.support.runs import COLOURS, flags
from tests.support.serving import IN_PROCESS, on_servers

pytestmark = pytest.mark.vllm


@pytest.mark.parametrize("method", ["", "-grpo", "-capo"])
@pytest.mark.parametrize("name", ["one-gpu", "one-node", "paper"])
def test_it_takes_a_step(sopo, guesser, endpoint, request, tmp_path, name, method):
    small = load_config(str(guesser))
    settings = {"student.model": small.student.model, "student.precision": "fp32"}
    settings |= {"train.steps": 1, "rollout.max_turn_tokens": 16, "rollout.max_episode_tokens": 2048}
    # Where the data, the teacher and the devices are.
    settings |= {"data.source": small.data.source, "teacher.base_url": endpoint.url}
    settings |= on_servers(request.getfixturevalue("servers")) if name == "paper" else IN_PROCESS
    assert settings["sampler.backend"] == load_config(name).sampler.backend
    code, _, errors = sopo("train", name + method, "--out", tmp_path, *flags(settings))
    assert code == 0, errors
    (line,) = load(tmp_path / "metrics.jsonl")
    assert line["grad_norm"] > 0 and line["logprob_gap"] < 1e-3
    assert (line["turns"] > 1) == (not method)


def test_the_papers_recipe_goes_from_nothing_to_scores(
    sopo, guesser, endpoint, servers, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    small = load_config(str(guesser))
    settings = {"student.model": small.student.model, "student.precision": "fp32", "student.prompt": "brief"}
    settings |= {"train.steps": 1, "rollout.max_turn_tokens": 16, "rollout.max_episode_tokens": 2048}
    settings |= {"data.source": small.data.source, "teacher.base_url": endpoint.url, "sft.steps": 1}
    words = ["paper-recipe", *flags(settings | on_servers(servers))]
    code, _, errors = sopo("train", *words)
    assert code == 2 and "`sopo coldstart` writes one" in errors
    endpoint.answer = lambda _: format_answer([COLOURS[len(endpoint.requests) % 3]])
    assert sopo("coldstart", *words)[0] == 0
    code, _, errors = sopo("train", *words)
    assert code == 0, errors
    scores = json.loads((tmp_path / "runs/paper-recipe/summary.json").read_text())["span_f1"]
    assert None not in (scores["base"], scores["sft"], scores["final"])
