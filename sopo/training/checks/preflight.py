"""Everything that can be read and checked before a model loads."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sopo.config import Config
from sopo.core.chat import user
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.prompts import Prompt, student_prompt
from sopo.core.verdicts import judged_spans
from sopo.data.dataset import Parts, fixed_sample
from sopo.data.sources import load_dataset
from sopo.engines.devices import dtype_of
from sopo.engines.loading import load_model_config, load_renderer
from sopo.engines.sampling.decoding import cache_tokens
from sopo.engines.sampling.vllm_engine import prepare_vllm
from sopo.rl.packing import TrainingRow
from sopo.rl.render import Renderer
from sopo.teacher.rule import rule_hint
from sopo.training.run.folder import held_out
from sopo.training.run.identity import coaching_prompt, identity_of
from sopo.training.run.models import models_of
from sopo.training.supervised.dialogues import gold_rows, training_row
from sopo.training.supervised.sources import load_dialogues


@dataclass(frozen=True)
class Inputs:
    parts: Parts
    sft_rows: list[list[TrainingRow]]  # by source
    prompt: Prompt
    teacher_prompt: Prompt | None
    renderer: Renderer
    provenance: JsonObject
    identity: JsonObject  # what must not change while the run is resumed
    skipped: list[str]
    prompt_lengths: list[int]  # of the RL rows


def check_packages(config: Config) -> None:
    for package, wanted in (("tensorboard", config.log.tensorboard), ("wandb", config.log.wandb_project)):
        if wanted and importlib.util.find_spec(package) is None:
            raise InputError(f"the [log] section needs {package}; install it with `pip install {package}`")
    if config.sampler.backend == "vllm":
        prepare_vllm(config.sampler)


def read_inputs(config: Config) -> Inputs:
    prompt = student_prompt(config.student.prompt, config.student.answer)
    coaching = coaching_prompt(config)
    dataset = load_dataset(config.data.source).only(config.data.tasks)
    identity = identity_of(config, dataset.identity) | models_of(config)
    parts = dataset.parts(config.data.validation_share, config.data.cold_start_share)
    renderer = load_renderer(config.student.model, config.student.thinking)
    check_room(config, renderer.window)
    limit = LengthFilter(config)
    # Without gold-list SFT, nothing else would use the cold-start part.
    pool = parts.rl if config.sft else parts.coldstart + parts.rl
    pool = pool if config.train.steps else []
    judges = config.student.answer == "verdicts"
    pool = [example for example in pool if not judges or judged_spans(example.response)]
    rl, lengths = limit.fitting(pool, prompt.fill, renderer)
    sft_rows = read_sft_rows(config, parts.coldstart, prompt, renderer, limit)
    limit.report()
    check_columns(config, coaching, rl)
    validation = fixed_sample(parts.validation, config.eval.validation_rows)
    parts = replace(parts, rl=rl, validation=validation, test=held_out(config, parts))
    validates = (config.train.steps and config.eval.every) or validates_cold_start(config) or judges
    needs: dict[str, tuple[Sequence[object], object]] = {
        "test": (parts.test, True),
        "RL": (rl, config.train.steps),
        "validation": (validation, validates),
        "cold start": (sft_rows, config.sft and not config.sft.reuse),
    }
    require_rows(config, {name: rows for name, (rows, needed) in needs.items() if needed})
    if rl:
        require_errors(config, "training", rl)
    if config.sft and not config.sft.dialogues:
        require_errors(config, "training", parts.coldstart)
    if validates:
        require_errors(config, "validation", validation)
    return Inputs(
        parts, sft_rows, prompt, coaching, renderer, dataset.provenance, identity, limit.skipped, lengths
    )


def teacher_reads_columns(config: Config, coaching: Prompt | None) -> bool:
    if coaching:
        return "columns" in coaching.variables
    return config.has_teacher and config.teacher.style == "hint-column"


def check_columns(config: Config, coaching: Prompt | None, examples: Sequence[Example]) -> None:
    """Refuses a row that lacks a column which the teacher will need."""
    if not teacher_reads_columns(config, coaching):
        return
    for example in examples:
        try:
            if coaching:
                coaching.fill(example, gold="[]", attempt="", earlier=[], columns=example.columns)
            else:
                rule_hint(example, "", "hint-column")
        except InputError as error:
            names = ", ".join(example.columns) or "none"
            raise InputError(
                f"{config.data.source}, id {example.id}: {error}. The row's further columns are: {names}"
            ) from None


def require_rows(config: Config, parts: Mapping[str, Sequence[object]]) -> None:
    if empty := [name for name, rows in parts.items() if not rows]:
        raise InputError(
            f"{config.data.source}: no rows are left for {empty[0]}; the data is divided by source"
        )


def require_errors(
    config: Config, part: Literal["training", "validation"], examples: Sequence[Example]
) -> None:
    if any(example.spans for example in examples):
        return
    outcome = "the model would learn to flag nothing" if part == "training" else "no F1 can choose a model"
    raise InputError(f"{config.data.source}: no {part} row has a span, so {outcome}; add rows with errors")


def validates_cold_start(config: Config) -> bool:
    return config.sft is not None and (config.sft.eval_every > 0 or config.student.answer == "verdicts")


def check_room(config: Config, window: int) -> None:
    student = config.student
    shape = load_model_config(student.model, student.layers)
    rooms = {f"the window of {student.model}": window}
    if not config.sampler.urls:
        rooms["sampler.cache_gb"] = cache_tokens(shape, dtype_of(student.precision), config.sampler.cache_gb)
    for name, room in rooms.items():
        if config.rollout.max_episode_tokens > room:
            raise InputError(
                f"rollout.max_episode_tokens is {config.rollout.max_episode_tokens:,}, "
                f"but {name} holds {room:,}"
            )


class LengthFilter:
    """Refuses or skips the training rows that are too long."""

    def __init__(self, config: Config, origin: str = "", window: int = 0) -> None:
        """A tagger's `window` is its limit, where it is told to skip."""
        self.config, self.origin, self.window = config, origin or config.data.source, window
        self.skipped: list[str] = []

    def admits(self, name: str, tokens: int) -> bool:
        limit = self.window or self.config.rollout.max_episode_tokens
        if tokens > limit and self.config.data.overlong == "refuse":
            raise InputError(
                f"{self.origin}, {name}: needs {tokens:,} tokens with its answer, and "
                f"rollout.max_episode_tokens is {limit:,}. Raise it, or pass --data.overlong skip"
            )
        if tokens > limit:
            self.skipped.append(name)
        return tokens <= limit

    def fitting(
        self, examples: Sequence[Example], prompt: Callable[[Example], str], renderer: Renderer
    ) -> tuple[list[Example], list[int]]:
        """Those that leave room for a whole turn, and the lengths of their prompts."""
        lengths = renderer.prompt_lengths([user(prompt(example))] for example in examples)
        kept = [
            (example, length)
            for example, length in zip(examples, lengths, strict=True)
            if self.admits(f"id {example.id}", length + self._turn_tokens(example, renderer))
        ]
        return [example for example, _ in kept], [length for _, length in kept]

    def _turn_tokens(self, example: Example, renderer: Renderer) -> int:
        if self.config.student.answer == "quotes":
            return self.config.rollout.max_turn_tokens
        return len(renderer.feed(example.response, judged_spans(example.response))[0]) + 1

    def report(self) -> None:
        if self.skipped:
            say(f"Skipping {len(self.skipped):,} training rows that are too long; run.json lists them")


def read_sft_rows(
    config: Config, examples: list[Example], prompt: Prompt, renderer: Renderer, limit: LengthFilter
) -> list[list[TrainingRow]]:
    if config.sft is None or config.sft.reuse:
        return []
    if config.sft.dialogues:
        dialogues = load_dialogues(config.sft.dialogues)
        rows = ((each.name, each.name, training_row(each, renderer)) for each in dialogues)
    else:
        rows = ((e.source_id, f"id {e.id}", row) for e, row in gold_rows(config, examples, prompt, renderer))
    sources: dict[str, list[TrainingRow]] = {}
    for source, name, row in rows:
        if limit.admits(name, len(row.ids)):
            sources.setdefault(source, []).append(row)
    return list(sources.values())
