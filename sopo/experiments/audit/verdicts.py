"""What an audit works on, whichever trainer it came from."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Rollout:
    id: str
    group: str
    form: str
    verdicts: tuple[bool, ...]  # by verifier
    advantages: tuple[float, ...]

    @property
    def is_disputed(self) -> bool:
        return len(set(self.verdicts)) > 1


@dataclass
class Verdicts:
    verifiers: list[str]
    rollouts: list[Rollout] = field(default_factory=list)
    references: dict[str, bool] = field(default_factory=dict)  # the right verdict, by id
