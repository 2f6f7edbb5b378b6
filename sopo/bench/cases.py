"""The measurements. Each trainer runs in a process of its own, so that its peak memory is its own."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any, TypeVar

from sopo.bench import detection, processes, workload
from sopo.bench.cold_start import ColdStart, choose_batches, time_cold_start
from sopo.bench.gpus import first_gpu_only
from sopo.bench.ours import time_long_episodes, time_ours
from sopo.bench.slow_teacher import slow_teacher
from sopo.bench.workload import Timing, Workload
from sopo.config import Config, Precision, SamplerConfig, StudentConfig
from sopo.core.chat import user
from sopo.core.console import say, working
from sopo.core.errors import InputError, SopoError
from sopo.core.files import JsonObject
from sopo.engines.devices import has_gpu
from sopo.engines.loading import load_model_config, load_renderer
from sopo.engines.matmul import streams_weights, uses_onednn
from sopo.engines.sampling.vllm_engine import prepare_vllm
from sopo.models.weights import find_weights
from sopo.training.run.opening import auto_precision

T = TypeVar("T")

_TEACHER_SECONDS = 2.0
_LONGEST_ROWS = 6
_WARM_UP_TOKENS = 64  # A long one would double the time of a case.


@dataclass(frozen=True, kw_only=True)
class Bench:
    model: str
    long_model: str | None
    data: str
    precision: Precision
    steps: int | None
    prompt_tokens: int
    short_tokens: int
    long_tokens: int
    micro_batch_tokens: int
    checkpointed_share: float
    trl_micro_batch: list[int] | None
    trl_settings: dict[str, Any]
    trl_sft_settings: dict[str, Any]
    vllm_args: dict[str, Any]
    teacher_turns: int
    tagger: str
    detection_rows: int
    detection_tokens: list[int]
    scratch: Path

    def short(self) -> JsonObject:
        return self._one_turn(self._work(self.model, self.short_tokens, self._steps(on_cpu=2)))

    def long(self) -> JsonObject:
        work = self._work(self._small_model(), self.long_tokens, self._steps(on_cpu=1))
        return self._one_turn(replace(work, warm_up_tokens=_WARM_UP_TOKENS))

    def cold_start(self) -> JsonObject:
        """Times supervised steps. Both trainers get the same token ids, so their losses should agree."""
        from sopo.bench.peer import time_trl_cold_start

        batches = choose_batches(self.data, self.model, self.prompt_tokens, self._steps(on_cpu=1))
        work = ColdStart(self.model, self._precision_for(self.model), batches)
        say(f"SOPO: {len(batches)} supervised steps")
        ours = _alone(time_cold_start, work, self.micro_batch_tokens, self.checkpointed_share)
        peers = self._try_trl(time_trl_cold_start, work, self.trl_sft_settings, on_cpu=[1, 2])
        return _comparison(ours, peers) | {"row_tokens": fmean(len(row.ids) for row in work.rows)}

    def episodes(self) -> JsonObject:
        """Times episodes like the paper's, whose turns differ much in length and wait for a slow teacher."""
        longest = max(self.long_tokens // 4, 1)
        work = replace(
            self._work(self._small_model(), longest, 2 * self._steps(on_cpu=1)),
            prompts_per_step=2,
            turn_tokens=workload.unequal_turns(longest, self.teacher_turns),
            teacher_seconds=_TEACHER_SECONDS,
            warm_up_tokens=_WARM_UP_TOKENS // 8,
        )
        with slow_teacher(work.teacher_seconds) as url:
            result = self._compare(work, url, self.teacher_turns)
        return result | {
            "turns": self.teacher_turns,
            "sampler_idle_share": result["sopo"]["idle_share"],
            "trl_sampler_idle_share": result["trl"]["idle_share"],
        }

    def vllm(self) -> JsonObject:
        """Times the short case with vLLM inside each trainer's process."""
        work = self._work(self.model, self.short_tokens, self._steps(on_cpu=2))
        return self._compare(replace(work, vllm_args=self.vllm_args))

    def check_vllm(self) -> None:
        """Checks that vLLM can run, and sets the variables that it reads in both trainers' processes."""
        if not (has_gpu() or self.vllm_args):
            raise InputError("the vllm case needs a GPU, or a worker for the CPU in --vllm-args")
        prepare_vllm(SamplerConfig(backend="vllm", vllm_args=self.vllm_args))

    def teacher(self) -> JsonObject:
        """Times one multi-turn step of four prompts under an instant and a slow teacher, with one seed."""
        work = replace(self._work(self.model, self.short_tokens, 4), prompts_per_step=4)
        result: JsonObject = {"max_turns": self.teacher_turns}
        for name, delay in (("instant", 0.0), ("slow", _TEACHER_SECONDS)):
            with slow_teacher(delay) as url:
                result[name] = _summary(
                    _alone(time_ours, work, self.micro_batch_tokens, url, self.teacher_turns)
                )
        return result | {"slowdown": result["slow"]["seconds"] / result["instant"]["seconds"] - 1}

    def scaling(self) -> JsonObject:
        """Times steps of two prompts and of twenty, with one group a forward pass."""
        model, budget = self._small_model(), int(1.1 * self.prompt_tokens) + 8 * self.short_tokens
        result: JsonObject = {}
        for prompts in (2, 20):
            work = replace(self._work(model, self.short_tokens, 2 * prompts), prompts_per_step=prompts)
            result[f"{prompts}_prompts"] = _summary(_alone(time_ours, work, budget))
        return result | {"time_ratio": result["20_prompts"]["seconds"] / result["2_prompts"]["seconds"]}

    def memory(self) -> JsonObject:
        model = workload.write_random_qwen3(self.scratch / "tiny", self.model, workload.TINY_QWEN3)
        return _alone(time_long_episodes, model, 32_768)

    def detection(self) -> JsonObject:
        """Times a tagger here and in lettucedetect. `agreement` is the F1 of their flagged words.

        `memory_ratio` is the peak of `sopo serve` over the package's, on the sample's longest rows.
        In place of a reader, the package runs an untrained tagger, so there is no agreement to report.
        """
        weights = detection.package_weights(self.tagger)
        is_same_model = weights == find_weights(self.tagger)
        if not is_same_model:
            say(f"lettucedetect cannot run a reader, so it is timed on {weights.base} with an untrained head")
        rows = detection.choose_rows(self.data, weights, self.detection_rows, self.detection_tokens)
        ours = _alone(detection.time_sopo, self.tagger, self.precision, rows)
        whole = _alone(detection.save_whole, weights, self.scratch / "tagger")
        theirs = _alone(detection.time_package, whole, rows)
        options = ["--model", self.tagger, "--precision", self.precision]
        longest = sorted(rows.sample, key=lambda row: len(row.context) + len(row.response))[-_LONGEST_ROWS:]
        our_peak = processes.server_peak_gb(options, longest)
        their_peak = processes.package_peak_gb(whole, longest)
        our_start = processes.first_verdict_seconds(options)
        their_start = processes.package_first_verdict_seconds(whole)
        result: JsonObject = {
            "speedup": ours.rows_per_second / theirs.rows_per_second,
            **{
                f"speedup_at_{length}": theirs.seconds_by_length[length] / seconds
                for length, seconds in ours.seconds_by_length.items()
            },
            "startup_speedup": their_start / our_start,
            "memory_ratio": our_peak / their_peak,
            "sopo": _rates(ours) | {"first_verdict_seconds": our_start, "peak_gb": our_peak},
            "lettucedetect": _rates(theirs) | {"first_verdict_seconds": their_start, "peak_gb": their_peak},
        }
        if is_same_model:
            result["agreement"] = detection.agreement(rows, ours, theirs)
        else:
            result["lettucedetect_model"] = weights.base
        return result

    def _steps(self, on_cpu: int) -> int:
        """Returns the number of steps to take, with the warm-up."""
        default = 3 if has_gpu() else on_cpu
        return 1 + (self.steps or default)

    def _small_model(self) -> str:
        folder = self.scratch / "small"
        return self.long_model or workload.write_random_qwen3(folder, self.model, workload.SMALL_QWEN3)

    def _work(self, model: str, answer_tokens: int, prompts: int) -> Workload:
        texts = workload.choose_prompts(self.data, model, self.prompt_tokens, prompts)
        precision = self._precision_for(model)
        return Workload(model, texts, answer_tokens, precision, checkpointed_share=self.checkpointed_share)

    def _precision_for(self, model: str) -> Precision:
        """Returns the precision that a run of this model would take."""
        if has_gpu() or self.precision != "auto":
            return self.precision
        return auto_precision(Config(student=StudentConfig(model=model)))

    def _try_trl(
        self, function: Callable[..., Timing], work: object, settings: dict[str, Any], on_cpu: list[int]
    ) -> dict[int, Timing]:
        timings = {}
        for size in self.trl_micro_batch or ([2, 4, 8] if has_gpu() else on_cpu):
            say(f"TRL: the same, at micro-batch {size}")
            timings[size] = _alone(function, work, size, settings)
        return timings

    def _compare(self, work: Workload, teacher_url: str = "", turns: int = 1) -> JsonObject:
        from sopo.bench.peer import time_trl

        say(f"SOPO: a warm-up, and {work.steps - 1} x {work.sampled_tokens[-1]:,} sampled tokens")
        ours = _alone(time_ours, work, self.micro_batch_tokens, teacher_url, turns)
        peers = self._try_trl(time_trl, work, self.trl_settings, on_cpu=[2])
        if any(timing.sampled_tokens != work.sampled_tokens for timing in (ours, *peers.values())):
            raise SopoError("the trainers did not generate the same number of tokens")
        return _comparison(ours, peers)

    def _one_turn(self, work: Workload) -> JsonObject:
        result, renderer = self._compare(work), load_renderer(work.model)
        prompt = fmean(len(renderer.prompt([user(text)])) for text in work.prompts)
        flops = workload.needed_flops(
            load_model_config(work.model), prompt, work.answer_tokens, work.group_size
        )
        speed = _alone(workload.matrix_speed, work.precision)
        result |= {
            "precision": work.precision,
            "prompt_tokens": prompt,
            "answer_tokens": work.answer_tokens,
            "matrix_gflops": speed / 1e9,
            "share_of_matrix_speed": flops / result["sopo"]["seconds"] / speed,
        }
        if has_gpu():
            return result
        plain = result["sopo"]
        # Our choice of CPU kernel is a gain that no GPU would see.
        if work.precision != "bf16" and (uses_onednn() or streams_weights()):
            say("SOPO: the same, with torch's default matrix products")
            plain = _summary(_alone(time_ours, replace(work, onednn=False), self.micro_batch_tokens))
        speedup = result["trl"]["seconds"] / plain["seconds"]
        return result | {"speedup_same_kernels": speedup, "sopo_same_kernels": plain}


def _comparison(timing: Timing, by_micro_batch: dict[int, Timing]) -> JsonObject:
    ours = _summary(timing)
    peers = [{"micro_batch": size, **_summary(theirs)} for size, theirs in by_micro_batch.items()]
    best = min(peers, key=lambda peer: peer["seconds"])
    return {"speedup": best["seconds"] / ours["seconds"], "sopo": ours, "trl": best, "trl_tried": peers}


def _alone(function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function in a new process, and returns its result."""
    os.environ.update(first_gpu_only())
    # Its output goes to standard error: DeepSpeed logs on import, and --json must print nothing else.
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.dup2, (2, 1)) as pool,
        working("bench"),
    ):
        return pool.submit(function, *arguments).result()


def _rates(speed: detection.Speed) -> JsonObject:
    latencies = {f"seconds_at_{length}": seconds for length, seconds in speed.seconds_by_length.items()}
    return {"rows_per_second": speed.rows_per_second, **latencies}


def _summary(timing: Timing) -> JsonObject:
    skip = 1 if len(timing.update) > 1 else 0  # The warm-up is left out, unless it is the only step.
    sampling, update = timing.sampling[skip:], timing.update[skip:]
    seconds = [first + second for first, second in zip(sampling, update, strict=True)]
    figures = {
        "seconds": median(seconds),
        "min": min(seconds),
        "max": max(seconds),
        "sampling_seconds": median(sampling),
        "update_seconds": median(update),
        "sampled_tokens": timing.sampled_tokens[-1],
        "peak_gb": timing.peak_gb,
    }
    if timing.idle:
        figures["idle_share"] = sum(timing.idle[skip:]) / sum(sampling)
    return figures | ({"loss": timing.loss[-1]} if timing.loss else {})
