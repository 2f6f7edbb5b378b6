"""Small training runs, in this process or in others."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import torch
from safetensors.torch import load_file

from sopo.cli import main
from sopo.core.answer import format_answer
from sopo.core.prompts import student_prompt
from sopo.core.seeds import derive_random
from sopo.teacher.rule import rule_hint
from tests.support.examples import load, row, save
from tests.support.forked import run_forked

ROOT = Path(__file__).parents[2]
COLOURS = ["red", "blue", "green"]


def colour_rows(count, split):
    rows = []
    for index in range(count):
        wrong = derive_random(split, index).choice(COLOURS)
        response = " ".join(f"It is {colour}." for colour in COLOURS)
        start = response.index(wrong)
        context = f"{split} {index}: " + " ".join(colour for colour in COLOURS if colour != wrong)
        spans = [[start, start + len(wrong)]]
        rows.append(row(f"{split}-{index}", context=context, response=response, spans=spans, split=split))
    return rows


def train_guesser(folder):
    """Returns a config file whose student names one of three colours at random."""
    from sopo import load_examples
    from tests.support.models import write_model

    data = save(
        folder / "data.jsonl",
        colour_rows(10, "train") + colour_rows(6, "validation") + colour_rows(6, "test"),
    )
    dialogues = []
    for example in load_examples(str(data), "train"):
        for first in COLOURS:
            for second in COLOURS:
                texts = [student_prompt("brief").fill(example), format_answer([first])]
                texts += [rule_hint(example, texts[1]), format_answer([second])]
                roles = ["user", "assistant"] * 2
                dialogues.append(
                    {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)]}
                )
    config = folder / "config.toml"
    config.write_text(f"""
        student = {{ model = "{folder / "sft" / "model"}", prompt = "brief" }}
        data = {{ source = "{data}" }}
        train = {{ steps = 3, prompts_per_step = 4, learning_rate = 1e-3 }}
        rollout = {{ group_size = 4, max_turns = 2, max_turn_tokens = 16, max_episode_tokens = 512 }}
        learner = {{ zero_stage = 0, gradient_checkpointing = false }}
        eval = {{ every = 2 }}
        checkpoint = {{ every = 2, keep = 1 }}
    """)
    settings = {
        "student.model": write_model(folder / "random", initializer_range=0.02),
        "sft.dialogues": save(folder / "dialogues.jsonl", dialogues),
        "sft.steps": 150,
        "sft.batch_size": 4,
        "sft.learning_rate": 2e-2,
        "checkpoint.every": 1000,
        "out": folder / "sft",
    }
    assert main(["sft", str(config), *flags(settings)]) == 0
    return config


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def flags(settings):
    return [f"--{key.replace('__', '.')}={value}" for key, value in settings.items()]


def launch(*words, ranks=None, launcher=None):
    """Runs a script in a new process, or on several ranks.

    `launcher` is `torchrun`, `deepspeed`, or `fork`, which is much the quickest and is the default for ranks.
    """
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": "-1"}
    if launcher == "fork" or (ranks and launcher is None):
        return run_forked(words, _as_torchrun_sets(environment, ranks) if ranks else [environment], ROOT)
    command = [sys.executable]
    if ranks and launcher == "torchrun":
        command += ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        command += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    elif ranks:
        command = [
            Path(sys.executable).with_name("deepspeed"),
            f"--num_gpus={ranks}",
            f"--master_port={free_port()}",
            Path(__file__).with_name("without_gpus.py"),
        ]
    if launcher == "deepspeed":
        del environment["CUDA_VISIBLE_DEVICES"]  # the launcher would read it as the list of devices
    return run_process([*command, *words], environment)


def _as_torchrun_sets(environment, ranks):
    """Returns each rank's environment."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    shared |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    return [environment | shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]


def run_process(command, environment, timeout=400):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    words = list(map(str, command))
    with subprocess.Popen(words, cwd=ROOT, env=environment, start_new_session=True, **streams) as process:
        try:
            output = process.communicate(timeout=timeout)
        finally:
            with suppress(ProcessLookupError):  # ranks that hang would outlive their launcher
                os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(words, process.returncode, *output)


def same_weights(first, second, dtype=torch.float32):
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (first, second))
    return ours.keys() == theirs.keys() and all(
        torch.equal(ours[name].to(dtype), theirs[name].to(dtype)) for name in ours
    )


def history(run):
    """All that a run recorded, apart from its timings."""
    metrics = [{k: v for k, v in line.items() if "seconds" not in k} for line in load(run / "metrics.jsonl")]
    rollouts = [load(path) for path in sorted(run.glob("rollouts/*"))]
    return metrics, rollouts, load(run / "validation.jsonl"), (run / "summary.json").read_text()
