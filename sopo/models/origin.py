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

# Every field of a ModelSpec is part of the record, unless it is here. These change no verdict,
_FREE = {"base_url", "api_key_env", "headers", "concurrency", "timeout", "retries", "patience", "cache_gb"}
_FREE |= {"sampler", "has_answered", "cache", "bill", "chosen", "raises_limit"}
# and these are recorded as they take effect: the prompt's text for its name, the model's own threshold.
_RESOLVED = {"model", "prompt", "threshold", "max_tokens", "served", "vllm_args"}
_VLLM_CAPACITY = {
    *("gpu_memory_utilization", "max_num_seqs", "max_num_batched_tokens", "swap_space", "cpu_offload_gb"),
    *("tensor_parallel_size", "pipeline_parallel_size", "enforce_eager", "enable_prefix_caching"),
}
_SHOWN_CHARACTERS = 16  # of a setting's text


@dataclass(frozen=True)
class Origin:
    model: str | None = None  # a hash of its content, or the name of one that has none here
    settings: JsonObject = field(default_factory=dict)
    served: Served = field(default_factory=Served)
    # Earlier releases kept only a hash of the model and the settings. These stand for this origin there.
    known_as: Sequence[str] = ()

    @classmethod
    def of(cls, spec: ModelSpec, settings: JsonObject, known_as: Sequence[str] = ()) -> Self:
        """`settings` are the job's and the detector's own, which go before the spec's."""
        name, content = identities(spec.model, from_hub=not spec.base_url)[0]
        names = (each.name for each in fields(ModelSpec) if each.name not in _FREE | _RESOLVED)
        given = {name: value for name in names if (value := getattr(spec, name)) != getattr(_USUAL, name)}
        engine = {name: value for name, value in spec.vllm_args.items() if name not in _VLLM_CAPACITY}
        chosen = given | {"vllm_args": engine or None} | settings
        brief = {name: _brief(value) for name, value in chosen.items() if value is not None}
        model = json_hash(content)[:16] if content else name
        return cls(model, brief, spec.served or Served(), known_as)

    @classmethod
    def from_row(cls, row: JsonObject) -> Self:
        return cls(row["model"], dict(row["settings"]), Served(**row["served"]), list(row["known_as"]))

    def to_row(self) -> JsonObject:
        return asdict(self)

    def changes(self, later: "Origin") -> list[str]:
        """What differs, in words. With none, the verdicts of both are one detector's."""
        if self.model is None or later.model is None:
            return ["the model or a setting changed"] if set(self.known_as).isdisjoint(later.known_as) else []
        changes = ["the model changed"] if self.model != later.model else []
        for name in sorted(self.settings.keys() | later.settings.keys()):
            before, now = (each.settings.get(name, "not set") for each in (self, later))
            if before != now:
                changes.append(f"{name} was {before} and is now {now}")
        return changes + self.served.changes(later.served)


_USUAL = ModelSpec(model="any")


def input_hash(example: Example) -> str:
    """Of all that a detector reads of a row."""
    return json_hash([example.passages, example.question, example.response])[:24]


def _brief(value: object) -> object:
    """A prompt is long, and a request's own fields may hold a key, so those are kept as a hash."""
    is_short = isinstance(value, str) and len(value) <= _SHOWN_CHARACTERS
    return value if is_short or isinstance(value, int | float) else f"#{json_hash(value)[:12]}"
