"""The options of the frozen models: teachers and judges."""

from typing import Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from sopo.config.base import Section, holds_null
from sopo.core.keys import SECRET_NAME

DEFAULT_DETECTOR = "default-detector"
BLANK_STUDENT = "blindspot-blank"
Precision = Literal["auto", "fp32", "bf16"]
RuleStyle = Literal["try-again", "question", "pointer", "leak", "hint-column"]
KEY_VARIABLE = r"^([A-Z_][A-Z0-9_]*)?$"  # a variable's name, or nothing


class EndpointConfig(Section):
    headers: dict[str, str] = Field(default={})
    """For every request; `$NAME` is an environment variable. A JSON object as a flag."""
    extra_body: dict[str, Any] = Field(default={})
    """Further fields of every request; a JSON object as a flag."""
    retries: int = Field(default=4, ge=0)
    """Further attempts, with back-off."""

    @model_validator(mode="after")
    def _storable(self) -> Self:
        if any(SECRET_NAME.search(name) and "$" not in value for name, value in self.headers.items()):
            raise ValueError("headers are stored, so give a key as $NAME, an environment variable")
        if holds_null(self.extra_body) or "api_key" in self.extra_body:
            raise ValueError("extra_body is stored as TOML, so it may hold no null and no api_key")
        return self


class TeacherConfig(EndpointConfig):
    backend: Literal["rule", "openai", "local"] = "rule"
    """`openai` is any OpenAI-compatible endpoint; `local` is a transformers model."""
    model: str = ""
    """The name that the endpoint serves, or a Hugging Face id or folder."""
    style: str = "pointer"
    """The feedback style or a prompt file; by default `pointer` for rules, and `socratic` for a model."""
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

    @model_validator(mode="before")
    @classmethod
    def _default_style(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("backend", "rule") != "rule":
            return {"style": "socratic"} | values
        return values

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.backend == "rule" and (self.model or self.base_url):
            raise ValueError("the rule teacher has no model or base_url; set teacher.backend")
        if self.backend == "rule" and self.style not in get_args(RuleStyle):
            styles = ", ".join(get_args(RuleStyle))
            raise ValueError(f"the rule teacher's styles are {styles}; for another, set teacher.backend")
        if self.backend != "rule" and not self.model:
            raise ValueError(f"the {self.backend} backend needs teacher.model")
        if self.backend == "openai":
            check_url(self.base_url)
        return self


class JudgeConfig(EndpointConfig):
    backend: Literal["classifier", "openai", "local"] = "classifier"
    """`classifier` is an entailment model; the others are chat models, behind an endpoint or loaded here."""
    model: str = Field(default="facebook/bart-large-mnli", min_length=1)
    """Hugging Face id, folder, or the name that the endpoint serves."""
    precision: Precision = "auto"
    """`auto` is bf16 on a GPU and fp32 on a CPU."""
    base_url: str = ""
    """The endpoint, usually ending in `/v1`."""
    api_key_env: str = Field(default="", pattern=KEY_VARIABLE)
    """The environment variable with the key. Without it, only api.openai.com gets one: OPENAI_API_KEY."""
    concurrency: int = Field(default=32, ge=1)
    """Pairs of texts judged at once."""
    max_tokens: int = Field(default=1024, ge=1)
    """Tokens a chat model's reply."""
    max_failures: int = Field(default=32, ge=1)
    """Failed calls in a row that stop the run."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.backend == "openai":
            check_url(self.base_url)
        elif self.base_url:
            raise ValueError("base_url needs the openai backend")
        return self


def server_root(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def check_url(url: str, name: str = "base_url") -> None:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{name} must be an address such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError(f"{name} is stored, so it may hold no credentials or query; use the key variable")
