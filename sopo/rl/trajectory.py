"""What an episode leaves behind. A Group round-trips through one line of JSON."""

from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum

import numpy as np

from sopo.core.example import Example, Span
from sopo.core.files import FORMAT_VERSION, JsonObject, check_version
from sopo.core.spans import Counts
from sopo.data.fields import read_spans
from sopo.data.labelled import labelled_row

_LOGPROB_DECIMALS = 4


class Ending(StrEnum):
    SOLVED = "solved"
    TURN_LIMIT = "turn_limit"
    UNPARSABLE = "unparsable"
    CONTEXT_FULL = "context_full"
    NO_TEACHER = "no_teacher"
    TEACHER_FAILED = "teacher_failed"
    HINT_WITHHELD = "hint_withheld"
    SCORED = "scored"  # by a task other than detection


@dataclass(frozen=True)
class Feedback:
    """One request for a hint, with its cost. `text` is None when the student gets nothing."""

    text: str | None
    calls: int = 1
    leaks: int = 0
    error: str | None = None
    prompt_tokens: int = 0
    tokens: int = 0


@dataclass
class Turn:
    lead_ids: list[int]  # template, feedback and fed response since the previous turn; never trained
    ids: list[int]  # exactly as sampled
    logprobs: list[float]
    text: str
    policy_version: int = 0
    cut: bool = False
    score: float = 0.0
    error: str | None = None  # why the answer does not parse
    feedback: Feedback | None = None
    details: dict[str, float] = field(default_factory=dict)  # the task's own figures
    counts: Counts | None = None  # the characters behind a detector's score
    places: list[int] = field(default_factory=list)  # for verdicts, how many lead ids precede each
    spans: list[Span] | None = None  # the sentences that they flag
    reward: float | None = None  # None is the score
    advantage: float | None = None  # None is the trajectory's
    rescue: float = 0.0  # its weight as an answer to the prompt alone

    @property
    def shown_ids(self) -> list[int]:
        """What later turns see. Verdicts are not fed back."""
        return self.lead_ids if self.places else self.lead_ids + self.ids

    @property
    def earned(self) -> float:
        return self.score if self.reward is None else self.reward


@dataclass(frozen=True)
class Trajectory:
    turns: list[Turn]
    ending: Ending
    reward: float = 0.0
    shaped_reward: float = 0.0
    advantage: float = 0.0

    @property
    def trained_tokens(self) -> int:
        return sum(len(turn.ids) for turn in self.turns)


@dataclass(frozen=True)
class Group:
    example: Example
    prompt_ids: list[int]
    trajectories: list[Trajectory] = field(default_factory=list)
    choices: tuple[int, ...] = ()  # for verdicts, the two tokens that could be sampled

    @property
    def kept(self) -> bool:
        turns = (turn for trajectory in self.trajectories for turn in trajectory.turns)
        return any(t.advantage for t in self.trajectories) or any(t.advantage or t.rescue for t in turns)

    def to_row(self) -> JsonObject:
        label = {} if self.example.label is None else {"label": self.example.label}
        columns = {"columns": self.example.columns} if self.example.columns else {}
        return {
            "format_version": FORMAT_VERSION,
            "example": labelled_row(replace(self.example, label=None, columns={})) | label | columns,
            "kept": self.kept,
            "prompt_ids": self.prompt_ids,
            "choices": self.choices,
            "trajectories": [
                {**vars(each), "turns": list(map(_turn_row, each.turns))} for each in self.trajectories
            ],
        }

    @classmethod
    def from_row(cls, row: JsonObject, place: str) -> "Group":
        example = check_version(row, place)["example"]
        spans = read_spans(example["spans"], example["response"], place)
        trajectories = [
            Trajectory(**{**item, "ending": Ending(item["ending"]), "turns": list(map(_turn, item["turns"]))})
            for item in row["trajectories"]
        ]
        choices = tuple(row.get("choices", ()))
        return cls(Example(**{**example, "spans": spans}), row["prompt_ids"], trajectories, choices)


def _turn_row(turn: Turn) -> JsonObject:
    """Not `asdict`, which copies token by token. Whole logprobs would be most of a file."""
    return vars(turn) | {
        "logprobs": np.round(turn.logprobs, _LOGPROB_DECIMALS).tolist(),
        "feedback": turn.feedback and asdict(turn.feedback),
        "counts": turn.counts and asdict(turn.counts),
    }


def _turn(row: JsonObject) -> Turn:
    feedback, counts, spans = map(row.get, ("feedback", "counts", "spans"))
    typed: JsonObject = {
        "feedback": feedback and Feedback(**feedback),
        "counts": counts and Counts(**counts),
        "spans": spans and [Span(*span) for span in spans],
    }
    return Turn(**row | typed)
