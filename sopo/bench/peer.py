"""The same step in TRL's GRPOTrainer."""

import sys
from contextlib import redirect_stdout
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from sopo.bench.workload import Timing, Workload, arbitrary_reward, clock, peak_gb
from sopo.core.chat import user
from sopo.engines.devices import dtype_of, has_gpu


def time_trl(work: Workload, micro_batch: int, extra: dict[str, Any]) -> Timing:
    timing, started = Timing(), [0.0]

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        # TRL asks for rewards as soon as it has sampled.
        timing.sampling.append(clock() - started[0])
        timing.sampled_tokens.append(sum(map(len, completion_ids)))
        return list(map(arbitrary_reward, completion_ids))

    class Stopwatch(TrainerCallback):  # type: ignore[misc]
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            started[0] = clock()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            timing.update.append(clock() - started[0] - timing.sampling[-1])

    dtype = dtype_of(work.precision)
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        settings = {
            "output_dir": folder,
            "max_steps": work.steps,
            "num_generations": work.group_size,
            "per_device_train_batch_size": micro_batch,
            "gradient_accumulation_steps": work.prompts_per_step * work.group_size // micro_batch,
            "max_completion_length": work.answer_tokens,
            "generation_kwargs": {"min_new_tokens": work.answer_tokens},
            "learning_rate": 1e-6,
            "beta": 0.0,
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
        prompts = Dataset.from_list([{"prompt": [user(text)]} for text in work.prompts])
        arguments = GRPOConfig(**settings | extra)
        GRPOTrainer(work.model, reward, arguments, train_dataset=prompts, callbacks=[Stopwatch()]).train()
    timing.peak_gb = peak_gb()
    return timing
