"""Reads a run's data and prompts, and refuses bad input before any weights are loaded."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from sopo.config import Config, EvalConfig, LogConfig, SamplerConfig, SftConfig
from sopo.core.chat import user
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.forms import Form
from sopo.core.prompts import Prompt
from sopo.core.verdicts import judged_spans
from sopo.data.dataset import Parts, fixed_sample
from sopo.data.sources import load_dataset
from sopo.engines.devices import dtype_of
from sopo.engines.loading import load_model_config, load_renderer
from sopo.engines.sampling.decoding import cache_tokens
from sopo.engines.sampling.vllm_engine import prepare_vllm
from sopo.eval.trained_on import source_hash, sources_after
from sopo.rl.packing import TrainingRow
from sopo.rl.render import Renderer
from sopo.teacher.rule import rule_hint
from sopo.training.run.held_out import earlier_rows, earlier_validation_rows, held_out
from sopo.training.run.identity import coaching_prompt, identity_of, models_of, prompt_of
from sopo.training.supervised.dialogues import GoldTargets, training_row
from sopo.training.supervised.sources import load_dialogues


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The data of a detector's run."""

    parts: Parts  # The examples for the cold start, RL, validation and the test.
    sft_rows: list[list[TrainingRow]]  # The cold start's rows, in one list for each source.
    skipped: list[str]  # The names of the rows that are too long.
    provenance: JsonObject
    identity: JsonObject  # What must not change while the run is resumed.
    trained_on: set[str]  # The hashes of the sources that cannot test the run's models.

    @property
    def details(self) -> JsonObject:
        """What run.json says of the data."""
        sizes = {name: len(rows) for name, rows in vars(self.parts).items()}
        return {"data": self.provenance, "rows": sizes, "skipped": self.skipped}


@dataclass(frozen=True, kw_only=True)
class Inputs(TrainingData):
    """The data of a language model's run, with its prompts."""

    prompt: Prompt
    teacher_prompt: Prompt | None  # The rule teacher needs none.
    renderer: Renderer
    prompt_lengths: list[int]  # The lengths of the RL rows' prompts, in tokens.


def read_inputs(config: Config) -> Inputs:
    prompt = prompt_of(config.student)
    teacher_prompt = coaching_prompt(config)
    dataset = load_dataset(config.data.source).only(config.data.tasks)
    identity = identity_of(config, dataset.identity) | models_of(config)
    parts = dataset.parts(config.data.validation_share, config.data.cold_start_share)
    renderer = load_renderer(config.student.model, config.student.thinking)
    check_room(config, renderer.window)

    limit = LengthFilter.of(config)
    rl, prompt_lengths = limit.fitting(_rl_examples(config, parts), prompt.fill, renderer)
    sft_rows = _read_sft_rows(config, parts.coldstart, prompt, renderer, limit)
    limit.report()
    if teacher_reads_columns(config):
        _check_columns(config.data.source, teacher_prompt, rl)

    validation = fixed_sample(parts.validation, config.eval.validation_rows)
    parts = replace(parts, rl=rl, validation=validation, test=held_out(config.eval, parts))
    _check_parts(config, parts, sft_rows)
    return Inputs(
        parts=parts,
        sft_rows=sft_rows,
        skipped=limit.skipped,
        provenance=dataset.provenance,
        identity=identity,
        trained_on=sources_trained_on(config.student.model, parts),
        prompt=prompt,
        teacher_prompt=teacher_prompt,
        renderer=renderer,
        prompt_lengths=prompt_lengths,
    )


def _rl_examples(config: Config, parts: Parts) -> list[Example]:
    if not config.train.steps:
        return []
    examples = parts.rl if config.sft else parts.coldstart + parts.rl
    if config.student.form.judges_sentences:
        return [example for example in examples if judged_spans(example.response)]
    return examples


def _read_sft_rows(
    config: Config, examples: list[Example], prompt: Prompt, renderer: Renderer, limit: "LengthFilter"
) -> list[list[TrainingRow]]:
    """Returns the cold start's rows by source. They come from `sft.dialogues`, or else the gold labels."""
    if config.sft is None or config.sft.reuse:
        return []
    by_source: dict[str, list[TrainingRow]] = {}
    if config.sft.dialogues:
        for dialogue in load_dialogues(config.sft.dialogues):
            row = training_row(dialogue, renderer)
            if limit.admits(dialogue.name, len(row.ids)):
                by_source.setdefault(dialogue.name, []).append(row)
    else:
        targets = GoldTargets(prompt, config.sft, config.rollout, config.seed)
        for example, row in targets.rows(examples, config.student.form, renderer):
            if limit.admits(f"id {example.id}", len(row.ids)):
                by_source.setdefault(example.source_id, []).append(row)
    return list(by_source.values())


def sources_trained_on(model: str, parts: Parts) -> set[str]:
    """Returns the hashes of the sources that `model` will have seen after a run on these parts."""
    return sources_after(model, parts.coldstart + parts.rl + parts.validation)


@dataclass
class LengthFilter:
    """Refuses or skips the training rows that are too long."""

    origin: str  # The name of the data, for messages.
    overlong: Literal["refuse", "skip"]
    max_tokens: int
    written_tokens: int | None = None  # The room for an answer, if the student writes it.
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, config: Config, origin: str = "") -> Self:
        rules = config.rollout
        written_tokens = rules.max_turn_tokens if config.student.form.writes_text else None
        return cls(
            origin or config.data.source, config.data.overlong, rules.max_episode_tokens, written_tokens
        )

    def admits(self, name: str, tokens: int) -> bool:
        if tokens <= self.max_tokens:
            return True
        if self.overlong == "refuse":
            raise InputError(
                f"{self.origin}, {name}: needs {tokens:,} tokens with its answer, and "
                f"rollout.max_episode_tokens is {self.max_tokens:,}. Raise it, or pass --data.overlong skip"
            )
        self.skipped.append(name)
        return False

    def fitting(
        self, examples: Sequence[Example], prompt: Callable[[Example], str], renderer: Renderer
    ) -> tuple[list[Example], list[int]]:
        """Returns the examples that leave room for a whole turn, and the lengths of their prompts."""
        lengths = renderer.prompt_lengths([user(prompt(example))] for example in examples)
        kept, kept_lengths = [], []
        for example, length in zip(examples, lengths, strict=True):
            if self.admits(f"id {example.id}", length + self._turn_tokens(example, renderer)):
                kept.append(example)
                kept_lengths.append(length)
        return kept, kept_lengths

    def report(self) -> None:
        if self.skipped:
            say(f"Skipping {len(self.skipped):,} training rows that are too long; run.json lists them")

    def _turn_tokens(self, example: Example, renderer: Renderer) -> int:
        if self.written_tokens is not None:
            return self.written_tokens
        fed_ids, _ = renderer.feed(example.response, judged_spans(example.response))
        return len(fed_ids) + 1  # The last verdict needs a place too.


def _check_parts(config: Config, parts: Parts, sft_rows: list[list[TrainingRow]]) -> None:
    """Refuses data that leaves a stage with no rows, or with no hallucination to learn from."""
    source, form = config.data.source, config.student.form
    validates_rl = config.train.steps > 0 and config.eval.every > 0
    validates = validates_rl or validates_cold_start(config.sft, form) or form.needs_threshold
    require_rows(source, {"test": parts.test})
    if config.train.steps:
        require_rows(source, {"RL": parts.rl})
    if validates:
        require_rows(source, {"validation": parts.validation})
    if config.sft and not config.sft.reuse:
        require_rows(source, {"cold start": sft_rows})

    if parts.rl:
        require_errors(source, "training", parts.rl)
    if config.sft and not config.sft.dialogues:
        require_errors(source, "training", parts.coldstart)
    if validates:
        require_errors(source, "validation", parts.validation)


def validates_cold_start(sft: SftConfig | None, form: Form) -> bool:
    return sft is not None and (sft.eval_every > 0 or form.needs_threshold)


def require_rows(source: str, parts: Mapping[str, Sequence[object]]) -> None:
    for name, rows in parts.items():
        if not rows:
            raise InputError(f"{source}: no rows are left for {name}; the data is divided by source")


def require_errors(source: str, part: Literal["training", "validation"], examples: Sequence[Example]) -> None:
    if any(example.spans for example in examples):
        return
    outcome = "the model would learn to flag nothing" if part == "training" else "no F1 can choose a model"
    raise InputError(f"{source}: no {part} row has a span, so {outcome}; add rows with errors")


def teacher_reads_columns(config: Config) -> bool:
    """Tells whether the teacher needs further columns of the rows, such as a hint that each brings."""
    teacher_prompt = coaching_prompt(config)
    if teacher_prompt:
        return "columns" in teacher_prompt.variables
    return config.has_teacher and config.teacher.style == "hint-column"


def _check_columns(source: str, teacher_prompt: Prompt | None, examples: Sequence[Example]) -> None:
    """Refuses a row that lacks a column which the teacher will need."""
    for example in examples:
        try:
            if teacher_prompt:
                teacher_prompt.fill(example, gold="[]", attempt="", earlier=[], columns=example.columns)
            else:
                rule_hint(example, "", "hint-column")
        except InputError as error:
            names = ", ".join(example.columns) or "none"
            raise InputError(
                f"{source}, id {example.id}: {error}. The row's further columns are: {names}"
            ) from None


def check_earlier_rows(config: EvalConfig, parts: Parts) -> None:
    """Refuses an `eval.earlier` that shares a source with the training rows."""
    if not config.earlier:
        return
    trained = {source_hash(example) for example in parts.coldstart + parts.rl}
    for example in earlier_rows(config) + earlier_validation_rows(config):
        if source_hash(example) in trained:
            raise InputError(
                f"{config.earlier}, id {example.id}: this run trains on its source, so it "
                "cannot show what is forgotten; take it out of data.source, or change eval.earlier"
            )


def check_room(config: Config, window: int) -> None:
    """Refuses episodes that are longer than the model's window, or than the sampler's cache."""
    student, longest = config.student, config.rollout.max_episode_tokens
    shape = load_model_config(student.model, student.layers)
    rooms = {f"the window of {student.model}": window}
    if not config.sampler.urls:
        rooms["sampler.cache_gb"] = cache_tokens(shape, dtype_of(student.precision), config.sampler.cache_gb)
    for name, room in rooms.items():
        if longest > room:
            raise InputError(f"rollout.max_episode_tokens is {longest:,}, but {name} holds {room:,}")


def check_packages(log: LogConfig, sampler: SamplerConfig) -> None:
    """Refuses settings that need an optional package which is not installed."""
    for package, is_wanted in (("tensorboard", log.tensorboard), ("wandb", log.wandb_project)):
        if is_wanted and importlib.util.find_spec(package) is None:
            raise InputError(f"the [log] section needs {package}; install it with `pip install {package}`")
    if sampler.backend == "vllm":
        prepare_vllm(sampler)
