"""A run of any task but detection: a cold start from dialogues, if there are any, then the RL loop."""

import gc
import hashlib
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from sopo.config import Config
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import content_hash, write_record
from sopo.core.signals import deferred_signals
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.rl.packing import TrainingRow
from sopo.rl.scored_task import ScoredEpisodes, ScoredTask
from sopo.training.checks.preflight import LengthFilter, check_packages, check_room
from sopo.training.checks.servers import check_servers
from sopo.training.reinforce.loop import Loop, make_stepper
from sopo.training.run.folder import RunFolder
from sopo.training.run.identity import own_code
from sopo.training.run.opening import opened
from sopo.training.student import Student
from sopo.training.supervised.dialogues import read_dialogues, training_row
from sopo.training.supervised.sft import train_sft


def run_task(config: Config, task: ScoredTask, examples: Sequence[Example], out: Path) -> Path:
    """Returns the last model's folder."""
    ranks, run = join_ranks(), RunFolder(out)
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
        "examples or their prompts": digest([(example, task.prompt(example)) for example in examples]),
        "sft dialogues": content_hash(Path(config.sft.dialogues)) if config.sft else None,
        **own_code(config),
    }
    with opened(run, config, identity, {"skipped": limit.skipped}), deferred_signals():
        if not ranks.first(lambda: run.is_finished(config)):
            ranks.first(lambda: check_servers(config))
            with closing(Student(config, None, renderer, ranks, run.sync)) as student:
                _run_stages(student, ScoredEpisodes(task, config), examples, sft_rows, run)
    return run.model


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _run_stages(
    student: Student,
    task: ScoredEpisodes,
    examples: Sequence[Example],
    sft_rows: list[list[TrainingRow]],
    run: RunFolder,
) -> None:
    config, ranks, updates = student.config, student.ranks, 0
    if config.sft and not ranks.first(run.sft_model.exists):
        train_sft(student, config.sft, sft_rows, run)
        gc.collect()
    if config.train.steps:
        start = run.sft_model if config.sft else config.student.model
        updates = Loop(student, make_stepper(student, start, task, examples), run).train().updates
    else:
        ranks.first(lambda: run.publish_model(run.sft_model))
    ranks.first(lambda: write_record(run.summary, {"steps": config.train.steps, "updates": updates}))
