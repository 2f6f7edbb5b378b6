"""Replays a run's failed first turns under each teacher prompt, with no training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TypedDict, get_args

import numpy as np

from sopo.config import Config, RolloutConfig, RuleStyle
from sopo.core.concurrency import map_at_once, run_async
from sopo.core.console import progress
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject, write_jsonl
from sopo.core.forms import Form
from sopo.core.proportions import holm, wilson
from sopo.core.seeds import derive_random, derive_seed
from sopo.core.signals import deferred_signals
from sopo.core.table import Table, percent
from sopo.engines.loading import load_renderer
from sopo.engines.ranks import join_ranks
from sopo.engines.sampling.sampler import TransformersSampler
from sopo.engines.sampling.vllm_engine import VllmSampler
from sopo.eval.bootstrap import DRAWS, p_value, resample
from sopo.eval.primary import mean_ratio
from sopo.models.opening import open_chat
from sopo.rl.render import Renderer
from sopo.rl.reward import count_turn, is_solved
from sopo.rl.rollout import Teacher
from sopo.rl.sampling import Sampler
from sopo.rl.trajectory import Group, Turn
from sopo.rl.turns import GroupContext, Hint, turn_taker
from sopo.teacher.leaks import LeakGuard
from sopo.teacher.rule import RuleTeacher, has_own_hint, main_name
from sopo.training.run.folder import RunFolder
from sopo.training.teachers import guarded_teacher, teacher_spec

CONTROL = "try-again"  # A second try alone recovers some attempts.


@dataclass(frozen=True)
class Attempt:
    example: Example
    prompt_ids: list[int]
    turn: Turn


class SecondTurn(TypedDict):
    """What one kind of feedback made of an attempt. It is a line of the screen's results."""

    format_version: int
    id: str
    first: str
    feedback: JsonObject
    second: str | None  # It is None if there was no hint, or no room for another turn.
    score: float
    recovered: bool
    tokens: int


def failed_attempt(group: Group, success_f1: float) -> Attempt | None:
    """Draws one of the group's first turns that parses and is wrong, if it has any."""
    example, firsts = group.example, [played.turns[0] for played in group.trajectories]
    failed = [turn for turn in firsts if not (turn.error or is_solved(example, turn, turn.score, success_f1))]
    return Attempt(example, group.prompt_ids, derive_random(example.id).choice(failed)) if failed else None


def failed_attempts(run: RunFolder, limit: int) -> list[Attempt]:
    """Returns at most one for each example, from the earliest steps, whose policy is nearest the start."""
    success = run.read_config().rollout.success_f1
    groups = (group for step in run.rollout_steps() for group in run.read_rollouts(step))
    attempts: dict[str, Attempt] = {}
    for group in groups:
        if attempt := failed_attempt(group, success):
            attempts.setdefault(group.example.id, attempt)
        if len(attempts) == limit:
            break
    if not attempts:
        raise InputError(f"{run.path} has no rollouts with a wrong first answer that parses")
    return list(attempts.values())


@dataclass(frozen=True)
class Screen:
    """Gives failed first turns a hint and a second turn."""

    rollout: RolloutConfig
    form: Form
    seed: int
    renderer: Renderer
    sampler: Sampler
    attempts: Sequence[Attempt] = ()

    def replay(self, name: str, teacher: Teacher, out: Path) -> list[SecondTurn]:
        work, count = partial(self.second_turn, teacher=teacher), len(self.attempts)
        with progress(name, count) as advance:
            rows = run_async(map_at_once(work, self.attempts, count, advance))
        write_jsonl(out / f"{name}.jsonl", (dict(row) for row in rows))
        return rows

    async def second_turn(self, attempt: Attempt, teacher: Teacher) -> SecondTurn:
        rules, example, first = self.rollout, attempt.example, attempt.turn
        seed = derive_seed(self.seed, "screen", example.id)  # It is the same under every teacher prompt.
        feedback = await teacher.feedback(example, first.text, seed)
        unanswered = SecondTurn(
            format_version=FORMAT_VERSION,
            id=example.id,
            first=first.text,
            feedback=vars(feedback),
            second=None,
            score=first.score,
            recovered=False,
            tokens=0,
        )
        if feedback.text is None:
            return unanswered
        student = turn_taker(self.form, GroupContext(self.renderer, self.sampler, rules, example, ""))
        history = attempt.prompt_ids + first.shown_ids
        second = await student.turn(history, Hint(feedback.text, first), seed, may_continue=False)
        if second is None:
            return unanswered
        counts, error = count_turn(example, second)
        score = 0.0 if error else counts.f1
        recovered = is_solved(example, second, score, rules.success_f1)
        return unanswered | {
            "second": second.text,
            "score": score,
            "recovered": recovered,
            "tokens": len(second.ids),
        }

    def table(self, results: Mapping[str, list[SecondTurn]]) -> Table:
        """Compares the recovery under each kind of feedback with the first, which is the control."""
        counts = [[np.array([(row["recovered"], 1) for row in rows], float)] for rows in results.values()]
        sources = [attempt.example.source_id for attempt in self.attempts]
        samples = resample(counts, mean_ratio, sources, DRAWS)
        body, units = [], len(set(sources))  # Attempts at one source are not independent.
        tests = [p_value(sample - samples[0], units) for sample in samples[1:]]
        corrected = ["-", *(f"{p:.4f}" for p in holm(tests))]
        for (name, rows), (table,), p in zip(results.items(), counts, corrected, strict=True):
            rate = float(table[:, 0].mean())
            low, high = wilson(rate * units, units)
            hints = [row["feedback"] for row in rows]
            failed = sum(hint["error"] is not None for hint in hints)
            answered = sum(hint["calls"] for hint in hints) - failed
            withheld = sum(hint["text"] is None for hint in hints) - failed
            body.append(
                [
                    name,
                    percent(rate),
                    f"[{percent(low)}, {percent(high)}]",
                    p,
                    percent(sum(hint["leaks"] for hint in hints) / answered if answered else None),
                    str(withheld),
                    str(failed),
                    f"{fmean(hint['tokens'] for hint in hints):.1f}",
                    f"{fmean(row['tokens'] for row in rows):.1f}",
                ]
            )
        header = ["feedback", "recovered %", "95% interval", "Holm p", "leaked %", "withheld", "failed"]
        header += ["teacher tokens", "student tokens"]
        note = (
            f"{len(self.attempts):,} failed first turns. An attempt that gets no hint has not recovered. "
            f"Intervals are Wilson's, over {units:,} sources. "
            f"p is against {CONTROL}, and tokens are means for an attempt."
        )
        return Table("screen", "Recovery after one hint", header, body, note)


def _teachers(
    config: Config, styles: Mapping[str, str], attempts: Sequence[Attempt], out: Path
) -> dict[str, Teacher]:
    if config.teacher.backend == "rule":
        has_hints = all(has_own_hint(attempt.example) for attempt in attempts)
        distinct = dict.fromkeys(main_name(style) for style in get_args(RuleStyle))
        usable = [style for style in distinct if has_hints or style != "hint-column"]
        return {style: LeakGuard(RuleTeacher(style), style != "leak") for style in usable}
    chat = open_chat(teacher_spec(config.teacher, config.student, config.sampler, out / "calls.jsonl"))
    teachers: dict[str, Teacher] = {CONTROL: RuleTeacher(CONTROL), "rule": LeakGuard(RuleTeacher(), True)}
    for name, style in styles.items():
        teachers[name] = guarded_teacher(chat, config.teacher.model_copy(update={"style": style}))
    return teachers


def run_screen(
    run: RunFolder, config: Config, styles: Mapping[str, str], model: str | None, limit: int, out: Path
) -> Table:
    attempts = failed_attempts(run, limit)
    if config.sft:
        start = str(run.sft_model)
    elif config.student.layers:
        start = str(run.cut_model)
    else:
        start = config.student.model
    renderer, model = load_renderer(start, config.student.thinking), model or start
    if load_renderer(model).tokenizer.get_vocab() != renderer.tokenizer.get_vocab():
        raise InputError(f"{model} has another vocabulary than the run's rollouts")
    sampler: Sampler
    if config.sampler.backend == "vllm":
        sampler = VllmSampler(model, config.student.precision, config.sampler, join_ranks())
    else:  # A run's servers are left alone, since it may still be using them.
        sampler = TransformersSampler(model, config.student.precision, config.sampler)
    screen = Screen(config.rollout, config.student.form, config.seed, renderer, sampler, attempts)
    teachers = _teachers(config, styles, attempts, out)
    with deferred_signals():
        return screen.table({name: screen.replay(name, teacher, out) for name, teacher in teachers.items()})
