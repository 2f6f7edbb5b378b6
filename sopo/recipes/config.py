"""The recipes' configurations: a training config with further sections."""

from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from sopo.config import (
    Config,
    JudgeConfig,
    RolloutConfig,
    SamplerConfig,
    Section,
    server_root,
)


class RecipeConfig(Config):
    entailment: JudgeConfig = JudgeConfig()

    @model_validator(mode="after")
    def _judges_stay_frozen(self) -> Self:
        for name, section in self:
            if isinstance(section, JudgeConfig) and server_root(section.base_url) in map(
                server_root, self.sampler.urls
            ):
                raise ValueError(f"{name}.base_url is one of sampler.urls, whose weights training replaces")
        return self

    def stage(self, **changes: Any) -> Config:
        """The plain config of one stage. A dict changes part of a section."""
        values = self.model_dump(include=set(Config.model_fields))
        for name, change in changes.items():
            values[name] = (values[name] or {}) | change if isinstance(change, dict) else change
        return Config.model_validate(values)


class SelfPlaySection(Section):
    rounds: int = Field(default=3, ge=1)
    """Raise it to go on with a finished run."""
    faithful: str = ""
    """A file of faithful responses with their contexts. Without it, the training rows that have no span."""
    labelled_rows: int = Field(default=0, ge=0)
    """Size of a fixed sample of the training rows whose labels are used; 0 is all of them."""
    rewrites: int = Field(default=2048, ge=1)
    """Responses that the generator rewrites for the detector in each round."""
    detector_samples: int = Field(default=4, ge=1)
    """The frozen detector's answers to each rewrite, if it writes quotes."""
    max_changed_share: float = Field(default=0.5, gt=0, lt=1)
    """A rewrite that drops or adds more than this share of the words is trivial."""
    planted_share: float = Field(default=0.5, gt=0, le=1)
    """Of the detector's prompts."""
    faithful_share: float = Field(default=0.2, ge=0, lt=1)
    """Of the same; labelled rows make up the rest."""
    twin_share: float = Field(default=0.0, ge=0, le=1)
    """Of the faithful ones: planted responses again, with a context that holds the new sentence."""
    control: bool = False
    """Also train a detector for as many steps, with labelled hallucinations in place of planted ones."""
    untrained_control: bool = False
    """And one on what the generator plants before its RL, which shows what that adds."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.planted_share + self.faithful_share > 1:
            raise ValueError("planted_share and faithful_share add up to more than 1")
        return self


class GeneratorConfig(Section):
    model: str = ""
    """Where it starts; by default `student.model`."""
    prompt: str = "plant"
    """`plant`, `plant-brief`, `plant-sentence` or the path of a prompt file."""
    writes: Literal["response", "sentence"] = "response"
    """A `response` with a few words changed, or one `sentence` to add or to put in another's place."""
    steps: int = Field(default=50, ge=1)
    """GRPO steps a round."""
    prompts_per_step: int = Field(default=16, ge=1)
    """Groups sampled a step."""
    learning_rate: float = Field(default=1e-6, gt=0)
    """Constant after the warm-up."""
    max_tokens: int = Field(default=4096, ge=1)
    """Tokens a rewrite, with any reasoning."""
    swap_steps: int = Field(default=0, ge=0)
    """Steps of a cold start on swapped words, for a model too small to follow the prompt."""
    swap_learning_rate: float = Field(default=1e-4, gt=0)
    """That cold start's peak rate."""


class SelfPlayConfig(RecipeConfig):
    selfplay: SelfPlaySection = SelfPlaySection()
    generator: GeneratorConfig = GeneratorConfig()

    @property
    def validates(self) -> bool:
        return bool(self.eval.every) or self.student.answer != "quotes"  # the others need a threshold

    @property
    def rows_a_round(self) -> int:
        if self.sft and self.student.answer == "tags":
            return self.sft.steps * self.sft.batch_size
        return self.train.steps * self.train.prompts_per_step

    def detector_stage(self, **changes: Any) -> Config:
        """A tagger samples nothing, so those sections are then the generator's alone."""
        unused = {"sampler": SamplerConfig(), "rollout": RolloutConfig()}
        return self.stage(**changes, **(unused if self.student.answer == "tags" else {}))

    @model_validator(mode="after")
    def _suits_tagger(self) -> Self:
        try:
            self.detector_stage()
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return self

    @model_validator(mode="after")
    def _playable(self) -> Self:
        is_tagger, generator = self.student.answer == "tags", self.generator
        faults = {
            "train.steps, the detector's steps a round, must be 1 or more": not self.rows_a_round,
            "a tagger takes sft.steps a round, so set sft.epochs to 0": is_tagger
            and self.sft
            and self.sft.epochs,
            "a tagger writes nothing, so name a generator.model": is_tagger and not generator.model,
            "a detector that gives verdicts needs the [sft] cold start": self.student.answer == "verdicts"
            and not self.sft,
            "generator.max_tokens must be below rollout.max_episode_tokens": (
                generator.max_tokens >= self.rollout.max_episode_tokens
            ),
            "generator.writes sentence goes with generator.prompt plant-sentence, or one of your own": (
                generator.prompt in ("plant", "plant-brief")
                if generator.writes == "sentence"
                else generator.prompt == "plant-sentence"
            ),
            "selfplay.twin_share needs generator.writes sentence": self.selfplay.twin_share
            and generator.writes != "sentence",
            "generator.swap_steps teach it to write a response": generator.swap_steps
            and generator.writes == "sentence",
            "one vLLM engine serves every stage, so the generator and the detector need one base model; "
            "leave out generator.model and student.layers, or use vllm-server": self.sampler.backend == "vllm"
            and not is_tagger
            and (generator.model or self.student.layers),
            "sft.reuse does not apply; to start from a trained detector, make it student.model, "
            "leave out [sft] and set generator.model": self.sft and self.sft.reuse,
        }
        if fault := next((fault for fault, holds in faults.items() if holds), None):
            raise ValueError(fault)
        return self


class BtpropSection(Section):
    claims: str = ""
    """A file of claims. Without it, the sentences of the responses in `data.source`."""
    corpus: str = ""
    """A file of pages, or a folder of .txt and .md files. Without it, the passages in `data.source`."""
    pages: int = Field(default=3, ge=1)
    """Pages of evidence a claim."""
    depth: int = Field(default=2, ge=1, le=3)
    """Levels below the claim."""
    kinds: tuple[Literal["decomposition", "premises", "paraphrases"], ...] = Field(
        default=("decomposition", "premises", "paraphrases"), min_length=1
    )
    """The children that are asked for; comma-separated as a flag."""
    variants: int = Field(default=3, ge=1)
    """Paraphrases asked for, and the most premises that are used."""
    contradictions: bool = False
    """Keep children that contradict their parent. A small entailment model's are mostly its own mistakes."""
    trained: str = ""
    """For `score`: the folder of a `train` run, whose generator, emissions and blend are used."""
    fit_emissions: bool = True
    """False takes the published table of emissions, which was made for another judge."""
    penalty: float = Field(default=0.1, ge=0)
    """Off the reward for each unrelated, identical, surplus or missing paraphrase."""
    train_claims: int = Field(default=0, ge=0)
    """Size of a fixed sample of the training claims; 0 is all of them."""
    balance: bool = False
    """Make each part half true and half false claims, by leaving some out."""


class BtpropConfig(RecipeConfig):
    judge: JudgeConfig = JudgeConfig()
    btprop: BtpropSection = BtpropSection()
