"""Supervised steps on gold lists, and our time for them."""

from dataclasses import dataclass
from statistics import fmean

from sopo.bench.workload import Timing, clock, learner_config, peak_gb
from sopo.config import Precision, RolloutConfig, SftConfig
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.forms import QUOTES
from sopo.core.prompts import student_prompt
from sopo.core.seeds import derive_random
from sopo.data.sources import load_examples
from sopo.engines.learning.learner import load_learner
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.rl.loss import supervised_losses
from sopo.rl.packing import TrainingRow
from sopo.training.supervised.dialogues import GoldTargets
from sopo.training.supervised.sft import next_batch

BATCH_SIZE = 8
LEARNING_RATE = 1e-6
_CANDIDATES = 200  # The lengths of this many sources are looked at.

Batch = list[list[TrainingRow]]  # There is one list of rows for each source.


@dataclass(frozen=True)
class ColdStart:
    model: str
    precision: Precision
    batches: list[Batch]  # The first is a warm-up.

    @property
    def rows(self) -> list[TrainingRow]:
        return [row for batch in self.batches for rows in batch for row in rows]


def choose_batches(source: str, model: str, tokens: int, steps: int) -> list[Batch]:
    """Returns batches from the sources whose rows are nearest to `tokens` long, laid out as in a run."""
    by_source: dict[str, list[Example]] = {}
    for example in load_examples(source, "train"):
        by_source.setdefault(example.source_id, []).append(example)
    count = min(max(_CANDIDATES, steps * BATCH_SIZE), len(by_source))
    renderer = load_renderer(model)
    targets = GoldTargets(student_prompt("brief"), SftConfig(), RolloutConfig(), seed=1)
    sources = [
        [row for _, row in targets.rows(examples, QUOTES, renderer)]
        for examples in derive_random("cold start").sample(list(by_source.values()), count)
    ]
    sources.sort(key=lambda rows: abs(fmean(len(row.ids) for row in rows) - tokens))
    if (found := sum(map(len, sources))) < steps * BATCH_SIZE:
        raise InputError(f"{source} has {found} training rows, and the steps need {steps * BATCH_SIZE}")
    stream = ((index, row) for index, rows in enumerate(sources) for row in rows)
    return [next_batch(stream, BATCH_SIZE) for _ in range(steps)]


def time_cold_start(work: ColdStart, micro_batch_tokens: int, checkpointed_share: float) -> Timing:
    config = learner_config(micro_batch_tokens, checkpointed_share)
    learner, timing = load_learner(work.model, work.precision, config, join_ranks()), Timing()
    for batch in work.batches:
        started = clock()
        result = learner.update(learner.plan(batch), supervised_losses, LEARNING_RATE)
        timing.add_supervised(clock() - started, result["loss"])
    timing.peak_gb = peak_gb()
    return timing
