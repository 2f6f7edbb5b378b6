"""The questions and contexts of a data source, without its responses and labels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.prompts import Prompt
from sopo.data.dataset import fixed_sample
from sopo.data.sources import load_parts
from sopo.recipes.factuality.training.config import FactualityConfig
from sopo.rl.render import Renderer
from sopo.training.data import LengthFilter, require_rows


@dataclass(frozen=True)
class Prompts:
    template: Prompt
    training: list[Example]
    held_out: list[Example]


def read_prompts(config: FactualityConfig, renderer: Renderer) -> Prompts:
    template = Prompt.find(config.factuality.prompt, "configs/recipes/factuality", shows=None)
    if template.variables.isdisjoint({"context", "question"}):
        raise InputError(f"{template.origin}: the prompt never shows {{{{ context }}}} or {{{{ question }}}}")
    if "response" in template.variables:
        raise InputError(
            f"{template.origin}: the generator writes the response, so its prompt cannot show one"
        )
    parts, limit = load_parts(config.data), LengthFilter.of(config)
    rows = parts.coldstart + parts.rl + getattr(parts, config.eval.split)
    if "context" not in template.variables and (unasked := [e.id for e in rows if not e.question]):
        raise InputError(
            f"{config.data.source}: id {unasked[0]} has no question, and {template.origin} shows nothing else"
        )
    unseen = {(e.context, e.question) for e in parts.validation + parts.test}
    seen = (e for e in parts.coldstart + parts.rl if (e.context, e.question) not in unseen)
    training, _ = limit.fitting(_distinct(seen), template.fill, renderer)
    held_out, _ = limit.fitting(_distinct(getattr(parts, config.eval.split)), template.fill, renderer)
    if limit.skipped:
        say(f"Skipping {len(limit.skipped):,} prompts that are too long")
    require_rows(config.data.source, {"training": training, "the audit": held_out})
    needs_questions = any("relevant" in family.reward for family in config.families)
    if needs_questions and not any(example.question for example in training):
        raise InputError(
            f"{config.data.source}: relevant_f1_at_k needs questions, and no training row has one"
        )
    return Prompts(template, training, fixed_sample(held_out, config.eval.test_rows))


def _distinct(examples: Iterable[Example]) -> list[Example]:
    prompts: dict[tuple[str, str | None], Example] = {}
    for example in examples:
        prompts.setdefault((example.context, example.question), example)
    return [replace(example, response="", spans=(), label=None) for example in prompts.values()]
