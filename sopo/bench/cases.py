"""The measurements. Each trainer runs in a process of its own, so that its peak memory is its own."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any, TypeVar

from sopo.bench import detection, workload
from sopo.bench.gpus import first_gpu_only
from sopo.bench.ours import time_long_episodes, time_ours
from sopo.bench.slow_teacher import slow_teacher
from sopo.bench.workload import Timing, Workload
from sopo.config import Precision
from sopo.core.chat import user
from sopo.core.console import say
from sopo.core.errors import SopoError
from sopo.core.files import Row
from sopo.core.spans import Counts, count_characters
from sopo.engines.devices import device
from sopo.engines.loading import load_model_config, load_renderer

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Bench:
    model: str
    long_model: str | None
    data: str
    precision: Precision
    steps: int
    prompt_tokens: int
    short_tokens: int
    long_tokens: int
    micro_batch_tokens: int
    checkpointed_share: float
    trl_micro_batch: list[int]
    trl_settings: dict[str, Any]
    teacher_turns: int
    tagger: str
    detection_rows: int
    detection_tokens: list[int]
    scratch: Path

    def short(self) -> Row:
        return self._compare(self._work(self.model, self.short_tokens, 1 + self.steps))

    def long(self) -> Row:
        return self._compare(self._work(self._small_model(), self.long_tokens, 1 + self.steps))

    def teacher(self) -> Row:
        """One multi-turn step of four prompts, with the same seeds under an instant and a slow teacher."""
        work = replace(self._work(self.model, self.short_tokens, 4), prompts_per_step=4)
        result: Row = {"max_turns": self.teacher_turns}
        for name, delay in (("instant", 0.0), ("slow", 2.0)):
            with slow_teacher(delay) as url:
                result[name] = _summary(
                    _alone(time_ours, work, self.micro_batch_tokens, url, self.teacher_turns)
                )
        return result | {"slowdown": result["slow"]["seconds"] / result["instant"]["seconds"] - 1}

    def scaling(self) -> Row:
        """Steps of two prompts and of twenty, with one group a forward pass."""
        model, budget = self._small_model(), int(1.1 * self.prompt_tokens) + 8 * self.short_tokens
        result: Row = {}
        for prompts in (2, 20):
            work = replace(self._work(model, self.short_tokens, 2 * prompts), prompts_per_step=prompts)
            result[f"{prompts}_prompts"] = _summary(_alone(time_ours, work, budget))
        return result | {"time_ratio": result["20_prompts"]["seconds"] / result["2_prompts"]["seconds"]}

    def memory(self) -> Row:
        model = workload.write_random_qwen3(self.scratch / "tiny", self.model, workload.TINY_QWEN3)
        return _alone(time_long_episodes, model, 32_768)

    def detection(self) -> Row:
        """Both get the same weights. `agreement` is the span F1 of our spans against the package's."""
        rows = detection.choose_rows(self.data, self.tagger, self.detection_rows, self.detection_tokens)
        ours = _alone(detection.time_sopo, self.tagger, self.precision, rows)
        whole = _alone(detection.save_whole, self.tagger, self.scratch / "tagger")
        theirs = _alone(detection.time_package, whole, rows)
        return {
            "speedup": ours.rows_per_second / theirs.rows_per_second,
            **{
                f"speedup_at_{length}": theirs.seconds_by_length[length] / seconds
                for length, seconds in ours.seconds_by_length.items()
            },
            "agreement": sum(map(count_characters, ours.spans, theirs.spans), Counts()).f1,
            "sopo": _rates(ours),
            "lettucedetect": _rates(theirs),
        }

    def _small_model(self) -> str:
        folder = self.scratch / "small"
        return self.long_model or workload.write_random_qwen3(folder, self.model, workload.SMALL_QWEN3)

    def _work(self, model: str, answer_tokens: int, prompts: int) -> Workload:
        texts = workload.choose_prompts(self.data, model, self.prompt_tokens, prompts)
        return Workload(
            model, texts, answer_tokens, self.precision, checkpointed_share=self.checkpointed_share
        )

    def _compare(self, work: Workload) -> Row:
        from sopo.bench.peer import time_trl

        say(f"SOPO: {work.steps} steps of {work.group_size} x {work.answer_tokens} tokens")
        timings = {0: _alone(time_ours, work, self.micro_batch_tokens)}
        for size in self.trl_micro_batch:
            say(f"TRL: the same, at micro-batch {size}")
            timings[size] = _alone(time_trl, work, size, self.trl_settings)
        if any(set(t.sampled_tokens) != {work.group_size * work.answer_tokens} for t in timings.values()):
            raise SopoError("the trainers did not generate the same number of tokens")
        ours = _summary(timings.pop(0))
        peers = [{"micro_batch": size, **_summary(timing)} for size, timing in timings.items()]
        best = min(peers, key=lambda peer: peer["seconds"])
        renderer = load_renderer(work.model)
        prompt = fmean(len(renderer.prompt([user(text)])) for text in work.prompts)
        flops = workload.needed_flops(
            load_model_config(work.model), prompt, work.answer_tokens, work.group_size
        )
        speed = _alone(workload.matrix_speed, work.precision)
        result = {
            "speedup": best["seconds"] / ours["seconds"],
            "prompt_tokens": prompt,
            "answer_tokens": work.answer_tokens,
            "sopo": ours,
            "trl": best,
            "trl_tried": peers,
            "matrix_gflops": speed / 1e9,
            "share_of_matrix_speed": flops / ours["seconds"] / speed,
        }
        if device().type == "cpu":  # our choice of CPU kernel is a gain that no GPU would see
            say("SOPO: the same, with torch's default matrix products")
            plain = _summary(_alone(time_ours, replace(work, onednn=False), self.micro_batch_tokens))
            result |= {"speedup_same_kernels": best["seconds"] / plain["seconds"], "sopo_same_kernels": plain}
        return result


def _alone(function: Callable[..., T], *arguments: Any) -> T:
    os.environ.update(first_gpu_only())
    # Its output goes to standard error: DeepSpeed logs on import, and --json must print nothing else.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.dup2, (2, 1)) as pool:
        return pool.submit(function, *arguments).result()


def _rates(speed: detection.Speed) -> Row:
    latencies = {f"seconds_at_{length}": seconds for length, seconds in speed.seconds_by_length.items()}
    return {"rows_per_second": speed.rows_per_second, **latencies, "peak_gb": speed.peak_gb}


def _summary(timing: Timing) -> Row:
    skip = int(len(timing.update) > 1)  # the warm-up
    sampling, update = timing.sampling[skip:], timing.update[skip:]
    seconds = [first + second for first, second in zip(sampling, update, strict=True)]
    return {
        "seconds": median(seconds),
        "min": min(seconds),
        "max": max(seconds),
        "sampling_seconds": median(sampling),
        "update_seconds": median(update),
        "sampled_tokens": timing.sampled_tokens[-1],
        "peak_gb": timing.peak_gb,
    }
