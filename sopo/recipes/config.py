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

# What each shipped prompt asks self-play's generator to write.
_WRITTEN_FOR = {
    "plant": "response",
    "plant-brief": "response",
    "plant-sentence": "sentence",
    "plant-gap": "gap",
}


class RecipeConfig(Config):
    entailment: JudgeConfig = JudgeConfig()

    @model_validator(mode="after")
    def _judges_stay_frozen(self) -> Self:
        samplers = [server_root(url) for url in self.sampler.urls]
        for name, section in self:
            if isinstance(section, JudgeConfig) and server_root(section.base_url) in samplers:
                raise ValueError(f"{name}.base_url is one of sampler.urls, whose weights training replaces")
        return self

    def stage(self, **changes: Any) -> Config:
        """Returns the training config of one stage. A change that is a dict replaces part of a section."""
        values = self.model_dump(include=set(Config.model_fields))
        for name, change in changes.items():
            if isinstance(change, dict):
                values[name] = (values[name] or {}) | change
            else:
                values[name] = change
        return Config.model_validate(values)


class SelfPlaySection(Section):
    rounds: int = Field(default=3, ge=1)
    """The number of rounds, each of which trains the generator and then the detector. Raise it to go on with
    a finished run."""
    faithful: str = ""
    """A file of faithful responses with their contexts. Without it, the training rows that have no span are
    used."""
    labelled_rows: int = Field(default=0, ge=0)
    """The labels of a fixed sample of this many training rows are used; 0 uses them all."""
    rewrites: int = Field(default=2048, ge=1)
    """The number of responses that the generator rewrites for the detector in each round."""
    detector_samples: int = Field(default=4, ge=1)
    """The number of answers that the frozen detector gives to each rewrite, if it writes quotes."""
    max_changed_share: float = Field(default=0.5, gt=0, lt=1)
    """A rewrite counts as trivial, and is penalised, if it drops or adds more than this share of the
    words."""
    planted_share: float = Field(default=0.5, gt=0, le=1)
    """The share of the detector's training rows that hold a planted hallucination."""
    faithful_share: float = Field(default=0.2, ge=0, lt=1)
    """The share of the detector's training rows that are faithful. Labelled rows make up the rest."""
    twin_share: float = Field(default=0.0, ge=0, le=1)
    """The share of those faithful rows that are twins. A twin is a planted response whose new sentence has
    also been added to the context, so that it is supported."""
    control: bool = False
    """Whether a second detector is trained for as many steps, with labelled hallucinations in place of
    planted ones."""
    untrained_control: bool = False
    """Whether a further detector is trained on what the generator plants before its RL, which shows what that
    RL adds."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.planted_share + self.faithful_share > 1:
            raise ValueError("planted_share and faithful_share add up to more than 1")
        return self


class GeneratorConfig(Section):
    model: str = ""
    """The model that the generator starts from; by default it is `student.model`."""
    prompt: str = "plant"
    """The generator's prompt: `plant`, `plant-brief`, `plant-sentence`, `plant-gap` or the path of a prompt
    file."""
    writes: Literal["response", "sentence", "gap"] = "response"
    """What the generator writes: the `response` with a few words changed, one `sentence` to add or to put
    in another's place, or its guess at the sentence that is missing from a `gap`."""
    steps: int = Field(default=50, ge=1)
    """The number of the generator's GRPO steps in each round."""
    prompts_per_step: int = Field(default=16, ge=1)
    """The number of prompts in each of those steps."""
    learning_rate: float = Field(default=1e-6, gt=0)
    """The generator's learning rate, which is constant after the warm-up."""
    max_tokens: int = Field(default=4096, ge=1)
    """The most tokens in a rewrite, with any reasoning."""
    swap_steps: int = Field(default=0, ge=0)
    """The number of steps in a cold start, for a model too small to follow the prompt. It learns to swap
    one word of a response, or to fill gaps."""
    swap_learning_rate: float = Field(default=1e-4, gt=0)
    """The peak learning rate of that cold start."""


class SelfPlayConfig(RecipeConfig):
    selfplay: SelfPlaySection = SelfPlaySection()
    generator: GeneratorConfig = GeneratorConfig()

    @property
    def validates(self) -> bool:
        return bool(self.eval.every) or self.student.form.needs_threshold

    @property
    def rows_a_round(self) -> int:
        if self.sft and self.student.form.is_encoder:
            return self.sft.steps * self.sft.batch_size
        return self.train.steps * self.train.prompts_per_step

    def detector_stage(self, **changes: Any) -> Config:
        """Returns the config of a detector's stage."""
        if self.student.form.is_encoder:  # It samples nothing, so these sections are the generator's alone.
            return self.stage(**changes, sampler=SamplerConfig(), rollout=RolloutConfig())
        return self.stage(**changes)

    @model_validator(mode="after")
    def _suits_tagger(self) -> Self:
        try:
            self.detector_stage()
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        return self

    @model_validator(mode="after")
    def _playable(self) -> Self:
        form, generator = self.student.form, self.generator
        if not self.rows_a_round:
            raise ValueError("train.steps, the detector's steps a round, must be 1 or more")
        if form.is_encoder and self.sft and self.sft.epochs:
            raise ValueError("a tagger takes sft.steps a round, so set sft.epochs to 0")
        if form.is_encoder and not generator.model:
            raise ValueError("a tagger writes nothing, so name a generator.model")
        if form.judges_sentences and not self.sft:
            raise ValueError("a detector that gives verdicts needs the [sft] cold start")
        if generator.max_tokens >= self.rollout.max_episode_tokens:
            raise ValueError("generator.max_tokens must be below rollout.max_episode_tokens")

        writes_sentence = generator.writes == "sentence"
        if _WRITTEN_FOR.get(generator.prompt, generator.writes) != generator.writes:
            suited = " or ".join(name for name, kind in _WRITTEN_FOR.items() if kind == generator.writes)
            raise ValueError(
                f"generator.writes {generator.writes} goes with generator.prompt {suited}, or one of your own"
            )
        if self.selfplay.twin_share and not writes_sentence:
            raise ValueError("selfplay.twin_share needs generator.writes sentence")
        if generator.swap_steps and writes_sentence:
            raise ValueError("generator.swap_steps teach it to write a response or to fill a gap")

        if (
            self.sampler.backend == "vllm"
            and not form.is_encoder
            and (generator.model or self.student.layers)
        ):
            raise ValueError(
                "one vLLM engine serves every stage, so the generator and the detector need one base model; "
                "leave out generator.model and student.layers, or use vllm-server"
            )
        if self.sft and self.sft.reuse:
            raise ValueError(
                "sft.reuse does not apply; to start from a trained detector, make it student.model, "
                "leave out [sft] and set generator.model"
            )
        return self


class BtpropSection(Section):
    claims: str = ""
    """A file of claims to check. Without it, the claims are the sentences of the responses in
    `data.source`."""
    corpus: str = ""
    """The evidence, as a file of pages or a folder of .txt and .md files. Without it, the passages in
    `data.source` are used."""
    pages: int = Field(default=3, ge=1)
    """The number of pages of evidence that are retrieved for each claim."""
    whole_contexts: bool = False
    """Whether a page that comes from a row is its whole context. If not, each passage is a page."""
    depth: int = Field(default=2, ge=1, le=3)
    """The number of levels that a tree has below its claim."""
    kinds: tuple[Literal["decomposition", "premises", "paraphrases"], ...] = Field(
        default=("decomposition", "premises", "paraphrases"), min_length=1
    )
    """The kinds of children that the model is asked to write. As a flag, separate them with commas."""
    variants: int = Field(default=3, ge=1)
    """The number of paraphrases that are asked for, which is also the most premises that are used."""
    contradictions: bool = False
    """Whether children that contradict their parent are kept. With a small entailment model, most of those
    are its own mistakes."""
    trained: str = ""
    """For `score`, the folder of a `train` run. Its writer, its fit of the judge's scores and its blend are
    used."""
    fit_emissions: bool = True
    """Whether the distribution of the judge's scores for true and for false claims is fitted to your labels.
    If not, the published table is used, which was made for another judge."""
    penalty: float = Field(default=0.1, ge=0)
    """This much is taken off the reward for each unrelated, identical, surplus or missing paraphrase."""
    train_claims: int = Field(default=0, ge=0)
    """Training uses a fixed sample of this many claims; 0 uses them all."""
    balance: bool = False
    """Whether claims are left out until each part has as many true claims as false ones."""


class BtpropConfig(RecipeConfig):
    judge: JudgeConfig = JudgeConfig()
    btprop: BtpropSection = BtpropSection()
