"""The largest update that a GPU config allows: its memory against the doctor's estimate, and its speed."""

import math
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile
from transformers import AutoModelForCausalLM, Qwen3Config

from sopo.bench.workload import clock, matrix_speed
from sopo.config import Config
from sopo.config_files import load_config
from sopo.core.files import JsonObject
from sopo.core.seeds import derive_random
from sopo.engines.attention import IMPLEMENTATION
from sopo.engines.devices import device, device_name, dtype_of, has_gpu
from sopo.engines.learning import lora
from sopo.engines.learning.learner import Learner
from sopo.engines.loading import load_model_config
from sopo.engines.matmul import use_fastest_products
from sopo.engines.ranks import join_ranks
from sopo.rl.loss import supervised_losses
from sopo.rl.packing import TrainingRow
from sopo.selftest.finding import Finding
from sopo.selftest.models import shape
from sopo.training.checks.estimates import Estimates, estimate, largest_pass
from sopo.training.checks.hours import update_flops
from sopo.training.checks.shapes import QWEN3_4B
from sopo.training.checks.speeds import Speeds

_TOLERANCE = 0.15
_SMALL = shape(160, 608, 4, 8, 2, 32) | {"vocab_size": 1024}  # Qwen3-4B's proportions
_ON_CPU = {
    "student.precision": "fp32",
    "learner.zero_stage": 0,  # DeepSpeed's buckets would be most of the memory
    "learner.micro_batch_tokens": 2048,
    "rollout.max_episode_tokens": 2048,
    "rollout.max_turn_tokens": 512,
}


def long_update(folder: Path, small: JsonObject = _ON_CPU) -> Finding:
    ranks = join_ranks()
    model = Qwen3Config(tie_word_embeddings=True, **QWEN3_4B if has_gpu() else _SMALL)
    ranks.first(lambda: model.save_pretrained(folder))
    room = 0.95 * torch.cuda.get_device_properties(device()).total_memory if has_gpu() else math.inf
    for name in ("one-node", "one-gpu"):
        config = load_config(name, {"student.model": str(folder)} | ({} if has_gpu() else small))
        sizes = estimate(config, ranks.count, dtype_of(config.student.precision), has_gpu())
        if sizes.update_bytes < room:
            return _measure(name, config, sizes)
    return Finding(f"the `one-gpu` config needs about {sizes.update_bytes / 1e9:.0f} GB", status="left out")


def _measure(name: str, config: Config, sizes: Estimates) -> Finding:
    rows, seconds = _largest_group(config), []

    def update_twice() -> None:
        """Takes two updates, since only the second has the optimiser's state and warm kernels."""
        learner = _random_learner(config)
        packs = learner.plan([rows] * learner.ranks.count)
        for _ in range(2):
            started = clock()
            learner.update(packs, supervised_losses, 1e-6)
            seconds.append(clock() - started)
        learner.close()

    peak = max(join_ranks().gather(_peak_bytes(update_twice)))
    length, tokens = config.rollout.max_episode_tokens, largest_pass(config)
    # The pass holds one whole episode, and the ends of the others.
    attended = (length / 2 * length + length * (tokens - length)) / tokens
    work = update_flops(load_model_config(config.student.model), sizes.active, tokens, attended)
    speeds = Speeds(device_name(), work / seconds[-1], _copy_speed())
    ratio, share = peak / sizes.tensor_bytes, speeds.flops / matrix_speed(config.student.precision)
    text = (
        f"`{name}` with {sizes.parameters:,} parameters and {length:,}-token episodes peaks at "
        f"{peak / 1e9:.3g} GB, {ratio:.0%} of the estimate; {tokens / seconds[-1]:,.0f} tokens a second "
        f"on each device, {share:.0%} of its matrix speed"
    )
    figures: JsonObject = {
        "peak_bytes": peak,
        "estimated_bytes": sizes.tensor_bytes,
        "tokens_per_second": tokens / seconds[-1],
        "share_of_matrix_speed": share,
        "speeds": vars(speeds),
    }
    return Finding(text, figures, "ok" if abs(ratio - 1) <= _TOLERANCE else "failed")


def _largest_group(config: Config) -> list[TrainingRow]:
    """Returns episodes of full length that share as little as one pass allows, nearly all of it trained."""
    draw = derive_random("episodes")
    count, length = config.rollout.group_size, config.rollout.max_episode_tokens
    own = (largest_pass(config) - length) // (count - 1)
    shared, trained = draw.choices(range(1000), k=length - own), list(range(length // 50, length))
    return [TrainingRow(shared + draw.choices(range(1000), k=own), trained) for _ in range(count)]


def _random_learner(config: Config) -> Learner:
    """Makes a random model on the device, since the CPU would take minutes to draw 4B weights."""
    settings, dtype = load_model_config(config.student.model), dtype_of(config.student.precision)
    with device():
        model = AutoModelForCausalLM.from_config(settings, dtype=dtype, attn_implementation=IMPLEMENTATION)
    use_fastest_products(model)
    if config.lora.rank:
        lora.add_adapter(model, config.lora, config.seed)
    return Learner(model, config.learner, join_ranks())


def _peak_bytes(work: Callable[[], None]) -> int:
    """Calls `work`, and returns the most bytes that tensors took on the device meanwhile."""
    if has_gpu():
        torch.cuda.reset_peak_memory_stats()
        work()
        return torch.cuda.max_memory_allocated()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        work()
    assert trace.profiler and trace.profiler.kineto_results
    changes: list[tuple[int, int]] = [
        (e.start_ns(), e.nbytes()) for e in trace.profiler.kineto_results.events() if e.name() == "[memory]"
    ]
    return max(accumulate(size for _, size in sorted(changes)))


def _copy_speed() -> float:
    """Returns the bytes that the device reads and writes in a second."""
    source, target = torch.zeros(2, 1 << 28, dtype=torch.uint8, device=device())
    seconds = []
    for _ in range(5):
        started = clock()
        target.copy_(source)
        seconds.append(clock() - started)
    return 2 * len(source) / min(seconds)
