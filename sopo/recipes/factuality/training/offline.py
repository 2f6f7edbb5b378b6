"""Offline training: SFT on the base model's best samples, then DPO on its best and worst."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from sopo.config import Config, SftConfig
from sopo.core.chat import user
from sopo.core.errors import SopoError
from sopo.core.example import Example
from sopo.core.seeds import digest
from sopo.core.signals import deferred_signals
from sopo.engines.learning.learner import Learner
from sopo.engines.learning.policy import Policy, by_row
from sopo.engines.ranks import Ranks, join_ranks
from sopo.recipes.factuality.training.config import DpoSection
from sopo.recipes.factuality.training.prompts import Prompts
from sopo.recipes.factuality.training.samples import Sample, Samples
from sopo.rl.loss import RowLoss, preference_loss
from sopo.rl.packing import Pack, TrainingRow
from sopo.rl.render import Renderer
from sopo.rl.reward import TIE_TOLERANCE
from sopo.training.run.folder import RlResult, RunFolder, summary_of
from sopo.training.run.opening import has_work_left, opened
from sopo.training.student import Student
from sopo.training.supervised.sft import (
    Sources,
    SupervisedStage,
    cold_start,
    needs_cold_start,
    train_supervised,
)

Groups = list[list[TrainingRow]]


def choose_rows(
    prompts: Prompts, samples: Samples, reward_of: Callable[[Example, Sample], float], renderer: Renderer
) -> tuple[Groups, Groups]:
    """Returns the rows for SFT and the pairs for DPO.

    SFT gets each prompt's best sample if it earned anything. DPO gets its best and worst unless they tie.
    """
    imitated: Groups = []
    pairs: Groups = []
    for prompt in prompts.training:
        if group := samples.get(prompt.id):
            opening = renderer.prompt([user(prompts.template.fill(prompt))])
            reward = partial(reward_of, prompt)
            best, worst = max(group, key=reward), min(group, key=reward)
            if reward(best) > 0:
                imitated.append([_row(opening, best, renderer)])
            if reward(best) - reward(worst) > TIE_TOLERANCE:
                pairs.append([_row(opening, each, renderer) for each in (best, worst)])
    return imitated, pairs


def _row(opening: list[int], sample: Sample, renderer: Renderer) -> TrainingRow:
    ids = opening + renderer.answer(sample.text)
    if sample.cut:  # It never chose to end there, so it gets no end token.
        ids.pop()
    return TrainingRow(ids, list(range(len(opening), len(ids))))


def train_offline(
    config: Config, dpo: DpoSection, imitated: Groups, pairs: Groups, renderer: Renderer, out: Path
) -> None:
    if not pairs:
        raise SopoError(
            f"{out.name}: the base model's samples of every prompt tie, so there is nothing to prefer. "
            "Raise factuality.base_prompts or rollout.temperature, with a new --out"
        )
    identity = {"task": "offline factuality", "samples": digest([imitated, pairs])}
    details = {"sft_rows": len(imitated), "pairs": len(pairs)}
    ranks, run = join_ranks(), RunFolder(out)
    with opened(run, config, identity, details), deferred_signals():
        if not has_work_left(run, config.train):
            return
        with closing(Student(config, None, renderer, ranks)) as student:
            start = student.untrained(run.cut_model)
            if config.sft:
                if needs_cold_start(run):
                    cold_start(config, student, start, imitated, run)
                start = run.sft_model
            if not ranks.first(run.model.exists):
                train_supervised(config, student, _dpo_stage(dpo, student, start, pairs, run), run)
        result = RlResult(updates=dpo.steps, model_step=dpo.steps)
        ranks.first(lambda: run.write_summary(summary_of(config.train, result)))


def _dpo_stage(
    dpo: DpoSection, student: Student, start: str | Path, pairs: Groups, run: RunFolder
) -> SupervisedStage:
    """DPO runs on the supervised loop, and writes where RL would."""
    return SupervisedStage(
        name="DPO",
        settings=SftConfig(
            steps=dpo.steps, batch_size=2 * dpo.pairs_per_step, learning_rate=dpo.learning_rate
        ),
        start=start,
        sources=pairs,
        update=PreferenceUpdate(student.frozen_policy(start), dpo.beta),
        checkpoints=run.checkpoints / "dpo",
        metrics=run.metrics,
        validation=run.validation,
        model=run.model,
    )


@dataclass(frozen=True)
class PreferenceUpdate:
    """Takes one DPO step.

    A pair may lie in two packs or on two ranks. So a pass without gradients first finds each row's weight in
    the loss, and the update then needs only one row at a time.
    """

    reference: Policy
    beta: float

    def __call__(self, learner: Learner, pairs: Sources, rate: float) -> dict[str, float]:
        # Rows are told apart by their identity, and a batch may hold a pair twice, so they are copied.
        pairs = [[replace(row) for row in pair] for pair in pairs]
        places = {id(row): place for place, row in enumerate(chain(*pairs))}
        packs, tokens = learner.plan(pairs), sum(len(row.trained) for row in chain(*pairs))
        now = _logprobs(learner.engine, packs, places, learner.ranks)
        before = _logprobs(self.reference, packs, places, learner.ranks)
        if learner.stage == 3:
            learner.engine.empty_partition_cache()  # It has prefetched for a backward pass that never came.
        loss = preference_loss(now.requires_grad_(), before, self.beta).mean()
        # The learner takes a mean over tokens, and this loss is one over pairs.
        weights = (torch.autograd.grad(loss, now)[0] * tokens).flatten().tolist()

        def objective(pack: Pack, logprobs: list[Tensor]) -> list[RowLoss]:
            rows = zip(pack.rows, logprobs, strict=True)
            return [RowLoss(weights[places[id(row)]] * values.sum(), {}) for row, values in rows]

        better, worse = (now.detach() - before).unbind(-1)
        figures = {"loss": loss.item(), "margin": self.beta * (better - worse).mean().item()}
        return learner.update(packs, objective, rate) | figures


def _logprobs(
    policy: Callable[[Pack, float], tuple[Tensor, Tensor]],
    packs: list[Pack],
    places: Mapping[int, int],
    ranks: Ranks,
) -> Tensor:
    """Returns a row for each pair of any rank, with the summed logprobs of its better and worse answer."""
    ours: dict[int, float] = {}
    ranks.wait_for_all()
    with torch.no_grad():
        for pack in packs:
            rows = zip(pack.rows, by_row(pack, policy(pack, 1.0)[0]), strict=True)
            ours |= {places[id(row)]: values.sum().item() for row, values in rows if id(row) in places}
    every = dict(chain.from_iterable(theirs.items() for theirs in ranks.gather(ours)))
    return torch.tensor([every[place] for place in range(len(places))], dtype=torch.float64).view(-1, 2)
