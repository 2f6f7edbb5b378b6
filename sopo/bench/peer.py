"""The same steps in TRL's GRPOTrainer and SFTTrainer."""

import sys
import time
from contextlib import redirect_stdout
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer
from trl.generation import vllm_generation

from sopo.bench.cold_start import BATCH_SIZE, LEARNING_RATE, ColdStart
from sopo.bench.slow_teacher import HINT
from sopo.bench.workload import Timing, Workload, arbitrary_reward, clock, peak_gb
from sopo.config import Precision
from sopo.core.chat import Message, user
from sopo.engines.devices import dtype_of, has_gpu
from sopo.engines.loading import load_renderer
from sopo.engines.memory import keep_freed_memory
from sopo.rl.packing import TrainingRow

_IGNORED = -100


class _Stopwatch(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.started, self.steps = 0.0, list[float]()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = clock()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.steps.append(clock() - self.started)


def time_trl(work: Workload, micro_batch: int, extra: dict[str, Any]) -> Timing:
    timing, watch = Timing(), _Stopwatch()
    episodes = _Episodes(work, timing) if work.turn_tokens else None

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        # TRL asks for rewards as soon as it has sampled.
        timing.sampling.append(clock() - watch.started)
        if not episodes:
            timing.sampled_tokens.append(sum(map(len, completion_ids)))
            _write_exactly(trainer, work.scripts(len(timing.sampling))[0][0])
        return list(map(arbitrary_reward, completion_ids))

    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        settings = _shared_settings(folder, work.precision) | {
            "max_steps": work.steps,
            "num_generations": work.group_size,
            "per_device_train_batch_size": micro_batch,
            "gradient_accumulation_steps": work.prompts_per_step * work.group_size // micro_batch,
            "max_completion_length": work.answer_tokens,
            "beta": 0.0,
        }
        if work.vllm_args is not None:
            settings |= _use_vllm(work)
        prompts = Dataset.from_list([{"prompt": [user(text)]} for text in work.prompts])
        adapter = LoraConfig(task_type="CAUSAL_LM", r=work.lora_rank, target_modules="all-linear")
        trainer = GRPOTrainer(
            work.model,
            reward,
            GRPOConfig(**settings | extra),
            train_dataset=prompts,
            callbacks=[watch],
            rollout_func=episodes,
            peft_config=adapter if work.lora_rank else None,
        )
        if work.lora_rank and not trainer.use_vllm:
            _merge_while_sampling(trainer)
        _write_exactly(trainer, work.scripts(0)[0][0])
        trainer.train()
    timing.update = [whole - part for whole, part in zip(watch.steps, timing.sampling, strict=True)]
    timing.peak_gb = peak_gb()
    return timing


def time_trl_cold_start(work: ColdStart, micro_batch: int, extra: dict[str, Any]) -> Timing:
    timing, watch = Timing(), _Stopwatch()
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        settings = _shared_settings(folder, work.precision) | {
            "max_steps": len(work.batches),
            "per_device_train_batch_size": micro_batch,
            "gradient_accumulation_steps": BATCH_SIZE // micro_batch,
            "train_sampling_strategy": "sequential",
            "max_length": None,
            "logging_strategy": "steps",
            "logging_steps": 1,
        }
        rows = Dataset.from_list([{"input_ids": row.ids, "labels": _labels(row)} for row in work.rows])
        trainer = SFTTrainer(work.model, SFTConfig(**settings | extra), train_dataset=rows, callbacks=[watch])
        trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    for seconds, loss in zip(watch.steps, losses, strict=True):
        timing.add_supervised(seconds, loss)
    timing.peak_gb = peak_gb()
    return timing


def _labels(row: TrainingRow) -> list[int]:
    trained = set(row.trained)
    return [token if position in trained else _IGNORED for position, token in enumerate(row.ids)]


def _shared_settings(folder: str, precision: Precision) -> dict[str, Any]:
    """Prepares this process as ours is prepared, and returns the settings that both of TRL's trainers get."""
    dtype = dtype_of(precision)
    if not has_gpu():
        keep_freed_memory()  # We do so too, and it is no gain that a GPU would see.
    return {
        "output_dir": folder,
        "learning_rate": LEARNING_RATE,
        "optim": "adamw_torch_fused",
        "gradient_checkpointing": False,
        "model_init_kwargs": {"dtype": dtype},
        "bf16": dtype == torch.bfloat16,
        "use_cpu": not has_gpu(),
        "save_strategy": "no",
        "logging_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def _use_vllm(work: Workload) -> dict[str, Any]:
    # TRL has no setting for the engine's precision, nor for its other arguments.
    arguments = {"dtype": dtype_of(work.precision), **(work.vllm_args or {})}
    vllm_generation.LLM = partial(vllm_generation.LLM, **arguments)
    longest = max(load_renderer(work.model).prompt_lengths([user(text)] for text in work.prompts))
    return {
        "use_vllm": True,
        "vllm_mode": "colocate",
        "vllm_max_model_length": longest + work.answer_tokens + 1,
        "vllm_importance_sampling_correction": False,  # It would cost TRL another forward pass.
    }


def _merge_while_sampling(trainer: Any) -> None:
    """Lets TRL sample from merged weights, as we do. Left alone, it runs each adapter for every token."""
    generate = trainer._generate_single_turn

    def merged(*arguments: Any, **options: Any) -> Any:
        trainer.model.merge_adapter()
        try:
            return generate(*arguments, **options)
        finally:
            trainer.model.unmerge_adapter()

    trainer._generate_single_turn = merged


def _write_exactly(trainer: Any, tokens: int) -> None:
    if trainer.use_vllm:
        trainer.vllm_generation.generation_kwargs |= {"max_tokens": tokens, "ignore_eos": True}
    else:
        trainer.generation_config.update(max_new_tokens=tokens, min_new_tokens=tokens)


class _Episodes:
    """Turns in lockstep, as TRL's own tool loop takes them: all write, and then all await the teacher."""

    def __init__(self, work: Workload, timing: Timing) -> None:
        self._work, self._timing, self._renderer = work, timing, load_renderer(work.model)

    def __call__(self, prompts: list[list[Message]], trainer: Any) -> dict[str, Any]:
        scripts = self._work.scripts(trainer.state.global_step) * self._work.prompts_per_step
        openings = [self._renderer.prompt(prompt) for prompt in prompts]
        written: list[list[int]] = [[] for _ in prompts]
        masks: list[list[int]] = [[] for _ in prompts]
        idle = 0.0
        for turn, lengths in enumerate(zip(*scripts, strict=True)):
            if turn:
                time.sleep(self._work.teacher_seconds)  # It waits once, as if all calls went out together.
                idle += self._work.teacher_seconds
                for ids, mask in zip(written, masks, strict=True):
                    ids += (hint := self._renderer.follow_up(ids, HINT))
                    mask += [0] * len(hint)
            # `generate` computes every row until the longest ends, so the others are cut afterwards.
            _write_exactly(trainer, max(lengths))
            histories = [opening + ids for opening, ids in zip(openings, written, strict=True)]
            answers, *_ = trainer._generate_single_turn(histories, None, {}, 1)
            for ids, mask, answer, length in zip(written, masks, answers, lengths, strict=True):
                ids += answer[:length]
                mask += [1] * len(answer[:length])
        self._timing.sampled_tokens.append(sum(map(sum, masks)))
        self._timing.idle.append(idle)
        return {"prompt_ids": openings, "completion_ids": written, "logprobs": None, "env_mask": masks}
