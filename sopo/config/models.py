"""The options of the frozen models: teachers, judges and detectors."""

from typing import Any, Literal, Self, get_args
from urllib.parse import parse_qsl, urlsplit

from pydantic import Field, model_validator

from sopo.config.base import Section, holds_null
from sopo.core.keys import SECRET_NAME

DEFAULT_DETECTOR = "default-detector"
BLANK_STUDENT = "blindspot-blank"
Precision = Literal["auto", "fp32", "bf16"]
RuleStyle = Literal["try-again", "question", "pointer", "socratic", "leak", "hint-column"]
KEY_VARIABLE = r"^([A-Z_][A-Z0-9_]*)?$"  # a variable's name, or nothing


class EndpointConfig(Section):
    """The options that every frozen model takes.

    Teachers and judges inherit them. `ModelSpec`, `Detector` and the commands' flags take their defaults
    from here, and the flags their help too.
    """

    base_url: str = ""
    """The address of an OpenAI-compatible endpoint, which usually ends in `/v1`."""
    api_key_env: str = Field(default="", pattern=KEY_VARIABLE)
    """The environment variable that holds the endpoint's key. If none is named, no key is sent, except that
    api.openai.com gets OPENAI_API_KEY."""
    concurrency: int = Field(default=32, ge=1)
    """The most calls that each process makes to the model at once."""
    timeout: float = Field(default=600.0, gt=0)
    """The seconds that an endpoint may take over one request."""
    retries: int = Field(default=4, ge=0)
    """How often a failed request is sent again, after a growing pause."""
    headers: dict[str, str] = Field(default={})
    """Headers for every request, as a JSON object. `$NAME` stands for that environment variable."""
    extra_body: dict[str, Any] = Field(default={})
    """Further fields for the body of every request, as a JSON object."""

    @model_validator(mode="after")
    def _storable(self) -> Self:
        if any(SECRET_NAME.search(name) and "$" not in value for name, value in self.headers.items()):
            raise ValueError("headers are stored, so give a key as $NAME, an environment variable")
        if holds_null(self.extra_body) or "api_key" in self.extra_body:
            raise ValueError("extra_body is stored as TOML, so it may hold no null and no api_key")
        return self


class TeacherConfig(EndpointConfig):
    backend: Literal["rule", "openai", "local"] = "rule"
    """The kind of teacher: `rule` needs no model, `openai` is any OpenAI-compatible endpoint, and `local` is
    a model in the training process."""
    model: str = ""
    """The name that the endpoint serves, or a Hugging Face id or folder."""
    style: str = "socratic"
    """The feedback style, or for a model a prompt file. The rule teacher has styles of its own, among which
    `socratic` and `pointer` ask the same question."""
    leak_guard: Literal["auto", "withhold", "count"] = "auto"
    """Whether a hint that leaks the answer is withheld or only counted. `auto` withholds it, unless the style
    is named `leak`."""
    temperature: float = Field(default=0.7, ge=0)
    """The temperature at which the teacher's replies are sampled."""
    top_k: int = Field(default=0, ge=0)
    """Sample from this many likeliest tokens, with a `top_p` of 1. With 0, an endpoint chooses both, and a
    local model has no limit. The paper's released code uses 5."""
    max_tokens: int = Field(default=4096, ge=1)
    """The most tokens in a reply."""
    patience: float = Field(default=600.0, ge=0)
    """The seconds that the endpoint may be down or busy before its calls count as failed."""
    max_failures: int = Field(default=8, ge=1)
    """The run stops after this many failed calls in a row."""
    active_parameters: float = Field(default=0.0, ge=0)
    """The teacher's active parameters, for counting FLOPs. With 0, those of a local teacher are counted."""
    devices: int = Field(default=0, ge=0)
    """The number of devices that serve the teacher. They count towards the device-hours, and `slurm.sh`
    gives it so many. With 0, that script puts it on the first training GPU."""

    @property
    def has_known_size(self) -> bool:
        """Whether its FLOPs can be counted. An endpoint does not tell how large its model is."""
        return self.backend != "openai" or self.active_parameters > 0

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
    """The kind of model: `classifier` is an entailment model, `openai` is a chat model behind an endpoint,
    and `local` is a chat model in this process."""
    model: str = Field(default="facebook/bart-large-mnli", min_length=1)
    """The name that the endpoint serves, or a Hugging Face id or folder."""
    precision: Precision = "auto"
    """The precision of a local model. `auto` is bf16 on a GPU and fp32 on a CPU."""
    max_tokens: int = Field(default=1024, ge=1)
    """The most tokens in a chat model's reply."""
    max_failures: int = Field(default=32, ge=1)
    """The run stops after this many failed calls in a row."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.backend == "openai":
            check_url(self.base_url)
        elif self.base_url:
            raise ValueError("base_url needs the openai backend")
        return self


def server_root(url: str) -> str:
    """Return a server's address without its `/v1`."""
    return url.rstrip("/").removesuffix("/v1")


def check_url(url: str, name: str = "base_url") -> None:
    """Raise ValueError unless this is an HTTP address that is safe to store.

    A query may hold a key, so only Azure's `api-version` is allowed in it.
    """
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{name} must be an address such as http://127.0.0.1:8000/v1")
    query = {key for key, _ in parse_qsl(parts.query, keep_blank_values=True)}
    if parts.username or parts.password or query - {"api-version"}:
        raise ValueError(
            f"{name} is stored, so it may hold no credentials or query, except for api-version. "
            "Give a key in an environment variable"
        )
