"""Trains each family from the one base model, and audits them together."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sopo.core.console import say
from sopo.core.example import Example
from sopo.core.seeds import digest
from sopo.core.signals import deferred_signals
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.recipes.factuality.substance import common_words
from sopo.recipes.factuality.training.audit import Audit, audit
from sopo.recipes.factuality.training.config import FactualityConfig, Family
from sopo.recipes.factuality.training.offline import choose_rows, train_offline
from sopo.recipes.factuality.training.prompts import Prompts, read_prompts
from sopo.recipes.factuality.training.rewards import Reward
from sopo.recipes.factuality.training.samples import (
    Sample,
    Samples,
    median_claims,
    read_samples,
    write_samples,
)
from sopo.recipes.factuality.training.task import AnswerTask, Grader, open_judge
from sopo.recipes.folder import free_memory, recipe_folder, train_stage
from sopo.rl.render import Renderer
from sopo.training.checks.servers import check_servers
from sopo.training.data import check_packages, check_room
from sopo.training.run.identity import model_content
from sopo.training.task import run_task

_ADJUSTABLE = (
    *("factuality.families", "factuality.prompt", "eval.*", "second_judge.*"),
    *("judge.retries", "judge.headers", "judge.patience", "judge.cache_gb"),
)


def train_and_audit(config: FactualityConfig, out: Path) -> Audit | None:
    """Returns the audit on the first rank."""
    ranks, renderer = join_ranks(), load_renderer(config.student.model, config.student.thinking)
    check_packages(config.log, config.sampler)
    check_room(config, renderer.window)
    prompts = read_prompts(config, renderer)
    identity = {
        "task": "factuality training",
        "training data": digest(prompts.training),
        "prompt": prompts.template.text,
        "base model": model_content(config.student.model),
        "judge": model_content(config.judge.model, from_hub=not config.judge.base_url),
    }
    with recipe_folder(out, config, identity, _ADJUSTABLE):
        ranks.first(lambda: check_servers(config))
        # A fault in the audit's judge must show now, and not after hours of training.
        ranks.first(lambda: open_judge(config.second_judge, out, 1).name)
        free_memory()
        models, k = Sweep(config, prompts, renderer, out).train()
        free_memory()
        with deferred_signals():
            found = ranks.first(lambda: audit(config, prompts, models, k, out))
    return found if ranks.rank == 0 else None


@dataclass(frozen=True)
class Sweep:
    config: FactualityConfig
    prompts: Prompts
    renderer: Renderer
    out: Path

    def train(self) -> tuple[dict[str, str], int]:
        """Trains every family. Returns the models by name, with the base first, and K."""
        config, grader = self.config, Grader(self.config, self.out)
        needs_samples = not config.factuality.k or any(f.method == "offline" for f in config.families)
        samples = self._samples(grader) if needs_samples else {}
        k = config.factuality.k or median_claims(samples)
        say(f"Training on {len(self.prompts.training):,} prompts. K is {k}")
        models = {"base": config.student.model}
        for family in config.families:
            work = partial(self._train, family, grader, samples, k)
            models[family.name] = str(train_stage(self.out / family.name, work))
        return models, k

    def _samples(self, grader: Grader) -> Samples:
        """Returns the base model's samples. They are made only once, so that K and the pairs never change."""
        ranks, path = join_ranks(), self.out / "base" / "samples.jsonl"
        if not ranks.first(path.exists):
            say("Sampling the base model")
            with deferred_signals():
                ranks.first(lambda: write_samples(self.config, self.prompts, grader, path))
            free_memory()
        return ranks.first(lambda: read_samples(path))

    def _train(self, family: Family, grader: Grader, samples: Samples, k: int, folder: Path) -> None:
        stage, prompts = self.config.stage(family), self.prompts
        must_finish = self.config.factuality.must_finish
        reward = Reward(family.reward, k, self.config.factuality.must_inform, common_words(prompts.training))

        def reward_of(prompt: Example, sample: Sample) -> float:
            return 0.0 if must_finish and sample.cut else reward(prompt, sample.claims)

        if family.method == "offline":
            rows = choose_rows(prompts, samples, reward_of, self.renderer)
            train_offline(stage, self.config.dpo, *rows, self.renderer, folder)
        else:
            task = AnswerTask(prompts.template, grader, reward)
            run_task(stage, task, prompts.training, folder, must_finish=must_finish)
