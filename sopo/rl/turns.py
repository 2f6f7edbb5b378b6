"""The two ways in which a student takes a turn: by writing, or by a verdict after each sentence."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from sopo.config import RolloutConfig
from sopo.core.example import Example
from sopo.core.forms import Form
from sopo.core.margin_notes import margin_notes
from sopo.core.verdicts import as_answer, draw_verdicts, flagged_spans, judged_spans, log_probability
from sopo.rl.render import Renderer
from sopo.rl.sampling import Odds, Reading, Request, Sampler
from sopo.rl.trajectory import Turn


@dataclass(frozen=True)
class GroupContext:
    """What the turns of one group have in common."""

    renderer: Renderer
    sampler: Sampler
    config: RolloutConfig
    example: Example
    group: str  # The sampler shares the prefixes of requests that have the same name here.


@dataclass(frozen=True)
class Hint:
    """The teacher's words, and the turn that they answer."""

    text: str
    attempt: Turn


class TurnTaker(Protocol):
    choices: tuple[int, ...]  # The only tokens that can be sampled. If it is empty, any token can.

    async def turn(self, history: list[int], hint: Hint | None, seed: int, may_continue: bool) -> Turn | None:
        """Takes the turn after `history` and any hint. Returns None if there is no room for it."""


def turn_taker(form: Form, context: GroupContext) -> TurnTaker:
    return Writing(context) if form.writes_text else Judging(context)


class Writing:
    """Samples an answer token by token."""

    choices: tuple[int, ...] = ()

    def __init__(self, context: GroupContext) -> None:
        self.context = context

    async def turn(self, history: list[int], hint: Hint | None, seed: int, may_continue: bool) -> Turn | None:
        renderer, config = self.context.renderer, self.context.config
        lead_ids = renderer.follow_up(history, hint.text) if hint else []
        ids = history + lead_ids
        room = min(config.max_episode_tokens - len(ids), config.max_turn_tokens)
        if room < 1:
            return None
        request = Request(
            ids=ids,
            max_tokens=room,
            seed=seed,
            group=self.context.group,
            temperature=config.temperature,
            stop_ids=renderer.stop_ids,
            may_continue=may_continue,
        )
        sample = await self.context.sampler.sample(request)
        return Turn(
            lead_ids=lead_ids,
            ids=sample.ids,
            logprobs=sample.logprobs,
            text=renderer.text(sample.ids),
            policy_version=sample.policy_version,
            cut=renderer.is_cut(sample.ids),
        )


class Judging:
    """Feeds the response to the model, and draws a verdict after each sentence."""

    def __init__(self, context: GroupContext) -> None:
        self.context = context
        self.choices = context.renderer.choices
        self._response = context.example.response
        self._sentences = judged_spans(self._response)
        self._plain_feed = context.renderer.feed(self._response, self._sentences)
        self._readings: dict[Reading, asyncio.Future[Odds]] = {}

    async def turn(self, history: list[int], hint: Hint | None, seed: int, may_continue: bool) -> Turn | None:
        config = self.context.config
        hint_ids = self.context.renderer.follow_up(history, hint.text) if hint else []
        fed_ids, fed_places = self._feed(hint)
        ids = (*history, *hint_ids, *fed_ids)
        if len(ids) >= config.max_episode_tokens:
            return None
        places = [len(hint_ids) + place for place in fed_places]
        places_in_episode = tuple(len(history) + place for place in places)
        odds = await self._read(Reading(ids, places_in_episode, self.choices, self.context.group))
        verdicts = draw_verdicts(odds.log_odds, config.temperature, seed)
        logprobs = [
            log_probability((value if flagged else -value) / config.temperature)
            for value, flagged in zip(odds.log_odds, verdicts, strict=True)
        ]
        spans = flagged_spans(self._sentences, verdicts)
        return Turn(
            lead_ids=hint_ids + fed_ids,
            ids=[self.choices[flagged] for flagged in verdicts],
            logprobs=logprobs,
            text=as_answer(self._response, spans),
            policy_version=odds.policy_version,
            places=places,
            spans=spans,
        )

    def _feed(self, hint: Hint | None) -> tuple[list[int], list[int]]:
        if hint is None or not self.context.config.margin_notes:
            return self._plain_feed
        notes = margin_notes(self._response, self._sentences, hint.attempt.spans or [], hint.text)
        return self.context.renderer.feed(self._response, self._sentences, notes)

    def _read(self, reading: Reading) -> asyncio.Future[Odds]:
        """Starts a forward pass, unless another episode of the group has read the same text."""
        if reading not in self._readings:
            self._readings[reading] = asyncio.ensure_future(self.context.sampler.read(reading))
        return self._readings[reading]
