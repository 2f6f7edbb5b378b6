"""The typed configuration: a TOML file, then `--section.key VALUE` flags."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from sopo.core.errors import InputError
from sopo.core.files import read_text, shipped

Precision = Literal["auto", "fp32", "bf16"]
VARIABLE_NAME = r"^[A-Z_][A-Z0-9_]*$"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class StudentConfig(Section):
    model: str = Field(default="Qwen/Qwen3-4B-Thinking-2507", min_length=1)
    """Hugging Face id or folder."""
    prompt: str = "reasoning"
    """`reasoning`, `brief` or the path of a prompt file."""
    thinking: bool = True
    """The chat template's `enable_thinking`, where it has one."""
    precision: Precision = "auto"
    """`auto` is bf16 on a GPU and fp32 on a CPU."""


class DataConfig(Section):
    source: str = "ragtruth"
    """`ragtruth`, `ragtruth:FOLDER`, `synthetic` or a labelled JSONL file."""
    tasks: tuple[str, ...] = ()
    """Keep only these tasks; comma-separated as a flag."""
    validation_share: float = Field(default=0.05, ge=0, lt=1)
    """Share of the training sources held out for validation."""
    overlong: Literal["refuse", "skip"] = "refuse"
    """What to do with training rows that do not fit `rollout.max_episode_tokens`."""


class SftConfig(Section):
    steps: int = Field(default=160, ge=1)
    """Optimiser steps."""
    batch_size: int = Field(default=32, ge=1)
    """Dialogues a step, over all ranks."""
    learning_rate: float = Field(default=1e-5, gt=0)
    """Peak rate; it falls linearly after the warm-up."""
    dialogues: str = ""
    """JSONL file of `messages`. Without it, targets are the cold-start part's gold lists."""
    revise_share: float = Field(default=0.0, ge=0, le=1)
    """Share of gold-list dialogues that open with a wrong attempt and a rule teacher's hint."""


class RolloutConfig(Section):
    group_size: int = Field(default=8, ge=2)
    """Trajectories a prompt."""
    max_turns: int = Field(default=6, ge=1)
    """Student turns an episode; `grpo` and `capo` always take one."""
    success_f1: float = Field(default=0.6, gt=0, le=1)
    """A turn that scores this ends the episode."""
    feedback_probability: float = Field(default=0.6, ge=0, le=1)
    """Chance that a trajectory has a teacher, drawn once."""
    temperature: float = Field(default=1.0, gt=0)
    """The only sampling setting, so that sampler and trainer see one distribution."""
    max_turn_tokens: int = Field(default=8192, ge=1)
    """Student tokens a turn."""
    max_episode_tokens: int = Field(default=32768, ge=2)
    """Prompt, turns and feedback together."""


class SamplerConfig(Section):
    max_batch: int = Field(default=64, ge=1)
    """Sequences decoded at once on each rank."""
    cache_gb: float = Field(default=16.0, gt=0)
    """Most memory for keys and values on each rank; a running turn reserves its whole token limit."""


class TeacherConfig(Section):
    backend: Literal["rule", "openai", "local"] = "rule"
    """`openai` is any OpenAI-compatible endpoint; `local` is a transformers model."""
    model: str = ""
    """The name that the endpoint serves, or a Hugging Face id or folder."""
    style: str = "socratic"
    """A feedback style, or the path of a prompt file."""
    leak_guard: Literal["auto", "withhold", "count"] = "auto"
    """`auto` withholds, except under the `leak` style."""
    base_url: str = ""
    """The endpoint, usually ending in `/v1`."""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=VARIABLE_NAME)
    """Name of the environment variable that holds the key."""
    temperature: float = Field(default=0.7, ge=0)
    """Sampling temperature."""
    top_k: int = Field(default=0, ge=0)
    """0 leaves it out, as OpenAI's own API requires. The release uses 5."""
    max_tokens: int = Field(default=4096, ge=1)
    """Tokens a reply."""
    concurrency: int = Field(default=32, ge=1)
    """Calls at once on each rank."""
    timeout: float = Field(default=600.0, gt=0)
    """Seconds an attempt."""
    retries: int = Field(default=4, ge=0)
    """Further attempts, with back-off."""
    max_failures: int = Field(default=8, ge=1)
    """Failed calls in a row that stop the run."""
    active_parameters: float = Field(default=0.0, ge=0)
    """For the FLOP account. A local teacher's are counted when this is 0."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.backend == "rule" and (self.model or self.base_url or self.style != "socratic"):
            raise ValueError("the rule teacher has no model, base_url or style; set teacher.backend")
        if self.backend != "rule" and not self.model:
            raise ValueError(f"the {self.backend} backend needs teacher.model")
        if self.backend == "openai":
            check_url(self.base_url)
        return self


def check_url(base_url: str) -> None:
    parts = urlsplit(base_url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("base_url must be an address such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError("base_url is stored, so it may hold no credentials or query; use the key variable")


class RewardConfig(Section):
    turns: Literal["mean", "last"] = "mean"
    """How turn scores become the episode's reward."""
    scaling: Literal["centred", "plain", "after", "none"] = "centred"
    """Where the turn-count factor applies; see docs/method.md."""
    turn_penalty: float = Field(default=0.2, ge=0, le=1)
    """Fall of that factor with each further turn."""
    min_scale: float = Field(default=0.1, gt=0, le=1)
    """Its floor."""
    weight_by_tokens: bool = False
    """Weight a group's mean and std by trained tokens, as the release does."""
    clean_weight: float = Field(default=0.5, ge=0)
    """CAPO's factor on the advantages of examples with no gold span."""


class LossConfig(Section):
    clip: float = Field(default=0.4, gt=0, lt=1)
    """The policy ratio is clipped to 1 plus or minus this."""
    kl: float = Field(default=0.0, ge=0)
    """Weight of the KL penalty against the model that RL starts from."""
    min_sequence_ratio: float = Field(default=0.97, ge=0, lt=1)
    """A trajectory whose geometric mean of trainer / sampler probability is lower is masked."""
    max_sequence_ratio: float = Field(default=1.1, gt=1)
    """So is one whose mean is higher."""
    max_token_ratio: float = Field(default=5.0, gt=1)
    """A token whose trainer / sampler probability is higher is dropped."""


class TrainConfig(Section):
    method: Literal["sopo", "grpo", "capo"] = "sopo"
    """`grpo` and `capo` use no teacher."""
    steps: int = Field(default=632, ge=0)
    """RL steps. Raise it to go on with a finished run."""
    prompts_per_step: int = Field(default=64, ge=1)
    """Groups sampled a step, over all ranks."""
    learning_rate: float = Field(default=1e-6, gt=0)
    """Constant after the warm-up."""
    updates_per_batch: int = Field(default=1, ge=1)
    """Optimiser steps on each batch."""
    refill_rounds: int = Field(default=0, ge=0)
    """Times a step may draw new prompts in place of tied groups."""
    max_idle_steps: int = Field(default=10, ge=1)
    """Steps in a row with nothing to learn from that stop the run."""


class LearnerConfig(Section):
    zero_stage: int = Field(default=2, ge=0, le=3)
    """DeepSpeed ZeRO stage."""
    micro_batch_tokens: int = Field(default=8192, ge=1)
    """Tokens a forward pass, or 1.25 times a group's longest trajectory if that is more."""
    gradient_checkpointing: bool = True
    """Recompute activations in the backward pass."""
    checkpointed_share: float = Field(default=1.0, gt=0, le=1)
    """Share of the layers that do so; fewer is faster and needs more memory."""
    warmup_share: float = Field(default=0.01, ge=0, le=1)
    """Share of a stage's steps over which the rate rises."""
    weight_decay: float = Field(default=0.05, ge=0)
    """AdamW's, on matrices only."""
    max_grad_norm: float = Field(default=1.0, gt=0)
    """Gradient clip."""


class EvalConfig(Section):
    every: int = Field(default=20, ge=0)
    """RL steps between validations; 0 validates never and keeps the last model."""
    validation_rows: int = Field(default=0, ge=0)
    """Size of a fixed sample of the validation part; 0 is all of it."""
    test_rows: int = Field(default=0, ge=0)
    """Size of a fixed sample of the test split; 0 is all of it."""


class CheckpointConfig(Section):
    every: int = Field(default=20, ge=1)
    """Steps between checkpoints."""
    keep: int = Field(default=2, ge=1)
    """Checkpoints kept."""


class LogConfig(Section):
    tensorboard: bool = False
    """Write events to `tensorboard/` in the run folder."""
    wandb_project: str = ""
    """Send metrics to this Weights & Biases project."""


class Config(Section):
    seed: int = 1
    """Seeds data order, sampling and the teacher; never the data split."""
    student: StudentConfig = StudentConfig()
    data: DataConfig = DataConfig()
    sft: SftConfig | None = None
    train: TrainConfig = TrainConfig()
    rollout: RolloutConfig = RolloutConfig()
    teacher: TeacherConfig = TeacherConfig()
    reward: RewardConfig = RewardConfig()
    loss: LossConfig = LossConfig()
    sampler: SamplerConfig = SamplerConfig()
    learner: LearnerConfig = LearnerConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    log: LogConfig = LogConfig()

    @property
    def has_teacher(self) -> bool:
        guided = self.rollout.max_turns > 1 and self.rollout.feedback_probability > 0
        return self.train.method == "sopo" and self.train.steps > 0 and guided

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.rollout.max_turn_tokens >= self.rollout.max_episode_tokens:
            raise ValueError("rollout.max_turn_tokens must be below rollout.max_episode_tokens")
        if not self.train.steps and self.sft is None:
            raise ValueError("nothing to train: train.steps is 0 and there is no [sft] section")
        if self.sft and self.sft.dialogues and self.sft.revise_share:
            raise ValueError("sft.revise_share applies to gold-list targets, not to sft.dialogues")
        return self


def settings() -> Iterator[tuple[str, Any, str]]:
    """Every setting's dotted name, default and description."""
    for name, field in Config.model_fields.items():
        section = (get_args(field.annotation) or [field.annotation])[0]
        if isinstance(section, type) and issubclass(section, Section):
            for key, inner in section.model_fields.items():
                yield f"{name}.{key}", inner.default, inner.description or ""
        else:
            yield name, field.default, field.description or ""


def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> Config:
    """`name` is a TOML file or the name of a shipped one; `overrides` has dotted keys."""
    ours = {path.stem: path for path in sorted(shipped("configs").glob("*.toml"))}
    path = Path(name) if Path(name).is_file() else ours.get(name)
    if path is None:
        raise InputError(f"{name} is neither a config file nor one of {', '.join(ours)}")
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None
    defaults = {key: default for key, default, _ in settings()}
    for key, value in (overrides or {}).items():
        if key not in defaults:
            raise InputError(f"--{_unknown(key)}")
        if isinstance(defaults[key], tuple) and isinstance(value, str):
            value = [item.strip() for item in value.split(",") if item.strip()]
        section, _, leaf = key.rpartition(".")
        table = values.setdefault(section, {}) if section else values
        if isinstance(table, dict):  # anything else is reported below
            table[leaf] = value
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{path}: " + "; ".join(map(_explain, error.errors()))) from None


def _unknown(key: str) -> str:
    names = [name for name, _, _ in settings()]
    close = difflib.get_close_matches(key, [*names, *Config.model_fields], n=1, cutoff=0.8)
    close = close or [name for name in names if name.endswith("." + key.rpartition(".")[2])]
    advice = f"did you mean {close[0]}?" if close else "`sopo train --help` lists them"
    return f"{key} is not a setting; {advice}"


def _explain(error: Mapping[str, Any]) -> str:
    # Values are never echoed: one of them may be a key typed in the wrong place.
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return _unknown(key)
    return (f"{key}: " if key else "") + str(error["msg"]).removeprefix("Value error, ")
