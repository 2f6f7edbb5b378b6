"""Training on any task but detection, with a cold start from dialogues if there are any."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sopo.config import Config
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject, content_hash
from sopo.core.seeds import digest
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import Ranks
from sopo.rl.render import Renderer
from sopo.rl.scored_task import ScoredEpisodes, ScoredTask
from sopo.training.checks.preflight import LengthFilter, check_packages, check_room
from sopo.training.pipeline import Job, run_job
from sopo.training.reinforce.loop import Loop
from sopo.training.reinforce.step import Stepper
from sopo.training.run.folder import RunFolder
from sopo.training.run.identity import own_code
from sopo.training.run.models import model_content
from sopo.training.student import Student
from sopo.training.supervised.dialogue_files import read_dialogues
from sopo.training.supervised.dialogues import training_row


def run_task(
    config: Config, task: ScoredTask, examples: Sequence[Example], out: Path, scoring: str | None = None
) -> Path:
    """Trains on a task, and returns the last model's folder. A run resumes only with the same `scoring`."""
    if config.sft and (config.sft.reuse or not config.sft.dialogues):
        raise InputError("a task's cold start needs sft.dialogues, and takes no sft.reuse")
    if config.student.answer != "quotes":
        raise InputError("a task's answers are written, so student.answer does not apply")
    check_packages(config)
    renderer = load_renderer(config.student.model, config.student.thinking)
    check_room(config, renderer.window)
    limit = LengthFilter(config, type(task).__name__)
    examples = limit.fitting(examples, task.prompt, renderer)[0]
    dialogues = read_dialogues(Path(config.sft.dialogues)) if config.sft else []
    rows = [(dialogue.name, training_row(dialogue, renderer)) for dialogue in dialogues]
    sft_rows = [[row] for name, row in rows if limit.admits(name, len(row.ids))]
    limit.report()
    if (config.train.steps and not examples) or (config.sft and not sft_rows):
        raise InputError(f"{limit.origin}: no rows are left to train on")
    identity = {
        "task": type(task).__name__,
        "task's way of scoring": scoring,
        "examples or their prompts": digest([(example, task.prompt(example)) for example in examples]),
        "sft dialogues": content_hash(Path(config.sft.dialogues)) if config.sft else None,
        "examples' columns": digest([dict(example.columns) for example in examples]),
        "starting model": model_content(config.student.model),
        **own_code(config),
    }
    run, details = RunFolder(out), {"skipped": limit.skipped}
    run_job(TaskJob(config, run, sft_rows, identity, details, renderer, task, examples))
    return run.model


@dataclass
class TaskJob(Job[Student]):
    renderer: Renderer
    task: ScoredTask
    examples: Sequence[Example]

    def student(self, ranks: Ranks) -> Student:
        return Student(self.config, None, self.renderer, ranks, self.run.sync)

    def reinforce(self, student: Student, start: str | Path) -> JsonObject:
        stepper = Stepper(student, start, ScoredEpisodes(self.task, self.config), self.examples)
        return Loop(student, stepper, self.run).train()
