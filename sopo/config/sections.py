"""The sections of a training configuration."""

import shlex
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from sopo.config.base import Section, holds_null
from sopo.config.models import KEY_VARIABLE, Precision, RuleStyle, check_url, server_root
from sopo.core.forms import DEFAULT_PROMPT, FORMS, AnswerForm, Form

COLD_START_SHARE = 5_090 / 15_090  # This is the paper's share.
SHIPPED_REWARDS = ("f1", "additive")  # rl/reward.py has the functions.
SHIPPED_ADVANTAGES = ("auto", "paper", "turn")
_FUNCTION = r"[\w.]+:[\w.]+"


class StudentConfig(Section):
    model: str = Field(default="Qwen/Qwen3-4B-Thinking-2507", min_length=1)
    """The model that training starts from: a Hugging Face id, a folder, the tiny `blindspot-blank`, or for
    tags `default-detector`."""
    prompt: str = DEFAULT_PROMPT
    """The student's prompt: `reasoning`, `brief` or a file. For verdicts and tags, both names give that
    form's own prompt. By default, a trained tagger keeps the prompt that it has."""
    answer: AnswerForm = "quotes"
    """The form of the student's answer: it writes `quotes`, gives `verdicts` at each sentence's end, or is an
    encoder that puts `tags` on tokens."""
    layers: int = Field(default=0, ge=0)
    """For verdicts and tags, the model is cut to this many of its lowest layers, which is faster; 0 keeps
    them all."""
    thinking: bool = True
    """Whether the chat template lets the model think, if it has an `enable_thinking` switch."""
    precision: Precision = "auto"
    """The precision of the weights; `auto` is bf16 on a GPU. It is also bf16 on a CPU that has bf16
    instructions, if the model's hidden size is 512 or more and the sampler is `transformers`. Otherwise it is
    fp32."""

    @property
    def form(self) -> Form:
        return FORMS[self.answer]


class DataConfig(Section):
    source: str = "ragtruth"
    """The labelled data: `ragtruth`, `ragtruth:FOLDER`, `synthetic`, `balanced`, `blindspot` or a file of
    your own."""
    tasks: tuple[str, ...] = ()
    """Only the rows of these tasks are used, if any are named. As a flag, separate them with commas."""
    validation_share: float = Field(default=0.05, ge=0, lt=1)
    """The share of the training sources that is held out for validation."""
    cold_start_share: float = Field(default=COLD_START_SHARE, gt=0, lt=1)
    """The share of the remaining sources that the cold start gets; RL gets the others."""
    overlong: Literal["refuse", "skip"] = "refuse"
    """Whether a training row that is too long stops the run or is skipped. Under `refuse`, a tagger does not
    stop, but divides the row's context into windows."""


class SftConfig(Section):
    steps: int = Field(default=160, ge=1)
    """The number of optimiser steps in the cold start. There is no cold start unless some `sft` setting is
    given."""
    epochs: float = Field(default=0.0, ge=0)
    """If above 0, the cold start makes this many passes over its rows, in place of `sft.steps`."""
    batch_size: int = Field(default=32, ge=1)
    """The number of rows or dialogues in a step, over all ranks."""
    learning_rate: float = Field(default=1e-5, gt=0)
    """The peak learning rate, which falls linearly after the warm-up."""
    dialogues: str = ""
    """A JSONL file of dialogues to learn, or `blindspot`. Without it, SOPO builds dialogues whose answers are
    just the gold spans."""
    revise_share: float = Field(default=0.0, ge=0, le=1)
    """The share of the dialogues that SOPO builds in which a wrong attempt and a hint from the rule teacher
    come before the right answer."""
    hint_styles: tuple[RuleStyle, ...] = Field(default=("pointer",), min_length=1)
    """The styles of the rule teacher's hints in those dialogues. As a flag, separate them with commas."""
    clean_share: float = Field(default=1.0, ge=0, le=1)
    """The share of the faithful rows that are used when SOPO builds the dialogues."""
    share_contexts: bool = False
    """Whether a tagger encodes a context only once in a step, and reuses it for all the responses to it. This
    is faster, but approximate. A reader always does so, and exactly."""
    eval_every: int = Field(default=0, ge=0)
    """The number of steps between validations, which keep the best model; 0 keeps the last model."""
    reuse: str = ""
    """The folder of a run whose finished cold start is taken over, so that it is not trained again."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.epochs and self.steps != SftConfig.model_fields["steps"].default:
            raise ValueError("sft.epochs replaces sft.steps; to give steps, set it to 0")
        return self


class RolloutConfig(Section):
    group_size: int = Field(default=8, ge=2)
    """The number of episodes that are played for each prompt."""
    max_turns: int = Field(default=6, ge=1)
    """The most turns that the student takes in an episode; `grpo` and `capo` always take one."""
    success_f1: float = Field(default=0.6, gt=0, le=1)
    """A turn whose span F1 reaches this value ends its episode."""
    feedback_probability: float = Field(default=0.6, ge=0, le=1)
    """The chance that an episode has a teacher, which is drawn once for the whole episode."""
    temperature: float = Field(default=1.0, gt=0)
    """The temperature at which the student samples. There is no top-k or top-p, so that sampler and trainer
    see one distribution."""
    max_turn_tokens: int = Field(default=8192, ge=1)
    """The most tokens that the student may write in one turn."""
    max_episode_tokens: int = Field(default=32768, ge=2)
    """The most tokens in an episode, counting the prompt, all turns and all feedback."""
    margin_notes: bool = False
    """For verdicts, whether a later turn shows each earlier verdict, and the feedback, beside its
    sentence."""


class SamplerConfig(Section):
    backend: Literal["transformers", "vllm", "vllm-server"] = "transformers"
    """What samples the episodes: `transformers` is SOPO's own sampler, `vllm` runs an engine inside each
    rank, and `vllm-server` uses `vllm serve` processes."""
    max_batch: int = Field(default=64, ge=1)
    """The most sequences that each rank decodes at once, or sends to each server at once."""
    cache_gb: float = Field(default=16.0, gt=0)
    """The gigabytes that each rank may use for cached keys and values. Servers have their own."""
    max_gap: float = Field(default=0.0, ge=0)
    """The run stops if the sampler's and the trainer's log-probabilities differ on average by more than this,
    which is a sign of stale weights. If it is 0, the limit is 0.005 in fp32. In bf16 it is 0.1 for vLLM, and
    0.5 for the transformers sampler."""
    vllm_args: dict[str, Any] = Field(default={})
    """Further arguments for the engine of the `vllm` backend. As a flag, give a JSON object."""
    urls: tuple[str, ...] = ()
    """The addresses of the vLLM servers, such as http://127.0.0.1:8001, whose weights training replaces. As a
    flag, separate them with commas."""
    max_lag: int = Field(default=0, ge=0)
    """The number of batches that the servers may sample ahead of the update."""
    api_key_env: str = Field(default="VLLM_API_KEY", pattern=KEY_VARIABLE)
    """The name of the environment variable that holds the servers' key."""
    timeout: float = Field(default=1800.0, gt=0)
    """The most seconds that a server may take over one request."""
    patience: float = Field(default=600.0, ge=0)
    """The most seconds that a server may be down before the run stops."""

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
    function: str = Field(default="f1", pattern=f"^({'|'.join(SHIPPED_REWARDS)}|{_FUNCTION})$")
    """The reward of a turn: its span `f1`, the `additive` reward whose sum over rows follows the benchmark's
    F1, or your own `module:function`."""
    advantage: str = Field(default="auto", pattern=f"^({'|'.join(SHIPPED_ADVANTAGES)}|{_FUNCTION})$")
    """How rewards become advantages: `paper` gives one to an episode, `turn` gives one to each turn, and
    `module:function` is your own. `auto` is `paper`, or `turn` with the additive reward."""
    discount: float = Field(default=0.1, ge=0, le=1)
    """Under the `turn` advantage, a later turn's reward is multiplied by this factor once for each turn of
    delay."""
    rescue: float = Field(default=0.0, ge=0)
    """The weight with which a revised answer is also learnt as if it had been the first. If it is left at 0,
    `sopo-rescue` uses 0.1."""
    turns: Literal["mean", "last"] = "mean"
    """Whether an episode's reward is the mean of its turns' rewards or that of its last turn."""
    scaling: Literal["centred", "plain", "after", "none"] = "centred"
    """Where the factor that penalises further turns applies: to the reward's part above 0.5 (`centred`), to
    all of it (`plain`), to the advantage (`after`), or nowhere (`none`)."""
    turn_penalty: float = Field(default=0.2, ge=0, le=1)
    """That factor starts at 1, and falls by this much with each further turn."""
    min_scale: float = Field(default=0.1, gt=0, le=1)
    """That factor never falls below this value."""
    weight_by_tokens: bool = False
    """Whether a group's mean and standard deviation are weighted by each episode's trained tokens, as in the
    authors' release."""
    clean_weight: float = Field(default=0.5, ge=0)
    """Under `capo`, the advantages of examples with no gold span are multiplied by this."""

    @property
    def advantage_name(self) -> str:
        """The advantage that is used. Dividing by a group's spread would undo the additive reward's sum."""
        if self.advantage != "auto":
            return self.advantage
        return "turn" if self.function == "additive" else "paper"

    @property
    def own_functions(self) -> list[str]:
        """The names of the user's own reward and advantage functions."""
        return [name for name in (self.function, self.advantage) if ":" in name]


class LossConfig(Section):
    clip: float = Field(default=0.4, gt=0, lt=1)
    """The policy ratio is clipped to 1 plus or minus this, which matters only if `train.updates_per_batch` is
    above 1."""
    kl: float = Field(default=0.0, ge=0)
    """The weight of the KL penalty against the model that RL starts from."""
    sequence_mask: Literal["sampler", "update"] = "sampler"
    """Which probability ratio can mask a whole episode. `sampler` is trainer over sampler. `update` is new
    over old, as in the authors' release, and masks nothing unless `train.updates_per_batch` is above 1."""
    min_sequence_ratio: float = Field(default=0.97, ge=0, lt=1)
    """An episode is masked if the geometric mean of that ratio over its tokens is below this."""
    max_sequence_ratio: float = Field(default=1.1, gt=1)
    """An episode is also masked if that mean is above this."""
    max_token_ratio: float = Field(default=5.0, gt=1)
    """A single token is masked if its probability ratio, trainer over sampler, is above this."""


class TrainConfig(Section):
    method: Literal["sopo", "sopo-rescue", "grpo", "capo"] = "sopo"
    """The RL method: `sopo` is the paper's, `sopo-rescue` also learns revisions as first answers, and `grpo`
    and `capo` use no teacher."""
    steps: int = Field(default=632, ge=0)
    """The number of RL steps. Raise it to go on with a finished run."""
    max_flops: float = Field(default=0.0, ge=0)
    """RL ends early once it has cost this many FLOPs; 0 sets no limit."""
    stop_at_f1: float = Field(default=0.0, ge=0, le=1)
    """RL ends early once the validation span F1 reaches this fraction; 0 sets no limit."""
    prompts_per_step: int = Field(default=64, ge=1)
    """The number of prompts in a step, over all ranks, each of which gives one group of episodes."""
    learning_rate: float = Field(default=1e-6, gt=0)
    """The learning rate of RL, which is constant after the warm-up."""
    updates_per_batch: int = Field(default=1, ge=1)
    """The number of optimiser steps that are taken on each batch of episodes."""
    refill_rounds: int = Field(default=0, ge=0)
    """The number of times that a step may draw new prompts in place of its tied groups."""
    max_idle_steps: int = Field(default=10, ge=1)
    """The run stops after this many steps in a row that had nothing to learn from."""

    @property
    def early_limits(self) -> dict[str, float]:
        """The settings that may end RL before its last step, where they are set."""
        limits = {"max_flops": self.max_flops, "stop_at_f1": self.stop_at_f1}
        return {name: value for name, value in limits.items() if value}


class LearnerConfig(Section):
    zero_stage: int = Field(default=2, ge=0, le=3)
    """DeepSpeed's ZeRO stage, which decides how much of the training state is sharded over the ranks."""
    offload_optimizer: bool = False
    """Whether the optimiser's state and the gradients are kept in host memory. ZeRO stages 0 and 1 then run
    as stage 2."""
    micro_batch_tokens: int = Field(default=8192, ge=1)
    """The most tokens in a forward pass. Where a group's longest episode needs more room, the limit rises to
    1.25 times its length."""
    gradient_checkpointing: bool = True
    """Whether activations are computed again in the backward pass, which saves memory."""
    checkpointed_share: float = Field(default=1.0, gt=0, le=1)
    """The share of the layers that do so. A smaller share is faster, and needs more memory."""
    frozen_layers: int = Field(default=0, ge=0)
    """This many of the lowest layers are not trained, and then neither is the embedding. They need no
    backward pass."""
    warmup_share: float = Field(default=0.01, ge=0, le=1)
    """The share of a stage's steps over which the learning rate rises to its peak."""
    weight_decay: float = Field(default=0.05, ge=0)
    """AdamW's weight decay, which applies only to matrices."""
    max_grad_norm: float = Field(default=1.0, gt=0)
    """The gradient is scaled down if its norm is above this."""


class LoraConfig(Section):
    rank: int = Field(default=0, ge=0)
    """The rank of the LoRA adapters on every linear layer but the head; 0 trains all the weights."""
    alpha: float = Field(default=32.0, gt=0)
    """An adapter's output is multiplied by this value divided by the rank."""


class OpenRlhfConfig(Section):
    nodes: int = Field(default=1, ge=1)
    """The number of nodes that train under `--engine openrlhf`."""
    gpus_per_node: int = Field(default=8, ge=1)
    """The number of GPUs that train on each of those nodes."""
    engines: int = Field(default=0, ge=0)
    """The number of vLLM engines, each on a further GPU; with 0, the engines share the training GPUs."""
    flags: str = ""
    """Further flags for OpenRLHF's `train_ppo_ray`, written as on a command line."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if any(word.startswith("--logger.wandb.k") for word in shlex.split(self.flags)):
            raise ValueError("openrlhf.flags is stored and printed, so it may hold no --logger.wandb.key")
        return self


class EvalConfig(Section):
    every: int = Field(default=20, ge=0)
    """The number of RL steps between validations, which keep the best model; 0 keeps the last model."""
    validation_rows: int = Field(default=0, ge=0)
    """Validation uses a fixed sample of this many rows; 0 uses them all."""
    error_share: float = Field(default=0.0, ge=0, lt=1)
    """The share of real responses that hold an error. When a tagger's threshold is chosen, the validation
    rows are weighted to have this share; 0 takes them as they are."""
    test_rows: int = Field(default=0, ge=0)
    """The final scores use a fixed sample of this many held-out rows; 0 uses them all."""
    split: Literal["test", "validation"] = "test"
    """The split on which the final scores are taken. `validation` keeps the test rows unseen while you choose
    settings."""
    base: bool = True
    """Whether the starting model is scored on the held-out rows too."""
    earlier: str = ""
    """Labelled data that the starting model was good at. The scores on it show what training forgets, and a
    tuned tagger is kept only if they do not clearly fall."""
    temperature: float = Field(default=0.0, ge=0)
    """The temperature of written answers in validation and on the held-out rows; 0 is greedy."""


class CheckpointConfig(Section):
    every: int = Field(default=20, ge=1)
    """The most steps between checkpoints. A run with slow steps saves after each one."""
    keep: int = Field(default=2, ge=1)
    """The number of the latest checkpoints that are kept."""
    keep_all_best: bool = False
    """Whether every model that was once the best on validation is kept, so that runs can be compared at equal
    cost."""


class LogConfig(Section):
    tensorboard: bool = False
    """Whether TensorBoard events are written to `tensorboard/` in the run folder."""
    wandb_project: str = ""
    """The Weights & Biases project to which metrics are sent; if it is empty, none are sent."""
    group: str = ""
    """The Weights & Biases group, which with the seed also names the run. A sweep sets it to the variant's
    name."""
