"""The settings of `sopo generator`: a training config with further sections."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from sopo.config import (
    DEFAULT_DETECTOR,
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
    """The generators to train, each named METHOD-REWARD. The methods are grpo, unscaled and offline, and the
    rewards are precision, f1_at_k and relevant_f1_at_k."""
    prompt: str = "answer"
    """The generator's prompt: `answer`, `answer-brief`, `from-memory` or the path of a prompt file. It must
    show the context or the question."""
    claims: Literal["sentences", "judge"] = "sentences"
    """Whether an answer's claims are its `sentences`, or are listed by the training `judge`, which must then
    be a chat model."""
    k: int = Field(default=0, ge=0)
    """The number of supported claims that earns full recall; 0 takes the median number of claims in the base
    model's samples."""
    must_finish: bool = True
    """Whether an answer that is cut off earns a reward of 0. Without this, F1@K can teach the generator never
    to end."""
    must_inform: bool = True
    """Whether a supported claim needs two words of the context for its full credit, so that an echo of the
    question earns nothing. One word earns half. Common words do not count, nor those of the question or an
    earlier claim. Turn it off if the answers are in another language than the contexts."""
    base_prompts: int = Field(default=256, ge=1)
    """The number of training prompts for which the base model samples a group, to set K and to train the
    offline families."""


class JudgeSection(EndpointConfig):
    kind: Literal["detector", "chat"] = "detector"
    """The kind of judge: a `detector` is anything that `sopo detect --model` takes, and a `chat` model
    answers yes or no."""
    model: str = Field(default=DEFAULT_DETECTOR, min_length=1)
    """The judge's model, as a Hugging Face id, a folder, or the name that the endpoint serves."""
    prompt: str = ""
    """The prompt of a detector; by default it is the one that was saved with the model."""
    max_tokens: int = Field(default=0, ge=0)
    """The most tokens in a reply; 0 means a detector's own limit, or 4096 for a chat judge."""
    cache_gb: float = Field(default=8.0, gt=0)
    """The gigabytes for the cached keys and values of a language model that is loaded in this process."""
    patience: float = Field(default=600.0, ge=0)
    """The most seconds that an endpoint which has once answered may be down or busy before the run stops."""
    max_failures: int = Field(default=32, ge=1)
    """Training stops after this many answers in a row get no verdict. The final comparison stops after this
    many failed requests in a row."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.base_url:
            check_url(self.base_url)
        if self.kind == "chat" and (self.prompt or self.model in (DEFAULT_DETECTOR, "word-overlap")):
            raise ValueError("a chat judge needs a chat model, and takes no prompt")
        return self


class SecondJudgeSection(JudgeSection):
    model: str = Field(default="word-overlap", min_length=1)
    """The model of the second judge, which is used only in the final comparison. It must differ from the
    training judge's."""


class DpoSection(Section):
    steps: int = Field(default=32, ge=1)
    """The number of DPO steps of an offline family. If the config has an `[sft]` section, supervised training
    on the best samples comes first."""
    pairs_per_step: int = Field(default=16, ge=1)
    """The number of pairs in a step, over all ranks. A pair is one prompt's best and worst sample."""
    learning_rate: float = Field(default=1e-6, gt=0)
    """The peak learning rate of DPO, which falls linearly after the warm-up."""
    beta: float = Field(default=0.1, gt=0)
    """The higher this is, the closer the model stays to the one that DPO starts from."""


class FactualityConfig(Config):
    factuality: FactualitySection = FactualitySection()
    judge: JudgeSection = JudgeSection()
    second_judge: SecondJudgeSection = SecondJudgeSection()
    dpo: DpoSection = DpoSection()

    @property
    def families(self) -> list[Family]:
        families = []
        for name in dict.fromkeys(self.factuality.families):
            method, _, reward = name.partition("-")
            families.append(Family(method, reward))
        return families

    def stage(self, family: Family) -> Config:
        """Returns the config of a family's run. It leaves out what only the audit reads, which may change."""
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
        if any(family.method not in METHODS or family.reward not in REWARDS for family in self.families):
            raise ValueError(
                "each of factuality.families is METHOD-REWARD, such as grpo-precision; the methods are "
                f"{', '.join(METHODS)}, and the rewards {', '.join(REWARDS)}"
            )
        if not self.train.steps and any(family.method != "offline" for family in self.families):
            raise ValueError("an on-policy family needs train.steps above 0")
        if self.factuality.claims == "judge" and self.judge.kind != "chat":
            raise ValueError("factuality.claims can be judge only if judge.kind is chat")
        if self.judge.model == self.second_judge.model:
            raise ValueError("second_judge must be another model than judge")
        samplers = [server_root(url) for url in self.sampler.urls]
        if any(server_root(judge.base_url) in samplers for judge in (self.judge, self.second_judge)):
            raise ValueError("a judge's base_url is one of sampler.urls, whose weights training replaces")
        if self.sampler.backend == "vllm":
            raise ValueError(
                "a vLLM engine lasts as long as its process, and each family needs a new one; "
                "set sampler.backend to transformers or vllm-server"
            )
        if not self.student.form.writes_text:
            raise ValueError("a generator writes its answers, so student.answer does not apply")
        if self.reward != Config().reward:
            raise ValueError(
                "[reward] does not apply; factuality.families names the reward and the advantage"
            )
        if self.sft and (self.sft.dialogues or self.sft.reuse or self.sft.eval_every):
            raise ValueError(
                "[sft] learns the base's best samples, and takes no dialogues, reuse or eval_every"
            )
        return self
