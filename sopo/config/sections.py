"""The sections of a training configuration."""

import shlex
from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from sopo.config.base import Section, holds_null
from sopo.config.models import KEY_VARIABLE, Precision, RuleStyle, check_url, server_root
from sopo.core.forms import FORMS, AnswerForm, Form

COLD_START_SHARE = 5_090 / 15_090  # the paper's
_FUNCTION = r"[\w.]+:[\w.]+"


class StudentConfig(Section):
    model: str = Field(default="Qwen/Qwen3-4B-Thinking-2507", min_length=1)
    """Hugging Face id or folder, or the tiny `blindspot-blank`; for tags, also `default-detector`."""
    prompt: str = "reasoning"
    """The name of a shipped prompt, or the path of a prompt file. Each answer form has its own default."""
    answer: AnswerForm = "quotes"
    """`quotes` after any reasoning, `verdicts` at each sentence's end, or an encoder's `tags` on tokens."""
    layers: int = Field(default=0, ge=0)
    """For verdicts and tags: keep at most this many of the lowest layers, which is faster; 0 keeps all."""
    thinking: bool = True
    """The chat template's `enable_thinking`, where it has one."""
    precision: Precision = "auto"
    """`auto` is bf16 on a GPU and fp32 on a CPU."""

    @property
    def form(self) -> Form:
        return FORMS[self.answer]

    @model_validator(mode="before")
    @classmethod
    def _default_prompt(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("answer") in get_args(AnswerForm):
            return {"prompt": FORMS[values["answer"]].default_prompt} | values
        return values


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
    vllm_args: dict[str, Any] = Field(default={})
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
        if holds_null(self.vllm_args):
            raise ValueError("sampler.vllm_args is stored as TOML, which has no null")
        for url in self.urls:
            check_url(url, "each of sampler.urls")
        if len(set(map(server_root, self.urls))) < len(self.urls):
            raise ValueError("sampler.urls names a server twice")
        return self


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
