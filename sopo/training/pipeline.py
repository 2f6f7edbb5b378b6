"""A whole run, of any job: the cold start, RL and scores. Each stage is skipped once it is done."""

import gc
from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from sopo.config import Config
from sopo.core.console import say
from sopo.core.files import JsonObject, read_record, write_record
from sopo.core.signals import deferred_signals
from sopo.engines.ranks import Ranks, join_ranks
from sopo.rl.packing import TrainingRow
from sopo.training.checks.servers import check_servers
from sopo.training.run.folder import RunFolder, early_limits
from sopo.training.run.opening import opened
from sopo.training.student import Trainee
from sopo.training.supervised.reuse import reuse_cold_start
from sopo.training.supervised.sft import ValidateStep, train_sft

AnyStudent = TypeVar("AnyStudent", bound=Trainee)


@dataclass
class Job(ABC, Generic[AnyStudent]):
    """What a run trains on. One that has held-out rows also validates and scores."""

    config: Config
    run: RunFolder
    sft_rows: list[list[TrainingRow]]  # by source
    identity: JsonObject  # what must not change while the run is resumed
    details: JsonObject  # for run.json

    @abstractmethod
    def student(self, ranks: Ranks) -> AnyStudent: ...

    def reinforce(self, student: AnyStudent, start: str | Path) -> JsonObject:
        """Leaves the model in the run folder, and returns `updates` and `model_step`."""
        raise NotImplementedError  # its config allows no RL steps

    def check(self) -> None:
        check_servers(self.config)

    def cold_start_validation(self, student: AnyStudent) -> ValidateStep | None:
        return None

    def score(self, student: AnyStudent, stage: str, model: str | Path, step: int = 0) -> None:
        return None

    def summarise(self, summary: JsonObject) -> JsonObject:
        return summary


def run_job(job: Job[AnyStudent]) -> JsonObject:
    """Returns the summary."""
    ranks, config, run = join_ranks(), job.config, job.run
    with opened(run, config, job.identity, job.details), deferred_signals():
        if ranks.first(lambda: run.is_finished(config)):
            say(f"{run.path} is finished; raise train.steps, or the limit that ended it, to go on")
        else:
            ranks.first(lambda: _prepare(job))
            with closing(job.student(ranks)) as student:
                summary = _run_stages(job, student)
            ranks.first(lambda: write_record(run.summary, job.summarise(summary)))
        return ranks.first(lambda: read_record(run.summary))


def _prepare(job: Job[AnyStudent]) -> None:
    if job.config.sft and job.config.sft.reuse and not job.run.sft_model.exists():
        reuse_cold_start(job.run, RunFolder(Path(job.config.sft.reuse)))
    job.check()


def _run_stages(job: Job[AnyStudent], student: AnyStudent) -> JsonObject:
    config, run, ranks = job.config, job.run, student.ranks
    summary: JsonObject = {"steps": config.train.steps, "updates": 0}
    if limits := early_limits(config):
        summary["limits"] = limits
    start = base = student.untrained(run.cut_model)
    # Nothing waits for the base model's score, so it comes last. But servers are left with the trained model.
    if config.eval.base and config.sampler.urls:
        job.score(student, "base", base)
    if config.sft:
        if not ranks.first(run.sft_model.exists):
            train_sft(student, config.sft, job.sft_rows, run, job.cold_start_validation(student))
            gc.collect()  # DeepSpeed's engine holds cycles, and the next stage needs its memory
        start = run.sft_model
        job.score(student, "sft", start)
    if config.train.steps:
        summary |= job.reinforce(student, start)
        gc.collect()
        job.score(student, "final", run.model, summary["model_step"])
    else:
        ranks.first(lambda: run.publish_model(run.sft_model))
    if config.eval.base and not config.sampler.urls:
        job.score(student, "base", base)
    return summary
