"""The records of play: a Turn, the Trajectory of one episode, and the Group of one example's episodes.

A Group is stored as one line of JSON, and can be read back from it.
"""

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
    SCORED = "scored"  # A task other than detection gave a score and no feedback.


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
    """One answer of the student, with what led up to it and what it earned."""

    lead_ids: list[int]  # The template, hint and fed response since the last turn. They are never trained.
    ids: list[int]  # The student's tokens, exactly as they were sampled.
    logprobs: list[float]  # The sampler's, for each of `ids`.
    text: str
    policy_version: int = 0
    cut: bool = False  # Whether a token limit ended it.
    score: float = 0.0
    error: str | None = None  # Why the answer does not parse.
    feedback: Feedback | None = None  # The teacher's reply to this turn.
    details: dict[str, float] = field(default_factory=dict)  # The task's own figures.
    counts: Counts | None = None  # The characters behind a detector's score.
    places: list[int] = field(default_factory=list)  # For verdicts: how many lead ids precede each.
    spans: list[Span] | None = None  # For verdicts: the sentences that they flag.
    reward: float | None = None  # If this is None, the score is the reward.
    advantage: float | None = None  # If this is None, the trajectory's advantage applies.
    rescue: float = 0.0  # The weight with which it is also learnt as an answer to the prompt alone.

    @property
    def shown_ids(self) -> list[int]:
        """The ids that later turns see of this one. Verdicts are not fed back to the model."""
        return self.lead_ids if self.places else self.lead_ids + self.ids

    @property
    def earned(self) -> float:
        """The turn's reward, which is its score unless a reward function has given it another."""
        return self.score if self.reward is None else self.reward


@dataclass(frozen=True)
class Trajectory:
    """One episode. Its reward and advantage are 0 until its group has been graded."""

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
    """The episodes of one example, whose rewards are compared with each other."""

    example: Example
    prompt_ids: list[int]
    trajectories: list[Trajectory] = field(default_factory=list)
    choices: tuple[int, ...] = ()  # For verdicts: the two tokens that could be sampled.

    @property
    def turns(self) -> list[Turn]:
        return [turn for trajectory in self.trajectories for turn in trajectory.turns]

    @property
    def kept(self) -> bool:
        """Whether the group has anything to teach. In a tie, every advantage and rescue weight is 0."""
        if any(trajectory.advantage for trajectory in self.trajectories):
            return True
        return any(turn.advantage or turn.rescue for turn in self.turns)

    def to_row(self) -> JsonObject:
        example = labelled_row(replace(self.example, label=None, columns={}))
        if self.example.label is not None:
            example["label"] = self.example.label
        if self.example.columns:
            example["columns"] = self.example.columns
        return {
            "format_version": FORMAT_VERSION,
            "example": example,
            "kept": self.kept,
            "prompt_ids": self.prompt_ids,
            "choices": self.choices,
            "trajectories": [_trajectory_row(trajectory) for trajectory in self.trajectories],
        }

    @classmethod
    def from_row(cls, row: JsonObject, place: str) -> "Group":
        stored = check_version(row, place)["example"]
        example = Example(**stored | {"spans": read_spans(stored["spans"], stored["response"], place)})
        trajectories = [_read_trajectory(each) for each in row["trajectories"]]
        return cls(example, row["prompt_ids"], trajectories, tuple(row.get("choices", ())))


def _trajectory_row(trajectory: Trajectory) -> JsonObject:
    return vars(trajectory) | {"turns": [_turn_row(turn) for turn in trajectory.turns]}


def _turn_row(turn: Turn) -> JsonObject:
    """Returns a turn as JSON. The logprobs are rounded, since their digits would be most of the file."""
    return vars(turn) | {  # `asdict` would copy the ids one by one, which is slow.
        "logprobs": np.round(turn.logprobs, _LOGPROB_DECIMALS).tolist(),
        "feedback": asdict(turn.feedback) if turn.feedback else None,
        "counts": asdict(turn.counts) if turn.counts else None,
    }


def _read_trajectory(row: JsonObject) -> Trajectory:
    fields = dict(row)
    fields["ending"] = Ending(row["ending"])
    fields["turns"] = [_read_turn(each) for each in row["turns"]]
    return Trajectory(**fields)


def _read_turn(row: JsonObject) -> Turn:
    fields = dict(row)
    if row.get("feedback"):
        fields["feedback"] = Feedback(**row["feedback"])
    if row.get("counts"):
        fields["counts"] = Counts(**row["counts"])
    if row.get("spans"):
        fields["spans"] = [Span(*span) for span in row["spans"]]
    return Turn(**fields)
