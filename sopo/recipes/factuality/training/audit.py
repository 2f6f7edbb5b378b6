"""Each model answers the held-out prompts, and both judges compare them with the base."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sopo.core.chat import user
from sopo.core.console import say
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject, write_jsonl
from sopo.core.seeds import derive_seed
from sopo.recipes.factuality import results
from sopo.recipes.factuality.judging import judge_long
from sopo.recipes.factuality.training.config import FactualityConfig
from sopo.recipes.factuality.training.prompts import Prompts
from sopo.recipes.factuality.training.task import open_judge
from sopo.recipes.folder import free_memory
from sopo.recipes.frozen import for_each, frozen_chat


@dataclass(frozen=True)
class Audit:
    summary: results.FactualitySummary
    failures: list[str]
    folder: Path


def audit(config: FactualityConfig, prompts: Prompts, models: Mapping[str, str], k: int, out: Path) -> Audit:
    """Has each of `models` answer, and compares each with the first, which is the base."""
    answers, folder = {}, out / "audit"
    for name, model in models.items():
        say(f"{name} answers {len(prompts.held_out):,} held-out prompts")
        answers[name] = _answers(config, prompts, model, out / "answers" / f"{name}.jsonl")
        free_memory()
    judges = [open_judge(each, out, each.max_failures) for each in (config.judge, config.second_judge)]
    views = judge_long(answers, judges, config.factuality.claims == "sentences", by_words=True)
    summary = results.summarise(views, judges, k, any(prompt.question for prompt in prompts.held_out))
    results.write_results(summary, views, folder)
    return Audit(summary, results.failures(judges), folder)


def _answers(config: FactualityConfig, prompts: Prompts, model: str, path: Path) -> list[Example]:
    """Returns a model's answers to the held-out prompts, and writes them as `sopo factuality` reads them."""
    calls = path.parent / "calls" / path.name
    writer = frozen_chat(
        config.student, config.sampler, model, config.rollout.max_turn_tokens, config.eval.temperature, calls
    )

    async def answer(prompt: Example) -> JsonObject:
        seed = derive_seed(config.seed, "audit", prompt.id)
        reply = await writer.reply([user(prompts.template.fill(prompt))], seed, prompt.id)
        row = {"format_version": FORMAT_VERSION, "id": prompt.id, "question": prompt.question}
        return row | {"context": prompt.passages, "response": reply.conclusion, "cut": reply.cut}

    rows = for_each("answering", prompts.held_out, answer, config.sampler.max_batch)
    write_jsonl(path, rows)
    return [
        replace(prompt, response=row["response"]) for prompt, row in zip(prompts.held_out, rows, strict=True)
    ]
