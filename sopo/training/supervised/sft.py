"""The supervised loop. It trains the cold start, a tagger, and the offline recipe's DPO."""

import gc
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from pathlib import Path

from sopo.config import Config, SftConfig
from sopo.core.console import progress, say
from sopo.core.errors import SopoError
from sopo.core.files import copy_folder
from sopo.core.seeds import derive_seed
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.engines.learning.learner import Learner, Objective
from sopo.engines.ranks import join_ranks
from sopo.models.card import read_card
from sopo.rl.loss import supervised_losses
from sopo.rl.packing import TrainingRow
from sopo.rl.stats import flops
from sopo.training.run.checkpoints import Checkpoints, Progress
from sopo.training.run.folder import RunFolder, log_step, rewind_log
from sopo.training.run.trackers import trackers
from sopo.training.schedule import learning_rate, row_at
from sopo.training.student import Trainee
from sopo.training.validation import Validation, is_due, keep_if_best

Sources = Sequence[list[TrainingRow]]  # There is one list of rows for each source.
ValidateStep = Callable[[Learner, int], Validation]  # It is given the learner and the step.
Update = Callable[[Learner, Sources, float], Mapping[str, float]]  # The last argument is the learning rate.


def imitate(
    learner: Learner, batch: Sources, rate: float, objective: Objective = supervised_losses
) -> Mapping[str, float]:
    """Takes one optimiser step on the likelihood of the rows' trained tokens."""
    return learner.update(learner.plan(batch), objective, rate)


@dataclass(frozen=True, kw_only=True)
class SupervisedStage:
    """What a supervised stage learns, and where it writes."""

    name: str
    settings: SftConfig
    start: str | Path
    sources: Sources
    update: Update = imitate
    validate: ValidateStep | None = None
    checkpoints: Path
    metrics: Path
    validation: Path
    model: Path


def needs_cold_start(run: RunFolder) -> bool:
    return not join_ranks().first(run.sft_model.exists)


def cold_start(
    config: Config,
    student: Trainee,
    start: str | Path,
    sources: Sources,
    run: RunFolder,
    validate: ValidateStep | None = None,
    objective: Objective = supervised_losses,
) -> None:
    """Trains the model `start` as `[sft]` says, and leaves the result in the run folder's `sft/model/`."""
    assert config.sft
    stage = SupervisedStage(
        name="cold start",
        settings=config.sft,
        start=start,
        sources=sources,
        update=partial(imitate, objective=objective),
        validate=validate,
        checkpoints=run.checkpoints,
        metrics=run.sft_metrics,
        validation=run.sft_validation,
        model=run.sft_model,
    )
    train_supervised(config, student, stage, run)
    gc.collect()  # DeepSpeed's engine holds reference cycles, and the next stage needs its memory.


def train_supervised(config: Config, student: Trainee, stage: SupervisedStage, run: RunFolder) -> None:
    """Runs a stage, and leaves its best model in `stage.model`, or its last if it is not validated.

    If every validation finds a shortfall, the best model is the one that the stage began with.
    """
    ranks = student.ranks
    with closing(student.learner(stage.start)) as learner:
        checkpoints = Checkpoints(stage.checkpoints, "sft", config.checkpoint, learner)
        state = checkpoints.resume()
        ranks.first(lambda: rewind_log(stage.metrics, state.step))
        ranks.first(lambda: rewind_log(stage.validation, state.validated_step))
        try:
            _take_steps(config, student, stage, run, checkpoints, state)
        except SopoError as error:
            checkpoints.save_after(error, state)
            raise
        if state.best_step is not None:
            ranks.first(partial(copy_folder, checkpoints.best_model(state.best_step), stage.model))
        elif state.validated_step < 0:
            student.export(learner, stage.model)
    if not ranks.first(stage.model.exists):
        _export_unchanged(student, stage.start, stage.model)
    ranks.first(checkpoints.clear)


def _take_steps(
    config: Config,
    student: Trainee,
    stage: SupervisedStage,
    run: RunFolder,
    checkpoints: Checkpoints,
    state: Progress,
) -> None:
    ranks, learner, settings, name = student.ranks, checkpoints.learner, stage.settings, stage.name
    steps = _step_count(settings, stage.sources)
    rows = islice(_endless_rows(stage.sources, derive_seed(config.seed, "sft")), state.position, None)
    say(f"{name[0].upper()}{name[1:]}: {steps} steps of {settings.batch_size} rows")
    with (
        trackers(config, run.path, state.step, ranks.rank == 0, name.replace(" ", "_")) as track,
        progress(name, steps, state.step) as advance,
    ):
        last_seconds = 0.0
        while True:
            is_last = state.step == steps
            if stage.validate and state.step and is_due(state, settings.eval_every, is_last, student.form):
                result = stage.validate(learner, state.step)
                keep_if_best(student, checkpoints, state, result, stage.validation, f"{name} step")
                track.metrics({"step": state.step, **result.tracked})
                if result.shortfall and is_last:
                    student.export(learner, run.last_sft_model, result.threshold)
            if is_last:
                return
            checkpoints.save_if_due(state, last_seconds)
            ranks.check_signals()

            started = time.perf_counter()
            batch = next_batch(rows, settings.batch_size)
            warmup_share = learner.config.warmup_share
            rate = learning_rate(settings.learning_rate, state.step + 1, steps, warmup_share, decay=True)
            figures = stage.update(learner, batch, rate)
            state.step += 1
            state.position += settings.batch_size
            last_seconds = time.perf_counter() - started

            tokens = sum(len(row.ids) for source in batch for row in source)
            cost = flops(learner.parameter_count, generated=0, updated=tokens)
            line = {
                "step": state.step,
                **figures,
                "flops": cost,
                "learning_rate": rate,
                "seconds": last_seconds,
            }
            ranks.first(partial(log_step, stage.metrics, line))
            track.metrics(line)
            say(f"{name} step {state.step}: loss {figures['loss']:.3f}, {last_seconds:.1f} s")
            advance()


def _step_count(settings: SftConfig, sources: Sources) -> int:
    if not settings.epochs:
        return settings.steps
    return math.ceil(settings.epochs * sum(len(rows) for rows in sources) / settings.batch_size)


def _endless_rows(sources: Sources, seed: int) -> Iterator[tuple[int, TrainingRow]]:
    """Yields rows epoch after epoch, each with the number of the draw that brought its source.

    The sources are shuffled, but a source's rows stay together, so that a step computes their context once.
    """
    for draw in count():
        for row in sources[row_at(draw, len(sources), seed)]:
            yield draw, row


def next_batch(rows: Iterator[tuple[int, TrainingRow]], size: int) -> list[list[TrainingRow]]:
    """Takes the next `size` rows, and groups them by the number that comes with each."""
    batch: dict[int, list[TrainingRow]] = {}
    for number, row in islice(rows, size):
        batch.setdefault(number, []).append(row)
    return list(batch.values())


def _export_unchanged(student: Trainee, model: str | Path, folder: Path) -> None:
    card = read_card(str(model), from_hub=True)
    with closing(student.learner(model)) as learner:
        student.export(learner, folder, card.threshold if card else UNTUNED_THRESHOLD)
