"""Measures on the starting model how often a whole group fails, and how often a hint mends a failure."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sopo.config import Config
from sopo.core.concurrency import gather, run_async
from sopo.core.console import progress
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject, read_log, write_jsonl
from sopo.core.seeds import derive_seed
from sopo.experiments.pilot.clock import Clock
from sopo.experiments.screen import Screen, failed_attempt
from sopo.rl.rollout import DetectionTask, Rollout, Teacher
from sopo.rl.trajectory import Ending
from sopo.teacher.rule import RuleTeacher
from sopo.training.data import Inputs
from sopo.training.schedule import draw
from sopo.training.student import Student
from sopo.training.teachers import make_teacher

FEEDBACK = ("teacher", "try_again", "leak")
_MOST_PROMPTS = 512
_SHARE_OF_TIME = 0.3


def wants_more(rows: Sequence[JsonObject], inputs: Inputs, clock: Clock) -> bool:
    """Whether to try another batch of prompts. The first is always tried."""
    has_time = clock.state.hint_seconds < _SHARE_OF_TIME * clock.allowed and clock.seconds_left() > 0
    return not rows or (len(rows) < min(_MOST_PROMPTS, len(inputs.parts.rl)) and has_time)


def measure_hints(
    config: Config, student: Student, start: str | Path, inputs: Inputs, log: Path, clock: Clock
) -> None:
    """Adds a row to `log` for each prompt, a batch at a time, until there are enough or its time is up."""
    ranks, examples = student.ranks, inputs.parts.rl
    rows = ranks.first(partial(read_log, log))
    total = min(_MOST_PROMPTS, len(examples))
    teacher, _ = make_teacher(config.teacher, inputs.teacher_prompt, config.student, config.sampler)
    teachers = {"teacher": teacher, "try_again": RuleTeacher("try-again"), "leak": RuleTeacher("leak")}
    sampler = student.sampler(start)
    unguided = DetectionTask(inputs.prompt, None, config.rollout, config.reward_rules)
    rollout = Rollout(unguided, student.renderer, sampler, config.rollout, student.form)
    screen = Screen(config.rollout, student.form, config.seed, student.renderer, sampler)

    def try_batch(positions: range) -> list[JsonObject]:
        ours = [
            draw(examples, derive_seed(config.seed, "pilot"), at)
            for at in positions[ranks.rank :: ranks.count]
        ]
        return run_async(gather(_try_prompt(rollout, screen, teachers, *drawn) for drawn in ours))

    with progress("trying hints", total, len(rows)) as advance:
        while wants_more(rows, inputs, clock):
            ranks.check_signals()
            left_before = clock.seconds_left()
            positions = range(len(rows), min(len(rows) + config.train.prompts_per_step, total))
            rows += [row for share in ranks.each(partial(try_batch, positions)) for row in share]
            ranks.first(partial(write_jsonl, log, rows))
            clock.state.hint_seconds += left_before - clock.seconds_left()
            for _ in positions:
                advance()


async def _try_prompt(
    rollout: Rollout, screen: Screen, teachers: dict[str, Teacher], example: Example, seed: int
) -> JsonObject:
    """Samples a group of first turns, and gives one that failed a second turn after each kind of feedback."""
    group = await rollout.group(example, seed)
    row: JsonObject = {
        "format_version": FORMAT_VERSION,
        "id": example.id,
        "source_id": example.source_id,
        "group_failed": all(played.ending is not Ending.SOLVED for played in group.trajectories),
    }
    if attempt := failed_attempt(group, rollout.config.success_f1):
        seconds = await gather(screen.second_turn(attempt, teacher) for teacher in teachers.values())
        row |= dict(zip(teachers, seconds, strict=True))
    return row
