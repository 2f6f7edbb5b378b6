"""Whole runs of a tiny student, which must learn and must resume to the same weights."""

import re
import shutil
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import torch
from safetensors.torch import load_file

from sopo.config_files import load_config
from sopo.core.files import JsonObject, read_log, write_jsonl, write_text
from sopo.core.seeds import derive_random
from sopo.engines.devices import dtype_of, has_gpu
from sopo.engines.ranks import join_ranks
from sopo.selftest.finding import Finding, require
from sopo.selftest.models import shape, write_model
from sopo.training.pipeline import train
from sopo.training.run.folder import RunFolder

_MODEL = shape(64, 64, 2, 4, 2, 32) | {"initializer_range": 0.05}
_STEPS, _LEAST_F1 = 40, 0.75
_GPU_DRIFT = 0.05  # A GPU's kernels add in no fixed order, so its resumed weights may differ by this.
_CONFIG = f"""
student = {{ answer = "verdicts" }}
train = {{ steps = {_STEPS}, prompts_per_step = 8, learning_rate = 2e-3, max_idle_steps = {_STEPS} }}
rollout = {{ max_turns = 2, max_turn_tokens = 16, max_episode_tokens = 256 }}
teacher = {{ style = "try-again" }}
sampler = {{ cache_gb = 0.05 }}
eval = {{ every = 0, base = false }}
"""


def colour_rows(count: int, split: str) -> list[JsonObject]:
    """Returns rows in which only green is unsupported. Its place varies, so no constant answer tops 0.4."""
    rows = []
    for index in range(count):
        colours = ["red", "blue", "white", "green"]
        derive_random(split, index).shuffle(colours)
        response = " ".join(f"It is {colour}." for colour in colours[:3])
        spans = [match.span() for match in re.finditer(r"It is green\.", response)]
        texts = {"context": f"{split} {index}: red, blue and white", "response": response}
        rows.append({"id": f"{split}-{index}", **texts, "spans": spans, "split": split})
    return rows


def learns_and_resumes(settings: JsonObject, folder: Path) -> Finding:
    ranks, settings = join_ranks(), _prepare(folder) | settings
    whole, killed = folder / "whole", folder / "killed"
    short = settings | {"train.steps": 3, "checkpoint.every": 2, "checkpoint.keep": 2}
    _train(whole, short)
    # The two share their first steps, in which a GPU's rounding would already set them apart.
    last_step = shutil.ignore_patterns("*-000003", "summary.json", "model", "eval")
    ranks.first(lambda: shutil.copytree(whole, killed, ignore=last_step))
    _train(killed, short)
    start, one, other = map(_weights, (folder / "model", whole / "model", killed / "model"))
    drift = float((one - other).norm() / (one - start.to(dtype_of(settings["student.precision"]))).norm())
    allowed = _GPU_DRIFT if has_gpu() else 0.0
    require(drift <= allowed, f"a resumed run's weights are off by {drift:.2g} of what it learnt")
    ranks.wait_for_all()  # All must have read the weights that are about to be replaced.
    learnt = _learn(whole, settings)
    return Finding(
        f"{learnt.text}; resumed weights are off by {drift:.2g}", learnt.figures | {"drift": drift}
    )


def on_ranks(folder: Path) -> Finding:
    if join_ranks().count == 1:
        return Finding("there is one GPU", status="left out")
    return learns_and_resumes({"learner.zero_stage": 3}, folder)


def with_vllm(settings: JsonObject, folder: Path) -> Finding:
    """Checks that a student learns under vLLM. Nothing is resumed, since a process holds one engine."""
    if not find_spec("vllm"):
        return Finding("vLLM is not installed", status="left out")
    if not (has_gpu() or settings):
        return Finding("vLLM needs a GPU", status="left out")
    return _learn(folder / "run", _prepare(folder) | {"sampler.backend": "vllm"} | settings)


def _prepare(folder: Path) -> JsonObject:
    def write() -> None:
        write_model(folder / "model", _MODEL)
        rows = colour_rows(96, "train") + colour_rows(2, "validation") + colour_rows(24, "test")
        write_jsonl(folder / "data.jsonl", rows)
        write_text(folder / "prompt.txt", "{{ context }}")
        write_text(folder / "config.toml", _CONFIG)

    join_ranks().first(write)
    files = {"student.model": "model", "student.prompt": "prompt.txt", "data.source": "data.jsonl"}
    precision = "bf16" if has_gpu() and torch.cuda.is_bf16_supported(False) else "fp32"
    return {key: str(folder / name) for key, name in files.items()} | {"student.precision": precision}


def _train(out: Path, settings: JsonObject) -> None:
    train(load_config(str(out.with_name("config.toml")), settings), out)


def _learn(out: Path, settings: JsonObject) -> Finding:
    _train(out, settings)
    steps = read_log(RunFolder(out).metrics)
    first, last = (fmean(step["first_turn_f1"] for step in some) for some in (steps[:3], steps[-5:]))
    gap = max(step["logprob_gap"] for step in steps)
    text = f"F1 goes from {first:.2f} to {last:.2f} in {settings['student.precision']}"
    require(last >= _LEAST_F1, f"{text}, and should reach {_LEAST_F1}")
    masked, ranks = fmean(step["masked"] or 0 for step in steps), join_ranks().count
    figures = {"first_f1": first, "last_f1": last, "logprob_gap": gap, "masked": masked, "ranks": ranks}
    return Finding(f"{text} on {ranks} rank(s), with {masked:.1%} of tokens masked", figures)


def _weights(model: Path) -> torch.Tensor:
    tensors = load_file(model / "model.safetensors")
    return torch.cat([tensors[name].flatten().float() for name in sorted(tensors)])
