import json
import os
import subprocess
import sys
from itertools import groupby

import pytest
import torch

from sopo import load_examples, parse_answer
from sopo.config_files import load_config
from sopo.engines.loading import load_renderer
from sopo.rl.packing import training_rows
from sopo.rl.reward import turn_score, with_advantages
from sopo.rl.trajectory import Ending, Trajectory, Turn
from sopo.training.run.folder import RunFolder
from tests.support.examples import load
from tests.support.runs import ROOT, flags, run_process, same_weights
from tests.support.serving import ENVIRONMENT

pytestmark = [pytest.mark.openrlhf, pytest.mark.slow]

SETTINGS = {"engine": "openrlhf", "eval.every": 0, "learner.warmup_share": 0, "train.learning_rate": 3e-3}
SETTINGS |= {"openrlhf.gpus_per_node": 1, "openrlhf.engines": 1}
SETTINGS["openrlhf.flags"] = "--vllm.enforce_eager --ds.attn_implementation sdpa --vllm.sync_backend gloo"
LOOPBACK_ONLY = ["unshare", "--net", *["--map-root-user"] * bool(os.geteuid())]
LOOPBACK_ONLY += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def train_on_ray(config, folder, settings):
    try:
        subprocess.run([*LOOPBACK_ONLY, "true"], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("Ray runs only in a network namespace of its own, which needs unshare and iproute2")
    environment = ENVIRONMENT | {
        "PYTHONPATH": f"{ROOT / 'tests/support/openrlhf_on_cpu'}:{ROOT}",
        "SOPO_TEST_RECEIVED": str(folder / "received.jsonl"),
        "HF_DATASETS_CACHE": str(folder / "datasets"),
        "CUDA_VISIBLE_DEVICES": "64,65",  # Ray wants a name for each pretended GPU; no real one has these
        "DS_ACCELERATOR": "cpu",
        "OMP_NUM_THREADS": "1",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "HF_HUB_OFFLINE": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }
    command = [sys.executable, "-m", "sopo", "train", config, "--out", folder / "run", *flags(settings)]
    cluster = [sys.executable, "-m", "tests.support.ray_cluster"]
    return run_process([*LOOPBACK_ONLY, *cluster, *command], os.environ | environment, timeout=550)


@pytest.fixture(scope="module")
def trained(guesser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("openrlhf")
    result = train_on_ray(guesser, folder, SETTINGS)
    assert result.returncode == 0, result.stderr[-8000:]
    return folder / "run", load(folder / "received.jsonl")


def test_a_cluster_with_too_few_gpus_is_refused(guesser, tmp_path):
    result = train_on_ray(guesser, tmp_path, SETTINGS | {"openrlhf.engines": 2})
    assert (result.returncode, "is 3, and the Ray cluster has 2 GPUs" in result.stderr) == (2, True)


def as_trajectory(row, example, renderer):
    """Scores a transcript afresh, from the tokens that OpenRLHF trained on."""
    turns = []
    for is_action, run in groupby(
        zip(row["action_mask"], row["sequences"][1:], strict=True), lambda pair: pair[0]
    ):
        if is_action:
            ids = [token for _, token in run]
            answer = parse_answer(renderer.text(ids))
            score = 0.0 if answer.error else turn_score(example, answer.quotes)
            turns.append(Turn([], ids, [], "", score=score, error=answer.error))
    return Trajectory(turns, Ending.SOLVED)


def test_it_receives_our_own_rewards_and_makes_our_advantages(guesser, trained):
    config = load_config(str(guesser))
    examples = {example.id: example for example in load_examples(config.data.source, "train")}
    renderer, (_, steps) = load_renderer(config.student.model), trained
    assert [len(rows) for rows in steps] == [16, 16, 16]
    for rows in steps:
        turns = []
        for group in (rows[start : start + 4] for start in range(0, 16, 4)):
            ours = [as_trajectory(row, examples[row["id"]], renderer) for row in group]
            ours = with_advantages(ours, config.reward)
            assert [row["rewards"] for row in group] == pytest.approx(
                [t.shaped_reward for t in ours], abs=1e-5
            )
            theirs = [row["advantages"][row["action_mask"].index(1)] for row in group]
            assert theirs == pytest.approx([t.advantage for t in ours], abs=1e-4)
            turns += [len(t.turns) for t in ours]
        assert max(turns) >= 2


def test_its_trainer_and_sampler_agree_on_every_turn(trained):
    for rows in trained[1]:
        fields = [
            zip(r["action_mask"], r["rollout_log_probs"], r["action_log_probs"], strict=True) for r in rows
        ]
        gaps = [abs(sampled - ours) for row in fields for is_action, sampled, ours in row if is_action]
        assert sum(gaps) / len(gaps) < 0.02


def test_it_leaves_a_run_folder_and_a_model_that_eval_reads(sopo, guesser, trained, tmp_path):
    (run, steps), config = trained, load_config(str(guesser))
    for line, rows in zip(load(run / "metrics.jsonl"), steps, strict=True):
        assert line["grad_norm"] > 0 and line["turns"] > 1
        saved = [
            row.ids for group in RunFolder(run).read_rollouts(line["step"]) for row in training_rows(group)
        ]
        assert sorted(saved) == sorted(row["sequences"] for row in rows)
    assert not same_weights(run / "model", guesser.parent / "sft" / "model", torch.bfloat16)
    code, output, _ = sopo(
        "eval", "--model", run / "model", "--data", config.data.source, "--out", tmp_path, "--json"
    )
    summary = json.loads((run / "summary.json").read_text())
    assert (code, json.loads(output)["span"]["f1"]) == (0, summary["span_f1"]["final"])
