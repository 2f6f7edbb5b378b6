"""Our own RL step, with answers of a fixed length."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

from sopo.bench.scripted import ScriptedSampler
from sopo.bench.workload import Timing, Workload, arbitrary_reward, clock, learner_config, peak_gb
from sopo.config import Config, LearnerConfig, RewardConfig
from sopo.core.chat import Message, user
from sopo.core.example import Example
from sopo.core.prompts import student_prompt
from sopo.core.seeds import derive_random
from sopo.engines import matmul as products
from sopo.engines.learning.learner import Learner
from sopo.engines.loading import load_model, load_renderer
from sopo.engines.ranks import join_ranks
from sopo.models.opening import open_chat
from sopo.models.spec import ModelSpec
from sopo.rl.loss import supervised_losses
from sopo.rl.packing import TrainingRow
from sopo.rl.reward import with_credit
from sopo.rl.rollout import Outcome, Teacher
from sopo.rl.trajectory import Ending, Group, Turn
from sopo.teacher.llm import ChatTeacher, teacher_prompt
from sopo.training.pipeline import make_stepper
from sopo.training.run.checkpoints import Progress
from sopo.training.student import Student


@dataclass
class _FixedTask:
    """With a teacher, trajectories take from `min_turns` to `max_turns` turns, evenly."""

    teacher: Teacher | None
    max_turns: int
    min_turns: int

    def open(self, example: Example) -> list[Message]:
        return [user(example.context)]

    async def respond(self, example: Example, turns: Sequence[Turn], seed: int) -> Outcome:
        score = arbitrary_reward(turns[-1].ids)
        if self.teacher is None or len(turns) >= derive_random(seed).randint(self.min_turns, self.max_turns):
            return Outcome(score, Ending.TURN_LIMIT)
        return Outcome(score, None, feedback=await self.teacher.feedback(example, turns[-1].text, seed))

    def grade(self, group: Group, running_f1: float) -> Group:
        return with_credit(group, RewardConfig())


def time_ours(work: Workload, micro_batch_tokens: int, teacher_url: str = "", max_turns: int = 1) -> Timing:
    if not work.onednn:
        os.environ[products.SWITCH] = "0"
    ranks, renderer = join_ranks(), load_renderer(work.model)
    renderer.stop_ids = frozenset()
    settings: dict[str, Any] = {
        "student": {"model": work.model, "precision": work.precision},
        "train": {"prompts_per_step": work.prompts_per_step},
        "rollout": {"group_size": work.group_size, "max_turn_tokens": work.answer_tokens},
        "learner": learner_config(micro_batch_tokens, work.checkpointed_share),
        "lora": {"rank": work.lora_rank},
    }
    if work.vllm_args is not None:
        settings["sampler"] = {"backend": "vllm", "vllm_args": work.vllm_args}
    teacher = None
    if teacher_url:
        chat = open_chat(ModelSpec(model="bench", base_url=teacher_url))
        teacher = ChatTeacher(chat, teacher_prompt("socratic"), max_failures=1)
    config = Config.model_validate(settings)
    student = Student(config, student_prompt("reasoning"), renderer, ranks)
    examples = [Example(id=str(index), context=text, response="") for index, text in enumerate(work.prompts)]
    task = _FixedTask(teacher, max_turns, len(work.scripts(0)[0]))
    stepper = make_stepper(config, student, work.model, task, examples)
    stepper.sync.publish(0)
    timing, state = Timing(), Progress()
    for step in range(work.steps):
        sampler = ScriptedSampler(stepper.sync.sampler, cycle(work.scripts(step)))
        stepper.batches.rollout = replace(stepper.batches.rollout, sampler=sampler)
        started = clock()
        _, metrics = stepper.step(state)
        assert metrics.rollouts.kept_groups == work.prompts_per_step and metrics.update.grad_norm > 0
        sampling_seconds = metrics.costs.sampling_seconds
        timing.sampling.append(sampling_seconds)
        timing.update.append(clock() - started - sampling_seconds)
        timing.sampled_tokens.append(metrics.rollouts.sampled_tokens)
        timing.idle.append(sampling_seconds - sampler.busy_seconds)
    timing.peak_gb = peak_gb()
    return timing


def time_long_episodes(model: str, tokens: int, prompt: int = 700, episodes: int = 2) -> dict[str, float]:
    """Times one update with the default settings, on episodes that fill the window and share a prompt."""
    learner = Learner(
        load_model(model, "auto"), LearnerConfig(micro_batch_tokens=episodes * tokens), join_ranks()
    )
    draw = derive_random("episodes")
    words = range(learner.model.config.vocab_size)
    opening = draw.choices(words, k=prompt)
    rows = [
        TrainingRow(opening + draw.choices(words, k=tokens - prompt), list(range(prompt, tokens)))
        for _ in range(episodes)
    ]
    started = clock()
    result = learner.update(learner.plan([rows]), supervised_losses, 1e-6)
    return {"seconds": clock() - started, "peak_gb": peak_gb(), "grad_norm": result["grad_norm"]}
