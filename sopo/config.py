"""The typed configuration."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, model_validator

from sopo.core.keys import SECRET_NAME

COLD_START_SHARE = 5_090 / 15_090  # the paper's
DEFAULT_DETECTOR = "default-detector"
BLANK_STUDENT = "blindspot-blank"
USUAL_RESCUE = 0.1
Precision = Literal["auto", "fp32", "bf16"]
AnswerForm = Literal["quotes", "verdicts", "tags"]
RuleStyle = Literal["try-again", "question", "pointer", "leak", "hint-column"]
_FUNCTION = r"[\w.]+:[\w.]+"
_NOT_FOR_TAGS = (
    *("sft.dialogues", "sft.revise_share", "sft.clean_share", "sft.reuse"),
    *("sampler.backend", "eval.temperature", "eval.every", "train.learning_rate"),
    "rollout.max_episode_tokens",
)
KEY_VARIABLE = r"^([A-Z_][A-Z0-9_]*)?$"  # a variable's name, or nothing


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _no_switch_as_number(cls, values: Any) -> Any:
        """Refuses `true` for a number, which Python would read as 1."""
        for name, value in values.items() if isinstance(values, dict) else ():
            field = cls.model_fields.get(name)
            if isinstance(value, bool) and field and field.annotation in (int, float):
                raise ValueError(f"{name} takes a number, not true or false")
        return values


class StudentConfig(Section):
    model: str = Field(default="Qwen/Qwen3-4B-Thinking-2507", min_length=1)
    """Hugging Face id or folder, or the tiny `blindspot-blank`; for tags, also `default-detector`."""
    prompt: str = "reasoning"
    """`reasoning`, `brief` or the path of a prompt file. Other answer forms read both names as their own."""
    answer: AnswerForm = "quotes"
    """`quotes` after any reasoning, `verdicts` at each sentence's end, or an encoder's `tags` on tokens."""
    layers: int = Field(default=0, ge=0)
    """For verdicts and tags: keep at most this many of the lowest layers, which is faster; 0 keeps all."""
    thinking: bool = True
    """The chat template's `enable_thinking`, where it has one."""
    precision: Precision = "auto"
    """`auto` is bf16 on a GPU and fp32 on a CPU."""


class DataConfig(Section):
    source: str = "ragtruth"
    """`ragtruth`, `ragtruth:FOLDER`, `synthetic`, `balanced`, `blindspot` or a labelled file."""
    tasks: tuple[str, ...] = ()
    """Keep only these tasks; comma-separated as a flag."""
    validation_share: float = Field(default=0.05, ge=0, lt=1)
    """Share of the training sources held out for validation."""
    cold_start_share: float = Field(default=COLD_START_SHARE, gt=0, lt=1)
    """Share of the remaining sources that the cold start gets; RL has the others."""
    overlong: Literal["refuse", "skip"] = "refuse"
    """For training rows that are too long. A tagger refuses none: it learns them in windows."""


class SftConfig(Section):
    steps: int = Field(default=160, ge=1)
    """Optimiser steps. There is no cold start unless some sft setting is given."""
    epochs: float = Field(default=0.0, ge=0)
    """Passes over the rows, in place of `steps`."""
    batch_size: int = Field(default=32, ge=1)
    """Rows or dialogues a step, over all ranks."""
    learning_rate: float = Field(default=1e-5, gt=0)
    """Peak rate; it falls linearly after the warm-up."""
    dialogues: str = ""
    """JSONL file of `messages`, or `blindspot`. Without it, targets are the cold-start part's gold lists."""
    revise_share: float = Field(default=0.0, ge=0, le=1)
    """Share of gold-list dialogues that open with a wrong attempt and a rule teacher's hint."""
    hint_styles: tuple[RuleStyle, ...] = Field(default=("pointer",), min_length=1)
    """The rule teacher's styles in those dialogues; comma-separated as a flag."""
    clean_share: float = Field(default=1.0, ge=0, le=1)
    """Share of the faithful examples that gold-list dialogues are written for."""
    share_contexts: bool = False
    """For tags: a step reads a context once, beside the first of its responses. Faster, and approximate."""
    eval_every: int = Field(default=0, ge=0)
    """Steps between validations, which keep the best model; 0 keeps the last."""
    reuse: str = ""
    """A run whose finished cold start is taken over, in place of training it again."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.epochs and self.steps != SftConfig.model_fields["steps"].default:
            raise ValueError("sft.epochs replaces sft.steps; to give steps, set it to 0")
        return self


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
    margin_notes: bool = False
    """For verdicts: a later turn shows each earlier verdict, and the feedback, beside its sentence."""


class SamplerConfig(Section):
    backend: Literal["transformers", "vllm", "vllm-server"] = "transformers"
    """`vllm` runs an engine inside each rank; `vllm-server` uses `vllm serve` processes."""
    max_batch: int = Field(default=64, ge=1)
    """Sequences decoded at once on each rank, or sent by each rank to each server."""
    cache_gb: float = Field(default=16.0, gt=0)
    """Memory for keys and values on each rank. Servers have their own."""
    max_gap: float = Field(default=0.0, ge=0)
    """The mean logprob gap that stops the run as stale weights; 0 is 0.005 in fp32 and 0.1 in bf16."""
    vllm_args: dict[str, Any] = {}
    """Further arguments for the `vllm` backend's engine; a JSON object as a flag."""
    urls: tuple[str, ...] = ()
    """The servers, such as http://127.0.0.1:8001; comma-separated as a flag. Their weights are replaced."""
    max_lag: int = Field(default=0, ge=0)
    """Batches that the servers sample ahead of the update."""
    api_key_env: str = Field(default="VLLM_API_KEY", pattern=KEY_VARIABLE)
    """Name of the environment variable that holds the servers' key."""
    timeout: float = Field(default=1800.0, gt=0)
    """Seconds a server may take over a request."""
    patience: float = Field(default=600.0, ge=0)
    """Seconds a server may be down before the run stops."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.backend == "vllm-server" and not self.urls:
            raise ValueError("the vllm-server backend needs sampler.urls")
        if self.backend != "vllm-server" and (self.urls or self.max_lag):
            raise ValueError("sampler.urls and sampler.max_lag need sampler.backend vllm-server")
        if self.backend != "vllm" and self.vllm_args:
            raise ValueError("sampler.vllm_args needs sampler.backend vllm")
        if "hf_token" in self.vllm_args:
            raise ValueError("sampler.vllm_args is stored, so it may hold no hf_token; set HF_TOKEN")
        if _holds_null(self.vllm_args):
            raise ValueError("sampler.vllm_args is stored as TOML, which has no null")
        for url in self.urls:
            check_url(url, "each of sampler.urls")
        if len(set(map(server_root, self.urls))) < len(self.urls):
            raise ValueError("sampler.urls names a server twice")
        return self


class EndpointConfig(Section):
    headers: dict[str, str] = {}
    """For every request; `$NAME` is an environment variable. A JSON object as a flag."""
    extra_body: dict[str, Any] = {}
    """Further fields of every request; a JSON object as a flag."""
    retries: int = Field(default=4, ge=0)
    """Further attempts, with back-off."""

    @model_validator(mode="after")
    def _storable(self) -> Self:
        if any(SECRET_NAME.search(name) and "$" not in value for name, value in self.headers.items()):
            raise ValueError("headers are stored, so give a key as $NAME, an environment variable")
        if _holds_null(self.extra_body) or "api_key" in self.extra_body:
            raise ValueError("extra_body is stored as TOML, so it may hold no null and no api_key")
        return self


class TeacherConfig(EndpointConfig):
    backend: Literal["rule", "openai", "local"] = "rule"
    """`openai` is any OpenAI-compatible endpoint; `local` is a transformers model."""
    model: str = ""
    """The name that the endpoint serves, or a Hugging Face id or folder."""
    style: str = "socratic"
    """A feedback style, or the path of a prompt file. The rule teacher has styles of its own."""
    leak_guard: Literal["auto", "withhold", "count"] = "auto"
    """`auto` withholds, except under the `leak` style."""
    base_url: str = ""
    """The endpoint, usually ending in `/v1`."""
    api_key_env: str = Field(default="", pattern=KEY_VARIABLE)
    """The environment variable with the key. Without it, only api.openai.com gets one: OPENAI_API_KEY."""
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
    patience: float = Field(default=600.0, ge=0)
    """Seconds that the endpoint may be down or busy before its calls count as failed."""
    max_failures: int = Field(default=8, ge=1)
    """Failed calls in a row that stop the run."""
    active_parameters: float = Field(default=0.0, ge=0)
    """For the FLOP account. A local teacher's are counted when this is 0."""
    devices: int = Field(default=0, ge=0)
    """Those that serve it, for the account of device-hours."""

    @property
    def has_known_size(self) -> bool:
        """Whether its FLOPs can be counted. An endpoint does not tell how large its model is."""
        return self.backend != "openai" or self.active_parameters > 0

    @property
    def rule_style(self) -> str:
        """Stored runs name the setting's default, and had pointers."""
        return "pointer" if self.style == "socratic" else self.style

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.backend == "rule" and (self.model or self.base_url):
            raise ValueError("the rule teacher has no model or base_url; set teacher.backend")
        if self.backend == "rule" and self.rule_style not in get_args(RuleStyle):
            styles = ", ".join(get_args(RuleStyle))
            raise ValueError(f"the rule teacher's styles are {styles}; for another, set teacher.backend")
        if self.backend != "rule" and not self.model:
            raise ValueError(f"the {self.backend} backend needs teacher.model")
        if self.backend == "openai":
            check_url(self.base_url)
        return self


def _holds_null(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value is None or any(map(_holds_null, items))


def server_root(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def check_url(url: str, name: str = "base_url") -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{name} must be an address such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError(f"{name} is stored, so it may hold no credentials or query; use the key variable")


class RewardConfig(Section):
    function: str = Field(default="f1", pattern=rf"^(f1|additive|{_FUNCTION})$")
    """A turn's reward: `f1`, `additive`, which adds up to the benchmark's F1, or `module:function`."""
    advantage: str = Field(default="auto", pattern=rf"^(auto|paper|turn|{_FUNCTION})$")
    """`paper`, `turn` (credit by turn) or `module:function`. `auto` is `paper`, but `turn` if additive."""
    discount: float = Field(default=0.1, ge=0, le=1)
    """Under credit by turn, the weight of each later turn."""
    rescue: float = Field(default=0.0, ge=0)
    """Weight of learning a revised answer as if it were the first. Under `sopo-rescue`, 0 means 0.1."""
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

    @property
    def advantage_name(self) -> str:
        if self.advantage != "auto":
            return self.advantage
        return "turn" if self.function == "additive" else "paper"

    @property
    def own_functions(self) -> list[str]:
        return [name for name in (self.function, self.advantage) if ":" in name]


class LossConfig(Section):
    clip: float = Field(default=0.4, gt=0, lt=1)
    """The policy ratio is clipped to 1 plus or minus this. It needs several `train.updates_per_batch`."""
    kl: float = Field(default=0.0, ge=0)
    """Weight of the KL penalty against the model that RL starts from."""
    min_sequence_ratio: float = Field(default=0.97, ge=0, lt=1)
    """A trajectory whose geometric mean of trainer / sampler probability is lower is masked."""
    max_sequence_ratio: float = Field(default=1.1, gt=1)
    """So is one whose mean is higher."""
    max_token_ratio: float = Field(default=5.0, gt=1)
    """A token whose trainer / sampler probability is higher is dropped."""


class TrainConfig(Section):
    method: Literal["sopo", "sopo-rescue", "grpo", "capo"] = "sopo"
    """`sopo` is the paper's. `sopo-rescue` also learns from revisions. `grpo` and `capo` use no teacher."""
    steps: int = Field(default=632, ge=0)
    """RL steps. Raise it to go on with a finished run."""
    max_flops: float = Field(default=0.0, ge=0)
    """RL ends early once it has cost this many FLOPs; 0 is no limit."""
    stop_at_f1: float = Field(default=0.0, ge=0, le=1)
    """RL ends early once validation span F1 reaches this fraction; 0 is no limit."""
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
    offload_optimizer: bool = False
    """Keep the optimiser's state and the gradients in host memory; runs ZeRO stages 0 and 1 as 2."""
    micro_batch_tokens: int = Field(default=8192, ge=1)
    """Tokens a forward pass, or 1.25 times a group's longest trajectory if that is more."""
    gradient_checkpointing: bool = True
    """Recompute activations in the backward pass."""
    checkpointed_share: float = Field(default=1.0, gt=0, le=1)
    """Share of the layers that do so; fewer is faster and needs more memory."""
    frozen_layers: int = Field(default=0, ge=0)
    """Lowest layers that are not trained, nor then is the embedding. They need no backward pass."""
    warmup_share: float = Field(default=0.01, ge=0, le=1)
    """Share of a stage's steps over which the rate rises."""
    weight_decay: float = Field(default=0.05, ge=0)
    """AdamW's, on matrices only."""
    max_grad_norm: float = Field(default=1.0, gt=0)
    """Gradient clip."""


class LoraConfig(Section):
    rank: int = Field(default=0, ge=0)
    """Rank of the adapters on every linear layer but the head; 0 trains all the weights."""
    alpha: float = Field(default=32.0, gt=0)
    """An adapter's output is scaled by alpha / rank."""


class OpenRlhfConfig(Section):
    nodes: int = Field(default=1, ge=1)
    """Nodes that train, under `--engine openrlhf`."""
    gpus_per_node: int = Field(default=8, ge=1)
    """GPUs that train on each of them."""
    engines: int = Field(default=0, ge=0)
    """vLLM engines, each on a further GPU; 0 shares the training GPUs."""
    flags: str = ""
    """Further flags for OpenRLHF's train_ppo_ray, as on a command line."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if any(word.startswith("--logger.wandb.k") for word in shlex.split(self.flags)):
            raise ValueError("openrlhf.flags is stored and printed, so it may hold no --logger.wandb.key")
        return self


class EvalConfig(Section):
    every: int = Field(default=20, ge=0)
    """RL steps between validations; 0 validates never and keeps the last model."""
    validation_rows: int = Field(default=0, ge=0)
    """Size of a fixed sample of the validation part; 0 is all of it."""
    test_rows: int = Field(default=0, ge=0)
    """Size of a fixed sample of the held-out split; 0 is all of it."""
    split: Literal["test", "validation"] = "test"
    """The held-out split. `validation` keeps the test rows unseen while settings are chosen."""
    base: bool = True
    """Score the untrained model on it too."""
    earlier: str = ""
    """A source that the starting model was good at. It shows what is lost, and a tagger may lose nothing."""
    temperature: float = Field(default=0.0, ge=0)
    """For written answers in validation and on the held-out split; 0 is greedy."""


class CheckpointConfig(Section):
    every: int = Field(default=20, ge=1)
    """The most steps between checkpoints. A run with slow steps saves after each."""
    keep: int = Field(default=2, ge=1)
    """Checkpoints kept."""
    keep_all_best: bool = False
    """Keep every model that was once the best on validation, for comparisons at a matched cost."""


class LogConfig(Section):
    tensorboard: bool = False
    """Write events to `tensorboard/` in the run folder."""
    wandb_project: str = ""
    """Send metrics to this Weights & Biases project."""
    group: str = ""
    """The Weights & Biases group, and with the seed the run's name. A sweep sets it to the variant."""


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
        """The `[reward]` section, with what `train.method` adds to it."""
        if self.train.method == "sopo-rescue" and not self.reward.rescue:
            return self.reward.model_copy(update={"rescue": USUAL_RESCUE})
        return self.reward

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.rollout.max_turn_tokens >= self.rollout.max_episode_tokens:
            raise ValueError("rollout.max_turn_tokens must be below rollout.max_episode_tokens")
        if not self.train.steps and self.sft is None:
            raise ValueError("nothing to train: train.steps is 0 and there is no [sft] section")
        if self.sft and self.sft.dialogues and (self.sft.revise_share or self.sft.clean_share < 1):
            raise ValueError("sft.revise_share and sft.clean_share apply to gold lists, not to sft.dialogues")
        if self.sft and self.sft.dialogues and self.student.answer == "verdicts":
            raise ValueError("sft.dialogues hold written answers; verdicts are learnt from the gold labels")
        if self.student.layers and (self.student.answer == "quotes" or self.sampler.urls):
            raise ValueError(
                "a model cut to student.layers can only give verdicts or tags, and no server holds it"
            )
        if self.rollout.margin_notes and self.student.answer != "verdicts":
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
        if self.student.answer != "tags":
            if self.sft and self.sft.share_contexts:
                raise ValueError("sft.share_contexts is for tags; a language model always shares them")
            return self
        if self.train.steps:
            raise ValueError("a tagger learns from labels alone, so train.steps must be 0")
        ours, plain = flatten(self), {key: default for key, default, _ in settings()}
        if given := [key for key in _NOT_FOR_TAGS if ours[key] != plain[key]]:
            raise ValueError(f"{given[0]} does not apply to a tagger")
        return self


def flatten(config: Config) -> dict[str, Any]:
    """Values by dotted name."""
    values = config.model_dump(exclude_none=True)
    sections = {name: table for name, table in values.items() if isinstance(table, dict)}
    flat = {f"{name}.{key}": value for name, table in sections.items() for key, value in table.items()}
    return flat | {name: value for name, value in values.items() if name not in sections}


def misleading_settings(config: Config) -> dict[str, str]:
    """The settings that would not do what they say, each with the reason. Stored runs may hold them."""
    faults = {}
    if config.loss.clip != LossConfig().clip and config.train.updates_per_batch == 1:
        faults["loss.clip"] = "has no effect unless train.updates_per_batch is above 1"
    if config.lora.alpha != LoraConfig().alpha and not config.lora.rank:
        faults["lora.alpha"] = "has no effect unless lora.rank is above 0"
    if config.train.max_flops and config.has_teacher and not config.teacher.has_known_size:
        faults["train.max_flops"] = "counts a served teacher's FLOPs, so it needs teacher.active_parameters"
    return faults


def changed(config: Config, values: Mapping[str, Any]) -> Config:
    """A checked copy of `config` with other values for some settings, which are named as `section.key`."""
    sections = config.model_dump(exclude_none=True)
    for name, value in values.items():
        section, key = name.split(".")
        sections[section][key] = value
    return type(config).model_validate(sections)


def settings(kind: type[Config] = Config) -> Iterator[tuple[str, Any, str]]:
    """Every setting's dotted name, default and description."""
    for name, field in kind.model_fields.items():
        section = (get_args(field.annotation) or [field.annotation])[0]
        if isinstance(section, type) and issubclass(section, Section):
            for key, inner in section.model_fields.items():
                yield f"{name}.{key}", inner.default, inner.description or ""
        else:
            yield name, field.default, field.description or ""
