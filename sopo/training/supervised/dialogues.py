"""Dialogues for supervised training, and those that are written from gold labels."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sopo.config import Config
from sopo.core.answer import format_answer
from sopo.core.chat import Message, user
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject
from sopo.core.margin_notes import margin_notes
from sopo.core.prompts import Prompt
from sopo.core.seeds import derive_random
from sopo.core.verdicts import as_answer, flagged_spans, gold_verdicts, judged_spans
from sopo.rl.packing import TrainingRow, lay_out
from sopo.rl.render import Renderer
from sopo.rl.reward import turn_score
from sopo.rl.trajectory import Turn
from sopo.teacher.rule import rule_hint

_SLIP_COUNTS = (1, 1, 2, 3)
_CLAUSE_END = re.compile(r"\w+(?=[.,;!?]|$)")


@dataclass(frozen=True)
class Dialogue:
    name: str
    opening: list[Message]
    answers: list[tuple[str, bool]]  # each with whether it is trained on
    feedback: list[str]  # between the answers

    def to_row(self) -> JsonObject:
        """As `read_dialogues` takes it."""
        messages: list[object] = [*self.opening]
        for (text, trained), feedback in zip(self.answers, [*self.feedback, None], strict=True):
            messages.append({"role": "assistant", "content": text, "weight": int(trained)})
            messages += [] if feedback is None else [user(feedback)]
        return {"format_version": FORMAT_VERSION, "messages": messages}


def training_row(dialogue: Dialogue, renderer: Renderer) -> TrainingRow:
    """Laid out exactly as an episode would be."""
    row = TrainingRow(renderer.prompt(dialogue.opening), [])
    for (text, trained), feedback in zip(dialogue.answers, [*dialogue.feedback, None], strict=True):
        ids = renderer.answer(text)
        if trained:
            row.trained.extend(range(len(row.ids), len(row.ids) + len(ids)))
        row.ids.extend(ids if feedback is None else ids + renderer.follow_up(ids, feedback))
    return row


def gold_rows(
    config: Config, examples: Sequence[Example], prompt: Prompt, renderer: Renderer
) -> Iterator[tuple[Example, TrainingRow]]:
    assert config.sft
    if config.student.answer == "quotes":
        return (
            (e, training_row(dialogue, renderer)) for e, dialogue in gold_dialogues(config, examples, prompt)
        )
    return (
        (example, verdict_row(example, prompt, renderer, config, style))
        for example, style in _taught(config, examples)
        if judged_spans(example.response)
    )


def gold_dialogues(
    config: Config, examples: Sequence[Example], prompt: Prompt
) -> Iterator[tuple[Example, Dialogue]]:
    assert config.sft
    share, success = config.sft.revise_share, config.rollout.success_f1
    for example, style in _taught(config, examples):
        yield example, gold_dialogue(example, prompt, share, success, config.seed, style)


def _taught(config: Config, examples: Sequence[Example]) -> Iterator[tuple[Example, str]]:
    """The examples that the cold start keeps, each with the style of any hint."""
    assert config.sft
    for example in examples:
        if example.spans or derive_random(config.seed, "clean", example.id).random() < config.sft.clean_share:
            yield example, derive_random(config.seed, "style", example.id).choice(config.sft.hint_styles)


def verdict_row(
    example: Example, prompt: Prompt, renderer: Renderer, config: Config, style: str
) -> TrainingRow:
    """Lays out the gold verdicts as a first turn, and for some rows again after a hint on a wrong attempt.

    The first turn is always trained, since the wrong attempt shows only in the second turn's hint and notes.
    """
    assert config.sft
    sentences, opening = judged_spans(example.response), renderer.prompt([user(prompt.fill(example))])
    gold, (fed, places) = gold_verdicts(example, sentences), renderer.feed(example.response, sentences)
    turns = [Turn(fed, [renderer.choices[flagged] for flagged in gold], [], "", places=places)]
    draw = derive_random(config.seed, "revise", example.id)
    if draw.random() < config.sft.revise_share:
        has_notes = config.rollout.margin_notes
        # With one slip alone, a student who sees its earlier verdicts would learn to trust all the others.
        slips = draw.choice(_SLIP_COUNTS) if has_notes else 1
        wrong = flagged_spans(sentences, _with_slips(gold, slips, draw))
        hint = rule_hint(example, as_answer(example.response, wrong), style)
        lead = renderer.follow_up(fed, hint)
        if has_notes:
            notes = margin_notes(example.response, sentences, wrong, hint)
            fed, places = renderer.feed(example.response, sentences, notes)
        turns.append(replace(turns[0], lead_ids=lead + fed, places=[len(lead) + place for place in places]))
    return lay_out(opening, turns, renderer.choices)


def _with_slips(gold: list[bool], count: int, draw: random.Random) -> list[bool]:
    """Makes up to `count` verdicts wrong. Where both can happen, a miss is as likely as a false flag."""
    verdicts = list(gold)
    for _ in range(count):
        kind = draw.choice(sorted(set(gold)))
        slip = draw.choice([index for index, flagged in enumerate(gold) if flagged == kind])
        verdicts[slip] = not kind
    return verdicts


def gold_dialogue(
    example: Example,
    prompt: Prompt,
    revise_share: float,
    success_f1: float,
    seed: int,
    style: str = "pointer",
) -> Dialogue:
    """A small student ignores hints unless its cold start shows some being used."""
    name, opening, gold = (
        f"id {example.id}",
        [user(prompt.fill(example))],
        (format_answer(example.quotes), True),
    )
    draw = derive_random(seed, "revise", example.id)
    wrong = _wrong_quotes(example, success_f1, draw) if draw.random() < revise_share else None
    if wrong is None:
        return Dialogue(name, opening, [gold], [])
    attempt = format_answer(wrong)
    return Dialogue(name, opening, [(attempt, False), gold], [rule_hint(example, attempt, style)])


def _wrong_quotes(example: Example, success_f1: float, draw: random.Random) -> list[str] | None:
    candidates = [[], *([word] for word in _CLAUSE_END.findall(example.response))]
    draw.shuffle(candidates)
    return next((quotes for quotes in candidates if turn_score(example, quotes) < success_f1), None)
