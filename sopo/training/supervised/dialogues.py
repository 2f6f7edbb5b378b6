"""Dialogues for supervised training, and those that are written from gold labels."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sopo.config import RolloutConfig, SftConfig
from sopo.core.answer import format_answer
from sopo.core.chat import Message, user
from sopo.core.example import Example
from sopo.core.files import FORMAT_VERSION, JsonObject
from sopo.core.forms import Form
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
    answers: list[tuple[str, bool]]  # Each answer's text, and whether it is trained on.
    feedback: list[str]  # The user's messages between the answers.

    def to_row(self) -> JsonObject:
        """Returns the dialogue in the form that `read_dialogues` reads."""
        messages: list[object] = [*self.opening]
        for number, (text, is_trained) in enumerate(self.answers):
            messages.append({"role": "assistant", "content": text, "weight": int(is_trained)})
            if number < len(self.feedback):
                messages.append(user(self.feedback[number]))
        return {"format_version": FORMAT_VERSION, "messages": messages}


def training_row(dialogue: Dialogue, renderer: Renderer) -> TrainingRow:
    """Lays a dialogue out exactly as an episode with the same words would be."""
    row = TrainingRow(renderer.prompt(dialogue.opening), [])
    for number, (text, is_trained) in enumerate(dialogue.answers):
        ids = renderer.answer(text)
        if is_trained:
            row.trained.extend(range(len(row.ids), len(row.ids) + len(ids)))
        row.ids.extend(ids)
        if number < len(dialogue.feedback):
            row.ids.extend(renderer.follow_up(ids, dialogue.feedback[number]))
    return row


@dataclass(frozen=True)
class GoldTargets:
    """Writes the cold start's targets from the gold labels."""

    prompt: Prompt
    sft: SftConfig
    rollout: RolloutConfig
    seed: int

    def rows(
        self, examples: Sequence[Example], form: Form, renderer: Renderer
    ) -> Iterator[tuple[Example, TrainingRow]]:
        """Yields each example that the cold start keeps, with its row in the student's answer form."""
        for example in self._kept(examples):
            if form.writes_text:
                yield example, training_row(self._dialogue(example), renderer)
            elif judged_spans(example.response):
                yield example, self._verdict_row(example, renderer)

    def dialogues(self, examples: Sequence[Example]) -> list[Dialogue]:
        return [self._dialogue(example) for example in self._kept(examples)]

    def _kept(self, examples: Sequence[Example]) -> Iterator[Example]:
        for example in examples:
            if example.spans or derive_random(self.seed, "clean", example.id).random() < self.sft.clean_share:
                yield example

    def _hint_style(self, example: Example) -> str:
        return derive_random(self.seed, "style", example.id).choice(self.sft.hint_styles)

    def _dialogue(self, example: Example) -> Dialogue:
        style = self._hint_style(example)
        return gold_dialogue(
            example, self.prompt, self.sft.revise_share, self.rollout.success_f1, self.seed, style
        )

    def _verdict_row(self, example: Example, renderer: Renderer) -> TrainingRow:
        """Lays out the gold verdicts as a first turn, and for some rows again after a hint on a wrong try.

        The first turn is always trained, since the wrong try shows only in the second turn's hint and notes.
        """
        response, sentences = example.response, judged_spans(example.response)
        gold = gold_verdicts(example, sentences)
        fed_ids, places = renderer.feed(response, sentences)
        first = Turn(fed_ids, [renderer.choices[flagged] for flagged in gold], [], "", places=places)
        turns = [first]
        draw = derive_random(self.seed, "revise", example.id)
        if draw.random() < self.sft.revise_share:
            # If there were always one slip, a student who sees its earlier verdicts would trust the rest.
            slips = draw.choice(_SLIP_COUNTS) if self.rollout.margin_notes else 1
            wrong = flagged_spans(sentences, _with_slips(gold, slips, draw))
            hint = rule_hint(example, as_answer(response, wrong), self._hint_style(example))
            hint_ids = renderer.follow_up(fed_ids, hint)
            if self.rollout.margin_notes:
                notes = margin_notes(response, sentences, wrong, hint)
                fed_ids, places = renderer.feed(response, sentences, notes)
            places = [len(hint_ids) + place for place in places]
            turns.append(replace(first, lead_ids=hint_ids + fed_ids, places=places))
        return lay_out(renderer.prompt([user(self.prompt.fill(example))]), turns, renderer.choices)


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
    """Returns a dialogue that ends in the gold list, and for some examples begins with a wrong answer.

    The wrong answer is not trained. It is there because a small student ignores hints until it has seen some.
    """
    name = f"id {example.id}"
    opening = [user(prompt.fill(example))]
    gold = (format_answer(example.quotes), True)
    draw = derive_random(seed, "revise", example.id)
    wrong = _wrong_quotes(example, success_f1, draw) if draw.random() < revise_share else None
    if wrong is None:
        return Dialogue(name, opening, [gold], [])
    attempt = format_answer(wrong)
    return Dialogue(name, opening, [(attempt, False), gold], [rule_hint(example, attempt, style)])


def _wrong_quotes(example: Example, success_f1: float, draw: random.Random) -> list[str] | None:
    """Draws a wrong answer: the empty list, or the last word of a clause. Returns None if none is wrong."""
    candidates = [[], *([word] for word in _CLAUSE_END.findall(example.response))]
    draw.shuffle(candidates)
    return next((quotes for quotes in candidates if turn_score(example, quotes) < success_f1), None)
