"""The one description of a frozen model: a folder, a hub id, or a name that an endpoint serves."""

import re
from dataclasses import dataclass, field, replace
from typing import Self, get_args

from sopo.config import DEFAULT_DETECTOR, KEY_VARIABLE, Precision, check_url
from sopo.core.chat import Bill
from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.models.cache import ReplyCache
from sopo.models.served import Served

DEFAULT_MAX_TOKENS = 8192
SAMPLERS = ("transformers", "vllm")


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    model: str
    base_url: str | None = None
    prompt: str | None = None
    max_tokens: int | None = None
    temperature: float = 0.0
    seed: int = 1
    precision: Precision = "auto"
    api_key_env: str = ""
    concurrency: int = 32
    timeout: float = 600.0
    cache_gb: float = 8.0
    sampler: str = "transformers"
    vllm_args: JsonObject = field(default_factory=dict)
    threshold: float | None = None  # None is the model's own
    top_k: int = 0
    thinking: bool = True
    answer_share: float = 0.0  # of a local model's window, which a prompt must leave free
    raises_limit: bool = False  # whether an endpoint gets more tokens when its thinking uses them up
    retries: int = 4
    headers: dict[str, str] = field(default_factory=dict)
    extra_body: JsonObject = field(default_factory=dict)  # None leaves a field out
    patience: float = 0.0  # seconds that an endpoint may be down
    has_answered: bool = False  # until it has, it may be a wrong address, and is not waited for
    cache: ReplyCache | None = None
    bill: Bill | None = None  # where an endpoint's tokens are totalled
    served: Served | None = None  # what the endpoint was when this job began
    chosen: frozenset[str] = frozenset()  # the user's own options, which no default or endpoint overrides

    def __post_init__(self) -> None:
        if self.base_url is not None:
            try:
                check_url(self.base_url)
            except ValueError as error:
                raise InputError(str(error)) from None
        is_default, is_variable = self.model == DEFAULT_DETECTOR, re.match(KEY_VARIABLE, self.api_key_env)
        faults = {
            "the model needs a name": not self.model,
            "with a base_url, name the model that it serves": self.base_url and is_default,
            "give the name of an environment variable, not the key itself": not is_variable,
            "--sampler vllm starts an engine here; a running server needs only --base-url": (
                self.sampler == "vllm" and self.base_url
            ),
            "--vllm-args needs --sampler vllm": self.sampler != "vllm" and self.vllm_args,
            f"sampler must be one of {', '.join(SAMPLERS)}": self.sampler not in SAMPLERS,
            "precision must be auto, fp32 or bf16": self.precision not in get_args(Precision),
            "headers and extra_body need a base_url": (self.headers or self.extra_body) and not self.base_url,
            "retries cannot be negative": self.retries < 0,
            "threshold must be from 0 to 1": not 0 <= (self.threshold or 0) <= 1,
            "temperature cannot be negative": not self.temperature >= 0,
        }
        for name in ("max_tokens", "concurrency", "timeout", "cache_gb"):
            faults[f"{name} must be above 0"] = (value := getattr(self, name)) is not None and not value > 0
        if fault := next((fault for fault, holds in faults.items() if holds), None):
            raise InputError(fault)

    def as_judge(self) -> Self:
        """A local judge is told not to think. OpenAI's API would refuse that setting."""
        return replace(self, thinking=bool(self.base_url))
