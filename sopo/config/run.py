"""The whole configuration of a training run, and the checks that span its sections."""

from collections.abc import Iterator, Mapping
from typing import Any, Self, get_args

from pydantic import model_validator

from sopo.config.base import Section
from sopo.config.models import TeacherConfig, server_root
from sopo.config.sections import (
    CheckpointConfig,
    DataConfig,
    EvalConfig,
    LearnerConfig,
    LogConfig,
    LoraConfig,
    LossConfig,
    OpenRlhfConfig,
    RewardConfig,
    RolloutConfig,
    SamplerConfig,
    SftConfig,
    StudentConfig,
    TrainConfig,
)

USUAL_RESCUE = 0.1
_NOT_FOR_ENCODERS = (
    "sft.dialogues",
    "sft.revise_share",
    "sft.clean_share",
    "sft.reuse",
    "sampler.backend",
    "eval.temperature",
    "eval.every",
    "train.learning_rate",
    "rollout.max_episode_tokens",
)


class Config(Section):
    seed: int = 1
    """The seed of the data order, of sampling and of the teacher. It never changes how the data is split."""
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
    lora: LoraConfig = LoraConfig()
    openrlhf: OpenRlhfConfig = OpenRlhfConfig()
    eval: EvalConfig = EvalConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    log: LogConfig = LogConfig()

    @property
    def has_teacher(self) -> bool:
        guided = self.rollout.max_turns > 1 and self.rollout.feedback_probability > 0
        return self.train.method in ("sopo", "sopo-rescue") and self.train.steps > 0 and guided

    @property
    def reward_rules(self) -> RewardConfig:
        """The `[reward]` section as it applies under `train.method`."""
        changes = {}
        if self.train.method == "sopo-rescue" and not self.reward.rescue:
            changes["rescue"] = USUAL_RESCUE
        if self.train.method != "capo":
            changes["clean_weight"] = 1.0
        return self.reward.model_copy(update=changes)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.rollout.max_turn_tokens >= self.rollout.max_episode_tokens:
            raise ValueError("rollout.max_turn_tokens must be below rollout.max_episode_tokens")
        if not self.train.steps and self.sft is None:
            raise ValueError("nothing to train: train.steps is 0 and there is no [sft] section")
        if self.sft and self.sft.dialogues and (self.sft.revise_share or self.sft.clean_share < 1):
            raise ValueError("sft.revise_share and sft.clean_share apply to gold lists, not to sft.dialogues")
        if self.sft and self.sft.dialogues and self.student.form.judges_sentences:
            raise ValueError("sft.dialogues hold written answers; verdicts are learnt from the gold labels")
        if self.student.layers and (self.student.form.writes_text or self.sampler.urls):
            raise ValueError(
                "a model cut to student.layers can only give verdicts or tags, and no server holds it"
            )
        if self.rollout.margin_notes and not self.student.form.judges_sentences:
            raise ValueError("rollout.margin_notes needs student.answer verdicts")
        if self.eval.earlier and not self.eval.base:
            raise ValueError("eval.earlier compares with the starting model, so it needs eval.base")
        if self.train.steps and self.train.stop_at_f1 and not self.eval.every:
            raise ValueError("train.stop_at_f1 needs validation, so eval.every must be above 0")
        if self.sampler.max_lag and self.train.refill_rounds:
            raise ValueError("train.refill_rounds needs sampler.max_lag 0")
        if server_root(self.teacher.base_url) in map(server_root, self.sampler.urls):
            raise ValueError("teacher.base_url is one of sampler.urls, whose weights training replaces")
        return self

    @model_validator(mode="after")
    def _suits_tagger(self) -> Self:
        if not self.student.form.is_encoder:
            if self.sft and self.sft.share_contexts:
                raise ValueError("sft.share_contexts is for tags; a language model always shares them")
            return self
        if self.train.steps:
            raise ValueError("a tagger learns from labels alone, so train.steps must be 0")
        values = flatten(self)
        defaults = {key: default for key, default, _ in settings()}
        for key in _NOT_FOR_ENCODERS:
            if values[key] != defaults[key]:
                raise ValueError(f"{key} does not apply to a tagger")
        return self


def flatten(config: Config) -> dict[str, Any]:
    """Returns every setting's value by its dotted name."""
    values: dict[str, Any] = {}
    for name, section in config.model_dump(exclude_none=True).items():
        if isinstance(section, dict):
            values |= {f"{name}.{key}": value for key, value in section.items()}
        else:
            values[name] = section
    return values


def misleading_settings(config: Config) -> dict[str, str]:
    """Returns the settings that would not do what they say, each with the reason.

    This is no validator of Config, since a stored run that holds such a setting must still open.
    """
    faults = {}
    if config.loss.clip != LossConfig().clip and config.train.updates_per_batch == 1:
        faults["loss.clip"] = "has no effect unless train.updates_per_batch is above 1"
    if config.loss.sequence_mask == "update" and config.train.updates_per_batch == 1:
        for name in ("min_sequence_ratio", "max_sequence_ratio"):
            if getattr(config.loss, name) != getattr(LossConfig(), name):
                faults[f"loss.{name}"] = "has no effect at one update a batch; set loss.sequence_mask sampler"
    if config.lora.alpha != LoraConfig().alpha and not config.lora.rank:
        faults["lora.alpha"] = "has no effect unless lora.rank is above 0"
    if config.train.max_flops and config.has_teacher and not config.teacher.has_known_size:
        faults["train.max_flops"] = "counts a served teacher's FLOPs, so it needs teacher.active_parameters"
    return faults


def changed(config: Config, values: Mapping[str, Any]) -> Config:
    """Returns a checked copy of `config` with other values for some settings, named as `section.key`."""
    sections = config.model_dump(exclude_none=True)
    for name, value in values.items():
        section, key = name.split(".")
        sections[section][key] = value
    return type(config).model_validate(sections)


def settings(kind: type[Config] = Config) -> Iterator[tuple[str, Any, str]]:
    """Yields every setting's dotted name, default and description."""
    for name, field in kind.model_fields.items():
        alternatives = get_args(field.annotation)  # An optional section is `Section | None`.
        section = alternatives[0] if alternatives else field.annotation
        if isinstance(section, type) and issubclass(section, Section):
            for key, inner in section.model_fields.items():
                yield f"{name}.{key}", inner.default, _one_line(inner.description)
        else:
            yield name, field.default, _one_line(field.description)


def _one_line(description: str | None) -> str:
    return " ".join((description or "").split())
