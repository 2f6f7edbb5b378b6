"""A sample of the runs' dialogues, ready for the page's browser."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from sopo.core.answer import parse_answer
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.locate import locate
from sopo.core.seeds import derive_random
from sopo.experiments.systems import System
from sopo.rl.trajectory import Ending, Trajectory, Turn

KINDS = ("recovered", "failed", "leaked", "solved at once")
MOST_DIALOGUES = 600
_MOST_STEPS = 48  # files read in all: a step of the paper's size is tens of megabytes
_STEPS_A_RUN = 8


def sample_dialogues(systems: Sequence[System]) -> list[JsonObject]:
    """From evenly spaced steps, with as many of each kind as there is room for."""
    runs = [(system, run) for system in systems for run in system.runs]
    steps_each = min(max(_MOST_STEPS // max(len(runs), 1), 1), _STEPS_A_RUN)
    each = max(MOST_DIALOGUES // (max(len(runs), 1) * steps_each * len(KINDS)), 1)
    dialogues = []
    for system, run in runs:
        name = system.name if len(system.runs) == 1 else f"{system.name}, {run.path.name}"
        steps = run.rollout_steps()
        places = {round(i * (len(steps) - 1) / max(steps_each - 1, 1)) for i in range(steps_each) if steps}
        for step in (steps[place] for place in sorted(places)):
            played = [(g.example, t) for g in run.read_rollouts(step) for t in g.trajectories]
            derive_random("report", step).shuffle(played)
            chosen = {
                index
                for kind in KINDS
                for index in [i for i, (_, t) in enumerate(played) if kind in _kinds(t)][:each]
            }
            dialogues += [_describe(name, step, *played[index]) for index in sorted(chosen)]
    return dialogues


def _kinds(trajectory: Trajectory) -> list[str]:
    solved = "recovered" if len(trajectory.turns) > 1 else "solved at once"
    leaked = any(turn.feedback and turn.feedback.leaks for turn in trajectory.turns)
    return [solved if trajectory.ending is Ending.SOLVED else "failed", *["leaked"] * leaked]


def _describe(run: str, step: int, example: Example, trajectory: Trajectory) -> JsonObject:
    return {
        "run": run,
        "step": step,
        "kinds": _kinds(trajectory),
        "ending": trajectory.ending.replace("_", " "),
        "id": example.id,
        "context": example.context,
        "question": example.question,
        "turns": [_turn(example, turn) for turn in trajectory.turns],
    }


def _turn(example: Example, turn: Turn) -> JsonObject:
    feedback = turn.feedback
    hint = feedback and (feedback.text or f"(no hint: {feedback.error or 'withheld after a leak'})")
    return {
        "text": turn.text,
        "score": turn.score,
        "error": turn.error,
        "hint": hint,
        "marks": list(_marks(example, turn)),
    }


def _marks(example: Example, turn: Turn) -> Iterator[tuple[str, str]]:
    """The response in pieces, cut here because JavaScript counts UTF-16 units and not code points."""
    kinds = {
        "gold": example.spans,
        "predicted": turn.spans or locate(example.response, parse_answer(turn.text).quotes or ()).spans,
    }
    ends = (end for spans in kinds.values() for span in spans for end in span)
    for start, end in pairwise(sorted({0, len(example.response), *ends})):
        names = [name for name, spans in kinds.items() if any(a <= start < b for a, b in spans)]
        yield example.response[start:end], " ".join(names)
