"""A short run of the benchmark: our step beside TRL's, on one group of answers.

Both train LoRA adapters, as the `one-gpu` config does, since the optimiser of all Qwen3-4B's weights would
fill an 80 GB GPU.
"""

import gc
import shutil
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import torch

from sopo.bench.ours import time_ours
from sopo.bench.workload import Timing, Workload, choose_prompts, matrix_speed, needed_flops
from sopo.core.files import JsonObject
from sopo.engines.devices import device, has_gpu
from sopo.engines.loading import load_model_config
from sopo.selftest.finding import Finding, require
from sopo.selftest.models import QWEN3_600M, shape, write_model
from sopo.training.checks.shapes import QWEN3_4B


@dataclass(frozen=True)
class Race:
    answer_tokens: int
    steps: int  # These are timed, after one step to warm up.
    trl_micro_batch: int  # The most rows that divide a group and stay within `_PASS_TOKENS`.
    target: float  # On a GPU, we aim to be this many times as fast as TRL.


SHORT = Race(answer_tokens=64, steps=3, trl_micro_batch=4, target=3.0)
LONG = Race(answer_tokens=1700, steps=1, trl_micro_batch=2, target=1.5)

_PROMPT_TOKENS = 700
_WARM_UP_TOKENS = 64
_PASS_TOKENS = 5000  # For Qwen3-4B, such a pass keeps about 40 GB of activations.
_LORA_RANK = 32
_LORA_SHARE = 3 / 4  # Frozen weights need no gradient, which saves one of a step's four passes.
_BYTES_FOR_4B = 75e9
_CPU_DIVISOR = 8  # On a CPU, texts are this many times shorter.


def against_trl(race: Race, folder: Path) -> Finding:
    if not find_spec("trl"):
        return Finding("TRL is not installed", status="left out")
    from sopo.bench.peer import time_trl

    name, size = _model_that_fits()
    with device():  # The CPU would take minutes to draw 4B weights.
        model = write_model(folder, size | {"dtype": "bfloat16"})
    divisor = 1 if has_gpu() else _CPU_DIVISOR
    prompt, answer = _PROMPT_TOKENS // divisor, race.answer_tokens // divisor
    prompts = choose_prompts("synthetic", model, prompt, 1 + race.steps)
    work = Workload(model, prompts, answer, "auto", warm_up_tokens=_WARM_UP_TOKENS, lora_rank=_LORA_RANK)
    flops = _LORA_SHARE * needed_flops(load_model_config(model), prompt, answer, work.group_size)
    try:
        theirs = _seconds(time_trl(work, race.trl_micro_batch, {}), work)
        gc.collect()  # Reference cycles would keep TRL's model on the device.
        torch.cuda.empty_cache()
        timing = time_ours(work, _PASS_TOKENS)
    finally:
        shutil.rmtree(folder)

    ours, sampling = _seconds(timing, work), median(timing.sampling[1:])
    speedup, share = theirs / ours, flops / ours / matrix_speed(work.precision)
    text = (
        f"with {name}, a step of {work.group_size} x {answer:,} tokens takes {ours:.2f} s, of which "
        f"{sampling:.2f} s are sampling, at {share:.1%} of the device's matrix speed; TRL takes "
        f"{theirs:.2f} s, or {speedup:.2f} times as long"
    )
    if size is QWEN3_4B:
        text += f", which {'meets' if speedup >= race.target else 'misses'} the target of {race.target:g}"
    figures = {
        "model": name,
        "seconds": ours,
        "sampling_seconds": sampling,
        "trl_seconds": theirs,
        "speedup": speedup,
        "share_of_matrix_speed": share,
    }
    return Finding(text, figures)


def _model_that_fits() -> tuple[str, JsonObject]:
    """Returns the name and the shape of the largest model that this device can time."""
    if not has_gpu():
        return "a tiny model", shape(128, 384, 2, 4, 2, 32) | {"vocab_size": 1024}
    if torch.cuda.get_device_properties(device()).total_memory < _BYTES_FOR_4B:
        return "Qwen3-0.6B's shape", QWEN3_600M
    return "Qwen3-4B's shape", QWEN3_4B


def _seconds(timing: Timing, work: Workload) -> float:
    """Returns the median time of a step, without the warm-up."""
    require(timing.sampled_tokens == work.sampled_tokens, "a trainer did not generate the planned tokens")
    return median(map(sum, zip(timing.sampling[1:], timing.update[1:], strict=True)))
