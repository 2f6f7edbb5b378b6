"""The one description of a frozen model: a folder, a hub id, or a name that an endpoint serves."""

import re
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, get_args

from sopo.config import DEFAULT_DETECTOR, KEY_VARIABLE, EndpointConfig, Precision, check_url
from sopo.core.chat import Bill
from sopo.core.errors import InputError
from sopo.core.files import JsonObject
from sopo.models.cache import ReplyCache
from sopo.models.served import Served

DEFAULT_MAX_TOKENS = 8192
SAMPLERS = ("transformers", "vllm")
_SHARED = EndpointConfig()


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """Which model to use, how it answers, and how to reach it."""

    model: str

    # How it answers. For a detector, None means whatever the model was trained with.
    prompt: str | None = None
    max_tokens: int | None = None
    threshold: float | None = None
    temperature: float = 0.0
    top_k: int = 0
    seed: int = 1
    thinking: bool = True
    chosen: frozenset[str] = frozenset()
    """The options that the user gave. Neither the model's card nor an endpoint may override them."""

    # The options that `EndpointConfig` describes.
    base_url: str | None = None
    api_key_env: str = _SHARED.api_key_env
    concurrency: int = _SHARED.concurrency
    timeout: float = _SHARED.timeout
    retries: int = _SHARED.retries
    headers: dict[str, str] = field(default_factory=dict)
    extra_body: JsonObject = field(default_factory=dict)

    # How a local model runs.
    precision: Precision = "auto"
    cache_gb: float | None = None
    """The gigabytes for keys and values. With None, the device's free memory decides."""
    sampler: str = "transformers"
    vllm_args: JsonObject = field(default_factory=dict)
    answer_share: float = 0.0
    """The share of the model's window that a prompt must leave free for the answer."""

    # What the job that uses the model decides.
    raises_limit: bool = False
    """Whether an endpoint is asked again with more tokens when its thinking uses them all."""
    patience: float = 0.0
    """The seconds that an endpoint may be down before its calls fail."""
    has_answered: bool = False
    """Whether the endpoint is known to work. Until then its address may be wrong, so nothing waits for it."""
    cache: ReplyCache | None = None
    bill: Bill | None = None
    """Where the tokens that an endpoint reports are added up."""
    served: Served | None = None
    """What the endpoint was when the job began."""

    @classmethod
    def of(cls, section: EndpointConfig, **others: Any) -> Self:
        """Return the spec of a teacher's or a judge's config section. `others` take precedence."""
        values = section.model_dump(include={each.name for each in fields(cls)})
        # TOML has no null, so a section leaves these unset with "" or 0.
        for name in values.keys() & {"base_url", "prompt", "max_tokens"}:
            values[name] = values[name] or None
        return cls(**values | others)

    def as_judge(self) -> Self:
        """Return a copy that tells a local model not to think. OpenAI's API would refuse that setting."""
        return replace(self, thinking=bool(self.base_url))

    def __post_init__(self) -> None:
        if not self.model:
            raise InputError("the model needs a name")
        self._check_endpoint()
        self._check_engine()
        self._check_numbers()

    def _check_endpoint(self) -> None:
        if self.base_url is not None:
            try:
                check_url(self.base_url)
            except ValueError as error:
                raise InputError(str(error)) from None
        if self.base_url and self.model == DEFAULT_DETECTOR:
            raise InputError("with a base_url, name the model that it serves")
        if not re.match(KEY_VARIABLE, self.api_key_env):
            raise InputError("give the name of an environment variable, not the key itself")
        if (self.headers or self.extra_body) and not self.base_url:
            raise InputError("headers and extra_body need a base_url")

    def _check_engine(self) -> None:
        if self.sampler not in SAMPLERS:
            raise InputError(f"sampler must be one of {', '.join(SAMPLERS)}")
        if self.sampler == "vllm" and self.base_url:
            raise InputError("--sampler vllm starts an engine here; a running server needs only --base-url")
        if self.sampler != "vllm" and self.vllm_args:
            raise InputError("--vllm-args needs --sampler vllm")
        if self.precision not in get_args(Precision):
            raise InputError("precision must be auto, fp32 or bf16")

    def _check_numbers(self) -> None:
        """Refuse numbers that are out of range. Each test negates what is allowed, so NaN fails it too."""
        if not self.retries >= 0:
            raise InputError("retries cannot be negative")
        if not self.temperature >= 0:
            raise InputError("temperature cannot be negative")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError("threshold must be from 0 to 1")
        for name in ("max_tokens", "concurrency", "timeout", "cache_gb"):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise InputError(f"{name} must be above 0")
