"""Opens a detector as a chat: a folder, a hub id, or a model behind an endpoint."""

import re
from dataclasses import dataclass, field
from typing import get_args

from sopo.config import VARIABLE_NAME, Precision, SamplerConfig, StudentConfig, TeacherConfig, check_url
from sopo.core.chat import Chat
from sopo.core.console import say
from sopo.core.errors import InputError
from sopo.core.files import Row
from sopo.core.prompts import student_prompt
from sopo.core.verdicts import UNTUNED_THRESHOLD
from sopo.models.card import ModelCard, read_card
from sopo.rl.sampling import Sampler

DEFAULT_MAX_TOKENS = 8192
SAMPLERS = ("transformers", "vllm")


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    model: str
    base_url: str | None = None
    prompt: str | None = None
    max_tokens: int | None = None
    temperature: float = 0.0
    seed: int = 1
    precision: Precision = "auto"
    api_key_env: str = "OPENAI_API_KEY"
    concurrency: int = 32
    timeout: float = 600.0
    cache_gb: float = 8.0
    sampler: str = "transformers"
    vllm_args: Row = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.base_url is not None:
            try:
                check_url(self.base_url)
            except ValueError as error:
                raise InputError(str(error)) from None
        faults = {
            "the model needs a name": not self.model,
            "give the name of an environment variable, not the key itself": not re.match(
                VARIABLE_NAME, self.api_key_env
            ),
            "--sampler vllm starts an engine here; a running server needs only --base-url": (
                self.sampler == "vllm" and self.base_url
            ),
            "--vllm-args needs --sampler vllm": self.sampler != "vllm" and self.vllm_args,
            f"sampler must be one of {', '.join(SAMPLERS)}": self.sampler not in SAMPLERS,
            "precision must be auto, fp32 or bf16": self.precision not in get_args(Precision),
            "temperature cannot be negative": not self.temperature >= 0,
        }
        for name in ("max_tokens", "concurrency", "timeout", "cache_gb"):
            faults[f"{name} must be above 0"] = (value := getattr(self, name)) is not None and not value > 0
        if fault := next((fault for fault, holds in faults.items() if holds), None):
            raise InputError(fault)


def find_card(options: ModelOptions) -> ModelCard:
    """The options first, then what the model was trained with, then the defaults."""
    card, prompt = read_card(options.model, from_hub=options.base_url is None), options.prompt
    answer = card.answer if card else "quotes"
    if answer == "verdicts" and options.base_url:
        raise InputError(
            f"{options.model} gives a verdict at each sentence's end, which a chat endpoint cannot; "
            "leave out --base-url, and for speed pass --sampler vllm"
        )
    if not (card or prompt):
        prompt = StudentConfig().prompt
        say(f"{options.model} carries no prompt of its own; using `{prompt}` (see --prompt)")
    if prompt and "{{" not in prompt:
        prompt = student_prompt(prompt, answer).text
    return ModelCard(
        prompt=prompt or (card.prompt if card else ""),
        thinking=card.thinking if card else True,
        max_tokens=options.max_tokens or (card.max_tokens if card else DEFAULT_MAX_TOKENS),
        answer=answer,
        threshold=card.threshold if card else UNTUNED_THRESHOLD,
    )


def open_chat(options: ModelOptions, card: ModelCard, answer_share: float = 0.0) -> Chat:
    # Imported here: an endpoint needs no torch.
    if options.base_url:
        from sopo.models.remote_chat import RemoteChat

        shared = ("model", "base_url", "api_key_env", "temperature", "concurrency", "timeout")
        values = {name: getattr(options, name) for name in shared}
        config = TeacherConfig(backend="openai", max_tokens=card.max_tokens, patience=0, **values)
        return RemoteChat(config, card.thinking)
    from sopo.engines.loading import load_renderer
    from sopo.models.local_chat import LocalChat

    renderer = load_renderer(options.model, card.thinking)
    sampler = open_sampler(options)
    return LocalChat(renderer, sampler, card.max_tokens, options.temperature, answer_share=answer_share)


def open_judge(options: ModelOptions, max_tokens: int) -> Chat:
    # A local model is told not to think. OpenAI's API would refuse that setting.
    return open_chat(options, ModelCard(prompt="", thinking=bool(options.base_url), max_tokens=max_tokens))


def open_sampler(options: ModelOptions) -> Sampler:
    limits = SamplerConfig(max_batch=options.concurrency, cache_gb=options.cache_gb)
    if options.sampler == "vllm":
        from sopo.engines.ranks import join_ranks
        from sopo.engines.sampling.vllm_engine import VllmSampler

        limits = limits.model_copy(update={"backend": "vllm", "vllm_args": options.vllm_args})
        return VllmSampler(options.model, options.precision, limits, join_ranks())
    from sopo.engines.sampling.sampler import TransformersSampler

    return TransformersSampler(options.model, options.precision, limits)
