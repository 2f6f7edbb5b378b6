"""Samples the runs' dialogues for the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, zip_longest

from sopo.core.answer import parse_answer
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import JsonObject
from sopo.core.locate import locate
from sopo.core.seeds import derive_random
from sopo.experiments.systems import System
from sopo.rl.trajectory import Ending, Trajectory, Turn
from sopo.training.run.folder import RunFolder

MOST_DIALOGUES = 600
_MOST_STEPS = 48  # files read in all: a step of the paper's size is tens of megabytes
_STEPS_A_RUN = 8

# How a dialogue can end, and what that means.
ENDINGS = {
    "solved at once": "The first answer was right.",
    "recovered": "The answer was right after a hint.",
    "turn limit": "The answer was still wrong in the last turn that is allowed.",
    "no teacher": "The answer was wrong, and no hint was asked for: the run has no teacher, or this episode "
    "was drawn to go without one.",
    "teacher failed": "The answer was wrong, and the request to the teacher failed.",
    "hint withheld": "The answer was wrong, and the teacher's hint gave it away, so it was not shown.",
    "context full": "The answer was wrong, and another turn would not have fitted in the model's context.",
    "unparsable": "The answer could not be read as a list of quotes.",
    "scored": "A task other than detection scored the answer.",
}


@dataclass(frozen=True)
class Sample:
    dialogues: list[JsonObject]
    steps_read: int  # over all the runs
    steps_stored: int
    distinct: int  # the different dialogues in the steps that were read


@dataclass
class _Episode:
    example: Example
    trajectory: Trajectory
    copies: int = 1  # how many of the step's episodes went word for word the same way


def named_runs(systems: Sequence[System]) -> dict[str, RunFolder]:
    """Names each run for its system, and for its folder too if the system has several."""
    runs = {}
    for system in systems:
        for run in system.runs:
            name = system.name if len(system.runs) == 1 else f"{system.name}, {run.path.name}"
            runs[name] = run
    return runs


def sample_dialogues(systems: Sequence[System], wanted_steps: Sequence[int] = ()) -> Sample:
    """Takes dialogues from the wanted steps, or else from every step, or from evenly spaced ones of many."""
    runs = named_runs(systems)
    steps = {name: run.rollout_steps() for name, run in runs.items()}
    steps_stored = sum(map(len, steps.values()))
    if wanted_steps:
        steps = _only(wanted_steps, steps)
    elif steps_stored > _MOST_STEPS:
        steps_each = min(max(_MOST_STEPS // len(runs), 1), _STEPS_A_RUN)
        steps = {name: _evenly_spaced(all_steps, steps_each) for name, all_steps in steps.items()}
    chosen = [(name, step) for name in runs for step in steps[name]]
    dialogues, distinct = [], 0
    for name, step in chosen:
        episodes = _distinct_episodes(runs[name], step)
        distinct += len(episodes)
        shown = _varied(episodes, max(MOST_DIALOGUES // len(chosen), 1))
        dialogues += [_describe(name, step, episode) for episode in shown]
    return Sample(dialogues, len(chosen), steps_stored, distinct)


def _only(wanted: Sequence[int], steps: dict[str, list[int]]) -> dict[str, list[int]]:
    """Keeps the wanted steps of each run, and refuses one that no run has."""
    stored = set(chain(*steps.values()))
    for step in wanted:
        if step not in stored:
            last = f"The last step that has any is {max(stored)}." if stored else "They have no RL step."
            raise InputError(f"These runs have no dialogues of step {step}. {last}")
    return {name: [step for step in own if step in wanted] for name, own in steps.items()}


def _evenly_spaced(steps: list[int], count: int) -> list[int]:
    if len(steps) <= count:
        return steps
    gap = (len(steps) - 1) / max(count - 1, 1)
    return [steps[round(number * gap)] for number in range(count)]


def _distinct_episodes(run: RunFolder, step: int) -> list[_Episode]:
    """Returns a step's episodes in a random order, with those that are the same folded into one."""
    distinct: dict[object, _Episode] = {}
    for group in run.read_rollouts(step):
        for trajectory in group.trajectories:
            words = tuple((turn.text, tuple(turn.spans or ()), _hint(turn)) for turn in trajectory.turns)
            key = (group.example.id, _kind(trajectory), words)
            if key in distinct:
                distinct[key].copies += 1
            else:
                distinct[key] = _Episode(group.example, trajectory)
    episodes = list(distinct.values())
    derive_random("report", step).shuffle(episodes)
    return episodes


def _varied(episodes: list[_Episode], count: int) -> list[_Episode]:
    """Takes one episode of each kind in turn, so that the rare kinds are shown too."""
    by_kind: dict[tuple[str, bool], list[_Episode]] = {}
    for episode in episodes:
        by_kind.setdefault(_kind(episode.trajectory), []).append(episode)
    rounds = zip_longest(*by_kind.values())
    return [episode for one_of_each in rounds for episode in one_of_each if episode][:count]


def _kind(trajectory: Trajectory) -> tuple[str, bool]:
    """Returns the episode's ending as ENDINGS names it, and whether a hint leaked the answer."""
    leaked = any(turn.feedback and turn.feedback.leaks for turn in trajectory.turns)
    if trajectory.ending is not Ending.SOLVED:
        return trajectory.ending.replace("_", " "), leaked
    if len(trajectory.turns) > 1:
        return "recovered", leaked
    return "solved at once", leaked


def _describe(run: str, step: int, episode: _Episode) -> JsonObject:
    example = episode.example
    ending, leaked = _kind(episode.trajectory)
    turns = [
        {
            "text": turn.text,
            "score": turn.score,
            "error": turn.error,
            "hint": _hint(turn),
            "marks": list(_marks(example, turn)),
        }
        for turn in episode.trajectory.turns
    ]
    return {
        "run": run,
        "step": step,
        "ending": ending,
        "leaked": leaked,
        "copies": episode.copies,
        "id": example.id,
        "context": example.context,
        "question": example.question,
        "turns": turns,
    }


def _hint(turn: Turn) -> str | None:
    if turn.feedback is None:
        return None
    return turn.feedback.text or f"(no hint: {turn.feedback.error or 'withheld after a leak'})"


def _marks(example: Example, turn: Turn) -> Iterator[tuple[str, str]]:
    """Yields the response in pieces, each with its classes: `gold`, `predicted`, both or neither."""
    predicted = turn.spans or locate(example.response, parse_answer(turn.text).quotes or ()).spans
    spans_by_class = {"gold": example.spans, "predicted": predicted}
    cuts = {0, len(example.response)}
    for span in [*example.spans, *predicted]:
        cuts.update(span)
    for start, end in pairwise(sorted(cuts)):
        classes = [name for name, spans in spans_by_class.items() if any(a <= start < b for a, b in spans)]
        yield example.response[start:end], " ".join(classes)
