"""The commands that docs/scaling.md gives for torchrun and for several nodes, with two CPU processes."""

import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.examples import load
from tests.support.runs import ROOT, free_port, launch, run_process


def assert_same_steps(alone, shared):
    for one, two in zip(load(alone / "metrics.jsonl"), load(shared / "metrics.jsonl"), strict=True):
        assert (one["devices"], two["devices"], one["reward"]) == (1, 2, two["reward"])
        assert math.isclose(one["grad_norm"], two["grad_norm"], rel_tol=1e-3)
    assert (shared / "model/model.safetensors").exists()


def test_torchrun_takes_the_same_steps_as_one_process(train, guesser, tmp_path):
    done = launch("-m", "sopo", "train", guesser, "--out", tmp_path / "two", ranks=2, launcher="torchrun")
    assert done.returncode == 0, done.stderr
    assert_same_steps(train()[2], tmp_path / "two")


def test_two_nodes_under_deepspeeds_launcher_take_the_same_steps_as_one_process(train, guesser, tmp_path):
    (tmp_path / "hosts").write_text("first slots=1\nsecond slots=1\n")
    launcher = [Path(sys.executable).with_name("deepspeed"), "--hostfile", tmp_path / "hosts", "--no_ssh"]
    launcher += ["--master_addr", "127.0.0.1", "--master_port", free_port()]
    script = [ROOT / "tests/support/without_gpus.py", "sopo/train.py", guesser, "--out", tmp_path / "two"]

    def node(rank):
        return run_process([*launcher, "--node_rank", rank, *script], os.environ | {"PYTHONPATH": str(ROOT)})

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(node, range(2))
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "Model:" in first.stdout and "Model:" not in second.stdout
    assert_same_steps(train()[2], tmp_path / "two")
