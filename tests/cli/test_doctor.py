import re
import shutil
from collections import namedtuple

import pytest
import torch

from sopo.config_files import load_config
from sopo.training.checks.estimates import estimate
from sopo.training.checks.speeds import Speeds
from tests.support.runs import ROOT, flags, free_port


@pytest.fixture
def doctor(sopo, guesser, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(**settings):
        code, output, _ = sopo("doctor", guesser, "--out", tmp_path / "run", *flags(settings))
        assert not (tmp_path / "run").exists()
        lines = [line.split(None, 2) for line in output.splitlines()]
        return code, {topic: text for verdict, topic, text in lines if verdict == "FAIL"}, output

    return run


@pytest.mark.parametrize("precision", ["auto", "bf16"])
def test_a_sound_config_passes_with_its_estimates(doctor, precision):
    code, failures, output = doctor(student__precision=precision)
    assert (code, failures) == (0, {})
    assert all(part in output for part in ("10 rl, 6 validation", "GB in the update", "a step and"))


def test_every_fault_is_reported_in_one_go(doctor, endpoint, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    endpoint.answer = lambda _: 404
    teacher = {"teacher.backend": "openai", "teacher.model": "m", "teacher.base_url": endpoint.url}
    sampler = {"sampler.backend": "vllm-server", "sampler.urls": f"http://127.0.0.1:{free_port()}"}
    code, failures, _ = doctor(**teacher, **sampler, rollout__max_episode_tokens=20)
    assert (code, set(failures)) == (2, {"data", "teacher", "sampler", "disk"})
    assert "the model's name" in failures["teacher"] and "does not answer" in failures["sampler"]


def test_an_endpoint_that_is_no_vllm_is_named(doctor, endpoint):
    _, failures, _ = doctor(sampler__backend="vllm-server", sampler__urls=endpoint.url)
    assert "does not answer as `vllm serve` does" in failures["sampler"]


def test_a_template_that_loses_hints_is_caught(doctor, tiny, tmp_path):
    shutil.copytree(tiny(), tmp_path / "model")
    (tmp_path / "model" / "chat_template.jinja").write_text(
        "{% for m in messages[:2] %}{{ m.content }}<|im_end|>{% endfor %}"
    )
    assert "no hint would arrive" in doctor(student__model=tmp_path / "model")[1]["template"]


@pytest.mark.parametrize("rank", [0, 4])
def test_the_disk_estimate_covers_what_a_run_writes(train, guesser, rank):
    settings = {"lora.rank": rank, "learner.zero_stage": 2, "eval.every": 1}
    _, _, run = train(**settings)
    written = sum(file.stat().st_size for file in run.rglob("*") if file.suffix in (".pt", ".safetensors"))
    assert written < estimate(load_config(str(guesser), settings), 1, torch.float32).disk_bytes < 3 * written


def test_rollouts_count_towards_the_disk(doctor):
    assert "rollouts about" in doctor(train__steps=10**12)[1]["disk"]


def test_hours_are_a_range_until_the_selftest_has_measured(doctor):
    def hours(**settings):
        return doctor(**settings)[2].splitlines()[-1]

    assert "unknown until" in hours() and "50% to 10% of an H100's peak" in hours(gpus=8)
    figures = []
    for factor in (1, 4):
        Speeds("cpu", factor * 1e9, factor * 1e9).save()
        figures.append(float(hours().partition("at least ")[2].split()[0]))
    assert figures[0] == pytest.approx(4 * figures[1], rel=0.02)


@pytest.mark.parametrize("name", ["one-gpu", "one-gpu-with-teacher", "one-node", "paper"])
def test_the_scaling_page_has_the_estimates_which_need_no_download(sopo, tmp_path, monkeypatch, name):
    monkeypatch.setattr("transformers.AutoConfig.from_pretrained", lambda *_, **__: pytest.fail("a download"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1e9))
    table = (ROOT / "docs/scaling.md").read_text().partition("## Memory, disk and hours")[2]
    gpus, *documented = map(float, re.findall(r"\d+", re.search(rf"^\| `{name}` (.*)", table, re.M)[1]))
    code, output, _ = sopo("doctor", name, "--gpus", int(gpus), "--estimates", "--out", tmp_path)
    models, rollouts, _, update, sampling = (
        float(x.replace(",", "")) for x in re.findall(r"(\S+) GB", output)
    )
    hours = map(float, re.search(r"(\S+) to (\S+) device-hours", output).groups())
    assert (code, "of 4,022,468,096 parameters" in output) == (0, True)
    assert documented == pytest.approx([update, sampling, models + rollouts, *hours], rel=0.05)
    assert max(update, sampling) < 80


def test_a_tagger_has_no_estimates(sopo):
    code, _, errors = sopo("doctor", "tagger-gpu", "--estimates")
    assert (code, "no estimates for a tagger" in errors) == (2, True)
