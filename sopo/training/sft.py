"""The supervised cold start."""

import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import count, groupby, islice
from operator import itemgetter

from torch import Tensor

from sopo.config import SftConfig
from sopo.core.console import progress, say
from sopo.core.errors import Interrupted
from sopo.core.seeds import derive_seed
from sopo.rl.loss import RowLoss, supervised_loss
from sopo.rl.packing import Pack, TrainingRow
from sopo.rl.stats import flops
from sopo.training.checkpoints import Checkpoints
from sopo.training.run_folder import RunFolder, log_step, rewind_log
from sopo.training.schedule import learning_rate, row_at
from sopo.training.student import Student


def train_sft(
    student: Student, settings: SftConfig, sources: Sequence[list[TrainingRow]], run: RunFolder
) -> None:
    config, ranks = student.config, student.ranks
    seed = derive_seed(config.seed, "sft")
    with closing(student.learner(config.student.model)) as learner:
        checkpoints = Checkpoints(run.checkpoints, "sft", config.checkpoint, learner)
        state = checkpoints.resume()
        ranks.first(lambda: rewind_log(run.sft_metrics, state.step))
        # A source's dialogues follow each other, so that a step computes their context once.
        stream = ((turn, row) for turn in count() for row in sources[row_at(turn, len(sources), seed)])
        rows = islice(stream, state.position, None)
        say(f"Cold start: {settings.steps} steps of {settings.batch_size} dialogues")
        with progress("cold start", settings.steps, state.step) as advance:
            while state.step < settings.steps:
                try:
                    ranks.check_signals()
                except Interrupted:
                    checkpoints.save(state)
                    raise
                started, step = time.perf_counter(), state.step + 1
                drawn = list(islice(rows, settings.batch_size))
                groups = [[row for _, row in same] for _, same in groupby(drawn, key=itemgetter(0))]
                batch = [row for _, row in drawn]
                rate = learning_rate(
                    settings.learning_rate, step, settings.steps, config.learner.warmup_share, True
                )
                metrics = learner.update(learner.plan(groups), _objective, rate)
                metrics["flops"] = flops(learner.parameter_count, 0, sum(len(row.ids) for row in batch))
                metrics |= {"learning_rate": rate, "seconds": time.perf_counter() - started}
                ranks.first(partial(log_step, run.sft_metrics, {"step": step, **metrics}))
                state.step, state.position = step, state.position + len(batch)
                if step % config.checkpoint.every == 0 and step < settings.steps:
                    checkpoints.save(state)
                advance()
        student.export(learner, run.sft_model)
        ranks.first(checkpoints.clear)


def _objective(_pack: Pack, logprobs: list[Tensor]) -> list[RowLoss]:
    return [supervised_loss(row) for row in logprobs]
