"""The base model's judged samples. They are made once, and every family reads the same."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median_high

from sopo.core.chat import user
from sopo.core.concurrency import gather
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject, check_version, read_jsonl, write_jsonl
from sopo.core.seeds import derive_seed
from sopo.data.dataset import fixed_sample
from sopo.recipes.factuality.judging import Claim
from sopo.recipes.factuality.training.config import FactualityConfig
from sopo.recipes.factuality.training.prompts import Prompts
from sopo.recipes.factuality.training.task import Grader
from sopo.recipes.frozen import for_each, frozen_chat


@dataclass(frozen=True)
class Sample:
    text: str
    cut: bool
    claims: list[Claim]


Samples = dict[str, list[Sample]]  # The key is the prompt's id.


def write_samples(config: FactualityConfig, prompts: Prompts, grader: Grader, path: Path) -> None:
    rules, calls = config.rollout, path.with_name("calls.jsonl")
    writer = frozen_chat(
        config.student, config.sampler, config.student.model, rules.max_turn_tokens, rules.temperature, calls
    )

    async def sample(prompt: Example, number: int) -> JsonObject:
        seed = derive_seed(config.seed, "base", prompt.id, number)
        reply = await writer.reply([user(prompts.template.fill(prompt))], seed, prompt.id)
        judged = await grader(prompt, reply.text)
        row = {"format_version": FORMAT_VERSION, "id": prompt.id, "text": reply.text, "cut": reply.cut}
        verdicts = {"labelled_by": "model", "failed": judged.is_failed}
        return row | verdicts | {"claims": list(map(asdict, judged.claims))}

    async def group(prompt: Example) -> list[JsonObject]:
        return await gather(sample(prompt, number) for number in range(rules.group_size))

    chosen = fixed_sample(prompts.training, config.factuality.base_prompts)
    groups_at_once = math.ceil(config.sampler.max_batch / rules.group_size)
    groups = for_each("sampling the base model", chosen, group, groups_at_once)
    write_jsonl(path, (row for rows in groups for row in rows))


def read_samples(path: Path) -> Samples:
    """Reads the samples by their prompt's id, without those that lack a verdict."""
    samples: Samples = {}
    for place, row in read_jsonl(path):
        if not check_version(row, place)["failed"]:
            claims = [Claim(**claim) for claim in row["claims"]]
            samples.setdefault(row["id"], []).append(Sample(row["text"], row["cut"], claims))
    return samples


def median_claims(samples: Samples) -> int:
    """Returns the median number of claims in the samples that have any."""
    counts = [len(sample.claims) for group in samples.values() for sample in group if sample.claims]
    return median_high(counts or [1])
