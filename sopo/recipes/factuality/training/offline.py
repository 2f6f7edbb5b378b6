"""Offline training: SFT on the base model's best samples, then DPO on its best and worst."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from sopo.config import Config, SftConfig
from sopo.core.chat import user
from sopo.core.errors import SopoError
from sopo.core.files import JsonObject
from sopo.core.seeds import digest
from sopo.engines.devices import device
from sopo.engines.learning.learner import Learner
from sopo.engines.learning.policy import Policy, by_row
from sopo.engines.loading import load_model
from sopo.engines.ranks import Ranks
from sopo.recipes.factuality.training.config import DpoSection
from sopo.recipes.factuality.training.prompts import Prompts
from sopo.recipes.factuality.training.samples import Sample, Samples
from sopo.rl.loss import RowLoss, preference_loss
from sopo.rl.packing import Pack, TrainingRow
from sopo.rl.render import Renderer
from sopo.rl.reward import TIE_TOLERANCE
from sopo.training.pipeline import Job, run_job
from sopo.training.run.folder import RunFolder
from sopo.training.student import Student
from sopo.training.supervised.sft import train_sft

Groups = list[list[TrainingRow]]


def choose_rows(
    prompts: Prompts, samples: Samples, reward: Callable[[Sample], float], renderer: Renderer
) -> tuple[Groups, Groups]:
    """Each prompt's best sample if it earned anything, and its best and worst if they do not tie."""
    imitated, pairs = Groups(), Groups()
    for prompt in prompts.training:
        if group := samples.get(prompt.id):
            opening = renderer.prompt([user(prompts.template.fill(prompt))])
            best, worst = max(group, key=reward), min(group, key=reward)
            if reward(best) > 0:
                imitated.append([_row(opening, best, renderer)])
            if reward(best) - reward(worst) > TIE_TOLERANCE:
                pairs.append([_row(opening, each, renderer) for each in (best, worst)])
    return imitated, pairs


def _row(opening: list[int], sample: Sample, renderer: Renderer) -> TrainingRow:
    """A sample that was cut off never chose to end there."""
    ids = opening + renderer.answer(sample.text)[: -1 if sample.cut else None]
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
    run_job(OfflineJob(config, RunFolder(out), imitated, identity, details, renderer, dpo, pairs))


@dataclass
class OfflineJob(Job[Student]):
    renderer: Renderer
    dpo: DpoSection
    pairs: Groups

    def student(self, ranks: Ranks) -> Student:
        return Student(self.config, None, self.renderer, ranks)

    def reinforce(self, student: Student, start: str | Path) -> JsonObject:
        """DPO runs on the cold start's loop, and writes where RL would."""
        dpo, run, config = self.dpo, RunFolder(self.run.path), self.config
        run.sft_model, run.sft_metrics, run.sft_validation = run.model, run.metrics, run.validation
        run.checkpoints /= "dpo"
        if not student.ranks.first(run.model.exists):
            started = config.student.model_copy(update={"model": str(start)})
            student = replace(student, config=config.model_copy(update={"student": started}))
            reference = Policy(load_model(start, started.precision).to(device()).requires_grad_(False))
            steps = SftConfig(
                steps=dpo.steps, batch_size=2 * dpo.pairs_per_step, learning_rate=dpo.learning_rate
            )
            train_sft(
                student, steps, self.pairs, run, update=PreferenceUpdate(reference, dpo.beta), name="DPO"
            )
        return {"updates": dpo.steps, "model_step": dpo.steps}


@dataclass(frozen=True)
class PreferenceUpdate:
    """A pair may lie in two packs or on two ranks, so a pass without gradients finds each row's weight."""

    reference: Policy
    beta: float

    def __call__(self, learner: Learner, pairs: Groups, rate: float) -> JsonObject:
        pairs = [[replace(row) for row in pair] for pair in pairs]  # a batch may hold a pair twice
        places = {id(row): place for place, row in enumerate(chain(*pairs))}
        packs, tokens = learner.plan(pairs), sum(len(row.trained) for row in chain(*pairs))
        now, before = (
            _logprobs(each, packs, places, learner.ranks) for each in (learner.engine, self.reference)
        )
        if learner.stage == 3:
            learner.engine.empty_partition_cache()  # it has prefetched for a backward pass that never came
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
    """[pair, better and worse], from all ranks."""
    ours: dict[int, float] = {}
    ranks.gather(None)  # a slow rank is awaited here, where no time-out runs
    with torch.no_grad():
        for pack in packs:
            rows = zip(pack.rows, by_row(pack, policy(pack, 1.0)[0]), strict=True)
            ours |= {places[id(row)]: values.sum().item() for row, values in rows if id(row) in places}
    every = dict(chain.from_iterable(theirs.items() for theirs in ranks.gather(ours)))
    return torch.tensor([every[place] for place in range(len(places))], dtype=torch.float64).view(-1, 2)
