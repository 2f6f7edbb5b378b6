"""A run on any task but detection. It has no held-out rows, so it keeps its last model."""

import gc
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from sopo.config import Config
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import content_hash
from sopo.core.seeds import digest
from sopo.core.signals import deferred_signals
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.rl.packing import TrainingRow
from sopo.rl.render import Renderer
from sopo.rl.scored_task import ScoredEpisodes, ScoredTask
from sopo.training.checks.servers import check_servers
from sopo.training.data import LengthFilter, check_packages, check_room
from sopo.training.pipeline import Loop, make_stepper
from sopo.training.run.folder import RlResult, RunFolder, summary_of
from sopo.training.run.identity import model_content, own_code
from sopo.training.run.opening import has_work_left, opened
from sopo.training.student import Student
from sopo.training.supervised.dialogue_files import read_dialogues
from sopo.training.supervised.dialogues import training_row
from sopo.training.supervised.sft import cold_start, needs_cold_start


def run_task(
    config: Config,
    task: ScoredTask,
    examples: Sequence[Example],
    out: Path,
    scoring: str | None = None,
    must_finish: bool = False,
) -> Path:
    """Trains on a task, and returns the last model's folder.

    A run resumes only with the same `scoring`. With `must_finish`, an answer that is cut off earns 0.
    """
    if config.sft and (config.sft.reuse or not config.sft.dialogues):
        raise InputError("a task's cold start needs sft.dialogues, and takes no sft.reuse")
    if not config.student.form.writes_text:
        raise InputError("a task's answers are written, so student.answer does not apply")
    check_packages(config.log, config.sampler)
    renderer = load_renderer(config.student.model, config.student.thinking)
    check_room(config, renderer.window)
    limit = LengthFilter.of(config, type(task).__name__)
    examples, _ = limit.fitting(examples, task.prompt, renderer)
    sft_rows = _dialogue_rows(Path(config.sft.dialogues), renderer, limit) if config.sft else []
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
        **own_code(config.reward),
    }

    ranks, run = join_ranks(), RunFolder(out)
    episodes = ScoredEpisodes(task, config.rollout.max_turns, config.reward_rules, must_finish)
    with opened(run, config, identity, {"skipped": limit.skipped}), deferred_signals():
        if has_work_left(run, config.train):
            ranks.first(lambda: check_servers(config))
            with closing(Student(config, None, renderer, ranks, run.sync)) as student:
                result = _run_stages(config, student, episodes, examples, sft_rows, run)
            gc.collect()  # DeepSpeed's engine holds reference cycles.
            ranks.first(lambda: run.write_summary(summary_of(config.train, result)))
    return run.model


def _run_stages(
    config: Config,
    student: Student,
    episodes: ScoredEpisodes,
    examples: Sequence[Example],
    sft_rows: list[list[TrainingRow]],
    run: RunFolder,
) -> RlResult | None:
    start = student.untrained(run.cut_model)
    if config.sft:
        if needs_cold_start(run):
            cold_start(config, student, start, sft_rows, run)
        start = run.sft_model
    if not config.train.steps:
        student.ranks.first(lambda: run.publish_model(run.sft_model))
        return None
    stepper = make_stepper(config, student, start, episodes, examples)
    return Loop(config, student, stepper, run).train()


def _dialogue_rows(path: Path, renderer: Renderer, limit: LengthFilter) -> list[list[TrainingRow]]:
    """Returns a row for each dialogue that fits. Each counts as a source of its own."""
    rows = []
    for dialogue in read_dialogues(path):
        row = training_row(dialogue, renderer)
        if limit.admits(dialogue.name, len(row.ids)):
            rows.append([row])
    return rows
