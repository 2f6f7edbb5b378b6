"""Each command runs in a process of its own, with none of the CPU's stand-ins. None has run yet."""

import json
import os
import sys

import pytest
import torch

from sopo.selftest.suite import GROUPS
from tests.support.examples import load
from tests.support.models import SMOLLM2
from tests.support.runs import ROOT, flags, free_port, run_process
from tests.support.serving import ENVIRONMENT, Server, on_servers

pytestmark = [pytest.mark.gpu, pytest.mark.slow, pytest.mark.timeout(1800)]

SHORT = {"train.steps": 3, "eval.test_rows": 16, "eval.validation_rows": 16, "train.learning_rate": 1e-4}
SLEEP = f"""
import torch
from sopo.config import SamplerConfig
from sopo.engines.ranks import join_ranks
from sopo.engines.sampling.vllm_engine import VllmSampler

sampler = VllmSampler({SMOLLM2!r}, "bf16", SamplerConfig(cache_gb=4), join_ranks())
awake = torch.cuda.mem_get_info()[0]
sampler.sleep()
assert torch.cuda.mem_get_info()[0] - awake > 4e9
"""


def run(*words):
    environment = {name: value for name, value in os.environ.items() if name not in (*ENVIRONMENT, "RANK")}
    result = run_process([sys.executable, *words], environment | {"PYTHONPATH": str(ROOT)}, timeout=1700)
    assert result.returncode == 0, result.stderr[-8000:]
    return result.stdout


def train(out, settings, ranks=1):
    launcher = ["-m", "deepspeed.launcher.runner", f"--num_gpus={ranks}", f"--master_port={free_port()}"]
    run(*launcher, "sopo/train.py", "demo", "--out", out, *flags(SHORT | settings))
    lines = load(out / "metrics.jsonl")
    assert any(line["grad_norm"] for line in lines) and all(line["sync_gap"] < 0.05 for line in lines)


@pytest.mark.parametrize("group", GROUPS)
def test_the_selftest_passes(group):
    assert json.loads(run("-m", "sopo", "selftest", "--json", "--checks", group))["passed"]


def test_sleep_frees_the_gpu():
    run("-c", SLEEP)


@pytest.mark.parametrize(
    "settings",
    [
        {"learner.zero_stage": 2, "learner.offload_optimizer": True},
        {"learner.zero_stage": 3, "learner.gradient_checkpointing": True},
        {"learner.zero_stage": 3, "lora.rank": 16, "sft.learning_rate": 1e-3, "sft.steps": 30},
    ],
)
def test_training_on_gpus(tmp_path, settings):
    engine = {"sampler.backend": "vllm", "sampler.cache_gb": 2}
    train(tmp_path, settings | engine, min(torch.cuda.device_count(), 2))


@pytest.mark.parametrize("rank", [0, 16])
def test_training_with_a_gpu_server(tmp_path, rank):
    options = ["--enable-lora", "--max-loras=2", "--gpu-memory-utilization=0.3"]
    server = Server(SMOLLM2, tmp_path / "log", *options, on_cpu=False)
    try:
        settings = {"lora.rank": rank, "sampler.max_lag": 1, "sft.steps": 30, "sft.learning_rate": 3e-4}
        train(tmp_path / "run", on_servers([server.ready()]) | settings)
    finally:
        server.kill()


def test_the_doctor_sees_the_gpu(sopo):
    code, output, _ = sopo("doctor", "demo", "--sampler.cache_gb=1")
    assert (code, torch.cuda.get_device_name() in output) == (0, True)
    assert "but a GPU has" in sopo("doctor", "demo", "--sampler.cache_gb=1000")[1]


@pytest.mark.skipif("RAY_ADDRESS" not in os.environ, reason="set RAY_ADDRESS to a cluster on this node")
def test_openrlhf_on_gpus(tmp_path):
    settings = {"engine": "openrlhf", "eval.every": 0, "openrlhf.gpus_per_node": 1}
    run("-m", "sopo", "train", "demo", "--out", tmp_path, *flags(SHORT | settings))
    assert any(line["grad_norm"] for line in load(tmp_path / "metrics.jsonl"))


def test_the_benchmark_on_a_gpu():
    figures = json.loads(run("eval/bench.py", "--device=cuda", "--cases=short", "--steps=1", "--json"))
    assert figures["short"]["speedup"] > 0
