"""Runs inside each of OpenRLHF's vLLM actors, and plays our own episodes on its engine."""

import asyncio
import time
from pathlib import Path
from typing import Any

from openrlhf.utils.agent import AgentExecutorBase
from vllm import SamplingParams

from sopo.config import Config
from sopo.core.files import JsonObject, read_record, write_record
from sopo.core.prompts import Prompt
from sopo.data.labelled import read_labelled
from sopo.engines.loading import load_renderer
from sopo.rl.packing import training_rows
from sopo.rl.rollout import DetectionTask, Rollout
from sopo.rl.sampling import Odds, Reading, Request, Sample, vllm_parameters
from sopo.teacher.llm import TEACHER_FIELDS
from sopo.training.schedule import draw
from sopo.training.teachers import make_teacher


class _ActorSampler:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    async def sample(self, request: Request) -> Sample:
        result = await self._actor.generate(request.ids, SamplingParams(**vllm_parameters(request)))
        ids, logprobs = list(result.outputs[0].token_ids), result.outputs[0].logprobs
        return Sample(ids, [choices[token].logprob for token, choices in zip(ids, logprobs, strict=True)])

    async def read(self, reading: Reading) -> Odds:
        raise NotImplementedError("check_openrlhf refuses verdicts")

    def release(self, group: str) -> None:
        """vLLM evicts by itself."""


class Executor(AgentExecutorBase):  # type: ignore[misc]
    folder: Path  # The run's agent.py sets this.

    def __init__(self) -> None:
        job = read_record(self.folder / "job.json")
        self._config = config = Config.model_validate(job["config"])
        self._examples = read_labelled(self.folder / "examples.jsonl").train
        self._renderer = load_renderer(job["model"], config.student.thinking)
        teacher = None
        if config.has_teacher:
            text = job["teacher_prompt"]
            coaching = Prompt(text, "job.json", TEACHER_FIELDS) if text else None
            teacher, _ = make_teacher(config.teacher, coaching, config.student, config.sampler)
        self._task = DetectionTask(
            Prompt(job["prompt"], "job.json"), teacher, config.rollout, config.reward_rules
        )
        self._open: dict[int, tuple[asyncio.Task[list[JsonObject]], list[int]]] = {}

    async def execute(self, prompt: str, label: int, llm_engine: Any, **_: Any) -> JsonObject:
        """OpenRLHF calls this once for each member of a group. The first call plays them all."""
        if label not in self._open:
            members = list(range(self._config.rollout.group_size))
            self._open[label] = asyncio.create_task(self._play(label, llm_engine)), members
        playing, members = self._open[label]
        member = members.pop(0)
        if not members:
            del self._open[label]
        return {"prompt": prompt, "label": label, **(await playing)[member]}

    async def _play(self, position: int, actor: Any) -> list[JsonObject]:
        rollout = Rollout(self._task, self._renderer, _ActorSampler(actor), self._config.rollout)
        played = await rollout.group(*draw(self._examples, self._config.seed, position))
        group = self._task.grade(played, running_f1=0.0)  # Only rewards that OpenRLHF refuses read that F1.
        write_record(self.folder / "groups" / f"{position}.json", {**group.to_row(), "time": time.time()})
        # OpenRLHF would normalise a tie's fp32 rounding into advantages. Sums of this value do not round.
        tied = round(group.trajectories[0].shaped_reward * 2**16) / 2**16
        results = []
        for trajectory, row in zip(group.trajectories, training_rows(group), strict=True):
            logprobs = dict(zip(row.trained, row.sampler_logprobs, strict=True))
            results.append(
                {
                    "observation_tokens": row.ids,
                    "action_ranges": [(place, place + 1) for place in row.trained],
                    "rollout_log_probs": [logprobs.get(place, 0.0) for place in range(len(row.ids))],
                    "reward": trajectory.shaped_reward if group.kept else tied,
                    "scores": trajectory.reward,
                    "truncated": trajectory.turns[-1].cut,
                    "extra_logs": {"turns": float(len(trajectory.turns))},
                }
            )
        return results
