"""The settings of `sopo generator`: a training config with further sections."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from sopo.config import (
    DEFAULT_DETECTOR,
    KEY_VARIABLE,
    Config,
    EndpointConfig,
    Section,
    check_url,
    server_root,
)

METHODS = ("grpo", "unscaled", "offline")
REWARDS = ("precision", "f1_at_k", "relevant_f1_at_k")


class Family(NamedTuple):
    method: str
    reward: str

    @property
    def name(self) -> str:
        return f"{self.method}-{self.reward}"


class FactualitySection(Section):
    families: tuple[str, ...] = Field(default=("grpo-f1_at_k",), min_length=1)
    """Each is grpo, unscaled or offline, a hyphen, and precision, f1_at_k or relevant_f1_at_k."""
    prompt: str = "answer"
    """`answer`, `answer-brief` or the path of a prompt file."""
    claims: Literal["sentences", "judge"] = "sentences"
    """`judge` has the training judge list an answer's claims, which takes a chat judge."""
    k: int = Field(default=0, ge=0)
    """Supported claims for full recall; 0 is the median count of claims in the base model's samples."""
    base_prompts: int = Field(default=256, ge=1)
    """Training prompts of which the base model samples a group, for K and for the offline families."""


class JudgeSection(EndpointConfig):
    kind: Literal["detector", "chat"] = "detector"
    """A `detector` is anything that `sopo detect --model` takes; a `chat` model answers yes or no."""
    model: str = Field(default=DEFAULT_DETECTOR, min_length=1)
    """Hugging Face id, folder, or the name that the endpoint serves."""
    base_url: str = ""
    """The endpoint, usually ending in `/v1`. Without it, the model is loaded here."""
    api_key_env: str = Field(default="", pattern=KEY_VARIABLE)
    """The environment variable with the key. Without it, only api.openai.com gets one: OPENAI_API_KEY."""
    prompt: str = ""
    """A detector's; by default the one saved with it."""
    max_tokens: int = Field(default=0, ge=0)
    """Tokens a reply; 0 is a detector's own limit, and 4096 for a chat judge."""
    concurrency: int = Field(default=32, ge=1)
    """Calls at once on each rank."""
    cache_gb: float = Field(default=8.0, gt=0)
    """Memory for the keys and values of a language model that is loaded here."""
    patience: float = Field(default=600.0, ge=0)
    """Seconds that an endpoint which has answered may be down or busy before the run stops."""
    max_failures: int = Field(default=32, ge=1)
    """Answers in a row with no verdict that stop the run. In the audit, failed requests in a row."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.base_url:
            check_url(self.base_url)
        if self.kind == "chat" and (self.prompt or self.model in (DEFAULT_DETECTOR, "word-overlap")):
            raise ValueError("a chat judge needs a chat model, and takes no prompt")
        return self


class SecondJudgeSection(JudgeSection):
    model: str = Field(default="word-overlap", min_length=1)
    """The judge that only the audit asks."""


class DpoSection(Section):
    steps: int = Field(default=32, ge=1)
    """Optimiser steps of an offline family, after any `[sft]` on the best samples."""
    pairs_per_step: int = Field(default=16, ge=1)
    """Pairs of a prompt's best and worst sample, over all ranks."""
    learning_rate: float = Field(default=1e-6, gt=0)
    """Peak rate; it falls linearly after the warm-up."""
    beta: float = Field(default=0.1, gt=0)
    """The higher, the closer the model stays to the one that DPO starts from."""


class FactualityConfig(Config):
    factuality: FactualitySection = FactualitySection()
    judge: JudgeSection = JudgeSection()
    second_judge: SecondJudgeSection = SecondJudgeSection()
    dpo: DpoSection = DpoSection()

    @property
    def families(self) -> list[Family]:
        return [Family(*name.partition("-")[::2]) for name in dict.fromkeys(self.factuality.families)]

    def stage(self, family: Family) -> Config:
        """The plain config of a family's run. What only the audit reads is left out, so it may change."""
        values = self.model_dump(include=set(Config.model_fields) - {"eval", "teacher"})
        values["rollout"]["max_turns"], values["train"]["method"] = 1, "grpo"
        # Over one turn, credit by turn is the reward less its group's mean.
        values["reward"] = {"advantage": "turn" if family.method == "unscaled" else "paper"}
        if family.method == "offline":
            values["train"]["steps"] = self.dpo.steps
        else:
            values["sft"] = None
        return Config.model_validate(values)

    @model_validator(mode="after")
    def _trainable(self) -> Self:
        judges, families = (self.judge, self.second_judge), self.families
        faults = {
            f"each of factuality.families is METHOD-REWARD, such as grpo-precision; the methods are "
            f"{', '.join(METHODS)}, and the rewards {', '.join(REWARDS)}": any(
                family.method not in METHODS or family.reward not in REWARDS for family in families
            ),
            "an on-policy family needs train.steps above 0": not self.train.steps
            and any(family.method != "offline" for family in families),
            "factuality.claims can be judge only if judge.kind is chat": self.factuality.claims == "judge"
            and self.judge.kind != "chat",
            "second_judge must be another model than judge": self.judge.model == self.second_judge.model,
            "a judge's base_url is one of sampler.urls, whose weights training replaces": any(
                server_root(judge.base_url) in map(server_root, self.sampler.urls) for judge in judges
            ),
            "a vLLM engine lasts as long as its process, and each family needs a new one; "
            "set sampler.backend to transformers or vllm-server": self.sampler.backend == "vllm",
            "a generator writes its answers, so student.answer does not apply": self.student.answer
            != "quotes",
            "[reward] does not apply; factuality.families names the reward and the advantage": self.reward
            != Config().reward,
            "[sft] learns the base's best samples, and takes no dialogues, reuse or eval_every": self.sft
            and (self.sft.dialogues or self.sft.reuse or self.sft.eval_every),
        }
        if fault := next((fault for fault, holds in faults.items() if holds), None):
            raise ValueError(fault)
        return self
