"""The record of what made a result. It decides whether a job resumes, and whether two results compare."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Self

from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.store import json_hash
from sopo.models.identity import identities
from sopo.models.served import Served
from sopo.models.spec import ModelSpec

# Every field of a ModelSpec is part of the record, unless it is in one of the next two sets.
# These change no verdict.
_FREE = {
    "base_url",
    "api_key_env",
    "headers",
    "concurrency",
    "timeout",
    "retries",
    "patience",
    "cache_gb",
    "sampler",
    "has_answered",
    "cache",
    "bill",
    "chosen",
    "raises_limit",
}
# These are recorded as they take effect: a prompt by its text, for instance, and not by its name.
_RESOLVED = {"model", "prompt", "threshold", "max_tokens", "served", "vllm_args"}
# These arguments of vLLM change no verdict.
_VLLM_CAPACITY = {
    "gpu_memory_utilization",
    "max_num_seqs",
    "max_num_batched_tokens",
    "swap_space",
    "cpu_offload_gb",
    "tensor_parallel_size",
    "pipeline_parallel_size",
    "enforce_eager",
    "enable_prefix_caching",
}
_SHOWN_CHARACTERS = 16  # of a setting's text


@dataclass(frozen=True)
class Origin:
    """The detector that made a result: its model, and the settings that were really used."""

    model: str | None = None  # a hash of its content, or the name of one that has none here
    settings: JsonObject = field(default_factory=dict)
    served: Served = field(default_factory=Served)
    # Earlier releases kept only a hash of the model and the settings. These stand for this origin there.
    known_as: Sequence[str] = ()

    @classmethod
    def of(cls, spec: ModelSpec, settings: JsonObject, known_as: Sequence[str] = ()) -> Self:
        """Return the origin of this model's results. `settings` take precedence over the spec's fields."""
        name, content = identities(spec.model, from_hub=not spec.base_url)[0]
        model = json_hash(content)[:16] if content else name
        recorded = _unusual_options(spec) | settings
        brief = {key: _brief(value) for key, value in recorded.items() if value is not None}
        return cls(model, brief, spec.served or Served(), known_as)

    @classmethod
    def from_row(cls, row: JsonObject) -> Self:
        return cls(row["model"], dict(row["settings"]), Served(**row["served"]), list(row["known_as"]))

    def to_row(self) -> JsonObject:
        return asdict(self)

    def changes(self, later: "Origin") -> list[str]:
        """Say in words what differs. If nothing does, both stand for the same detector."""
        if self.model is None or later.model is None:
            is_same = any(digest in later.known_as for digest in self.known_as)
            return [] if is_same else ["the model or a setting changed"]
        changes = ["the model changed"] if self.model != later.model else []
        for name in sorted(self.settings.keys() | later.settings.keys()):
            before = self.settings.get(name, "not set")
            now = later.settings.get(name, "not set")
            if before != now:
                changes.append(f"{name} was {before} and is now {now}")
        return changes + self.served.changes(later.served)


def _unusual_options(spec: ModelSpec) -> JsonObject:
    """Return the spec's options that can change a verdict, where they differ from the defaults."""
    defaults = ModelSpec(model="any")
    options = {}
    for option in fields(ModelSpec):
        name = option.name
        if name not in _FREE | _RESOLVED and getattr(spec, name) != getattr(defaults, name):
            options[name] = getattr(spec, name)
    engine = {name: value for name, value in spec.vllm_args.items() if name not in _VLLM_CAPACITY}
    if engine:
        options["vllm_args"] = engine
    return options


def input_hash(example: Example) -> str:
    """Return a hash of all that a detector reads of a row."""
    return json_hash([example.passages, example.question, example.response])[:24]


def _brief(value: object) -> object:
    """Return a number or a short text as it is, and a hash of anything else, which may hold a key."""
    is_short = isinstance(value, str) and len(value) <= _SHOWN_CHARACTERS
    return value if is_short or isinstance(value, int | float) else f"#{json_hash(value)[:12]}"
