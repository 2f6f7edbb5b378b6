"""The supervised cold start."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import count, groupby, islice
from operator import itemgetter
from pathlib import Path

from torch import Tensor

from sopo.config import SftConfig
from sopo.core.console import progress, say
from sopo.core.errors import SopoError
from sopo.core.files import JsonObject, copy_folder
from sopo.core.seeds import derive_seed
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.engines.learning.learner import Learner
from sopo.models.card import read_card
from sopo.rl.loss import RowLoss, supervised_loss
from sopo.rl.packing import Pack, TrainingRow
from sopo.rl.stats import flops
from sopo.training.run.checkpoints import Checkpoints, Progress
from sopo.training.run.folder import RunFolder, log_step, rewind_log
from sopo.training.run.trackers import trackers
from sopo.training.schedule import learning_rate, row_at
from sopo.training.student import Trainee
from sopo.training.validation import Validation, is_due, keep_if_best

ValidateStep = Callable[[Learner, int], Validation]
Update = Callable[
    [Learner, list[list[TrainingRow]], float], JsonObject
]  # on rows by source, at a learning rate


def _imitate(learner: Learner, groups: list[list[TrainingRow]], rate: float) -> JsonObject:
    return learner.update(learner.plan(groups), _objective, rate)


def train_sft(
    student: Trainee,
    settings: SftConfig,
    sources: Sequence[list[TrainingRow]],
    run: RunFolder,
    validate: ValidateStep | None = None,
    update: Update = _imitate,
    name: str = "cold start",
) -> None:
    """Leaves the best model, or without `validate` the last, in the run folder's `sft/model/`.

    That is the starting model if every validation finds a shortfall.
    """
    config, ranks = student.config, student.ranks
    if settings.epochs:
        steps = math.ceil(settings.epochs * sum(map(len, sources)) / settings.batch_size)
        settings = settings.model_copy(update={"steps": steps})
    start = student.untrained(run.cut_model)
    with closing(student.learner(start)) as learner:
        checkpoints = Checkpoints(run.checkpoints, "sft", config.checkpoint, learner)
        state = checkpoints.resume()
        ranks.first(lambda: rewind_log(run.sft_metrics, state.step))
        ranks.first(lambda: rewind_log(run.sft_validation, state.validated_step))
        rows = islice(_stream(sources, derive_seed(config.seed, "sft")), state.position, None)
        say(f"{name[0].upper()}{name[1:]}: {settings.steps} steps of {settings.batch_size} rows")
        with (
            trackers(config, run.path, state.step, ranks.rank == 0, name.replace(" ", "_")) as track,
            progress(name, settings.steps, state.step) as advance,
        ):
            seconds = 0.0  # that the last step took
            try:
                while True:
                    if (
                        validate
                        and state.step
                        and is_due(student, state, settings.eval_every, settings.steps)
                    ):
                        result = validate(learner, state.step)
                        keep_if_best(student, checkpoints, state, result, run.sft_validation, f"{name} step")
                        track.metrics({"step": state.step, **result.tracked})
                        if result.shortfall and state.step == settings.steps:
                            student.export(learner, run.last_sft_model, result.threshold)
                    if state.step == settings.steps:
                        break
                    checkpoints.save_if_due(state, seconds)
                    ranks.check_signals()
                    metrics = _step(learner, settings, state, rows, update)
                    seconds = metrics["seconds"]
                    ranks.first(partial(log_step, run.sft_metrics, metrics))
                    track.metrics(metrics)
                    say(name + " step {step}: loss {loss:.3f}, {seconds:.1f} s".format(**metrics))
                    advance()
            except SopoError as error:
                checkpoints.save_after(error, state)
                raise
        if state.best_step is not None:
            ranks.first(partial(copy_folder, checkpoints.best_model(state.best_step), run.sft_model))
        elif state.validated_step < 0:
            student.export(learner, run.sft_model)
    if not ranks.first(run.sft_model.exists):
        _export_unchanged(student, start, run.sft_model)
    ranks.first(checkpoints.clear)


def _export_unchanged(student: Trainee, model: str | Path, folder: Path) -> None:
    card = read_card(str(model), from_hub=True)
    with closing(student.learner(model)) as learner:
        student.export(learner, folder, card.threshold if card else UNTUNED_THRESHOLD)


def _stream(sources: Sequence[list[TrainingRow]], seed: int) -> Iterator[tuple[int, TrainingRow]]:
    """A source's dialogues follow each other, so that a step computes their context once."""
    return ((turn, row) for turn in count() for row in sources[row_at(turn, len(sources), seed)])


def _step(
    learner: Learner,
    settings: SftConfig,
    state: Progress,
    rows: Iterator[tuple[int, TrainingRow]],
    update: Update,
) -> JsonObject:
    started, step = time.perf_counter(), state.step + 1
    drawn = list(islice(rows, settings.batch_size))
    groups = [[row for _, row in same] for _, same in groupby(drawn, key=itemgetter(0))]
    rate = learning_rate(settings.learning_rate, step, settings.steps, learner.config.warmup_share, True)
    metrics = update(learner, groups, rate)
    metrics["flops"] = flops(learner.parameter_count, 0, sum(len(row.ids) for _, row in drawn))
    state.step, state.position = step, state.position + len(drawn)
    return {"step": step, **metrics, "learning_rate": rate, "seconds": time.perf_counter() - started}


def _objective(_pack: Pack, logprobs: list[Tensor]) -> list[RowLoss]:
    return [supervised_loss(row) for row in logprobs]
