"""The two ways in which a student takes a turn: by writing, or by a verdict after each sentence."""

import asyncio
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from sopo.config import RolloutConfig
from sopo.core.example import Example
from sopo.core.margin_notes import margin_notes
from sopo.core.verdicts import as_answer, draw_verdicts, flagged_spans, judged_spans, log_probability
from sopo.rl.render import Renderer
from sopo.rl.sampling import Reading, Request, Sampler
from sopo.rl.trajectory import Turn


@dataclass(frozen=True)
class GroupContext:
    """What the turns of one group have in common."""

    renderer: Renderer
    sampler: Sampler
    config: RolloutConfig
    example: Example
    group: str


@dataclass(frozen=True)
class Hint:
    """The teacher's words, and the turn that they answer."""

    text: str
    attempt: Turn


class Form(Protocol):
    choices: tuple[int, ...]  # the only tokens that can be sampled; none means any

    async def turn(self, history: list[int], hint: Hint | None, seed: int, may_continue: bool) -> Turn | None:
        """Takes the turn after `history` and any hint. Returns None if there is no room for it."""


class Writing:
    choices: tuple[int, ...] = ()

    def __init__(self, seat: GroupContext) -> None:
        self.seat = seat

    async def turn(self, history: list[int], hint: Hint | None, seed: int, may_continue: bool) -> Turn | None:
        renderer, config = self.seat.renderer, self.seat.config
        lead = renderer.follow_up(history, hint.text) if hint else []
        ids = history + lead
        if (room := min(config.max_episode_tokens - len(ids), config.max_turn_tokens)) < 1:
            return None
        request = Request(
            ids, room, seed, self.seat.group, config.temperature, 0, renderer.stop_ids, may_continue
        )
        sample = await self.seat.sampler.sample(request)
        text, cut = renderer.text(sample.ids), renderer.is_cut(sample.ids)
        return Turn(lead, sample.ids, sample.logprobs, text, sample.policy_version, cut)


class Judging:
    """Takes a verdict after each sentence. Trajectories that have read the same text share one pass."""

    def __init__(self, seat: GroupContext) -> None:
        self.seat, self.choices = seat, seat.renderer.choices
        self._sentences = judged_spans(seat.example.response)
        self._plain_feed = seat.renderer.feed(seat.example.response, self._sentences)
        self._read = cache(lambda reading: asyncio.ensure_future(seat.sampler.read(reading)))

    def _feed(self, hint: Hint | None) -> tuple[list[int], list[int]]:
        if hint is None or not self.seat.config.margin_notes:
            return self._plain_feed
        response = self.seat.example.response
        notes = margin_notes(response, self._sentences, hint.attempt.spans or [], hint.text)
        return self.seat.renderer.feed(response, self._sentences, notes)

    async def turn(self, history: list[int], hint: Hint | None, seed: int, may_continue: bool) -> Turn | None:
        lead = self.seat.renderer.follow_up(history, hint.text) if hint else []
        fed, fed_places = self._feed(hint)
        config, ids = self.seat.config, (*history, *lead, *fed)
        if len(ids) >= config.max_episode_tokens:
            return None
        places = [len(lead) + place for place in fed_places]
        reading = Reading(ids, tuple(len(history) + place for place in places), self.choices, self.seat.group)
        odds = await self._read(reading)
        verdicts = draw_verdicts(odds.log_odds, config.temperature, seed)
        logprobs = [
            log_probability((value if flagged else -value) / config.temperature)
            for value, flagged in zip(odds.log_odds, verdicts, strict=True)
        ]
        spans = flagged_spans(self._sentences, verdicts)
        sampled, text = (
            [self.choices[flagged] for flagged in verdicts],
            as_answer(self.seat.example.response, spans),
        )
        return Turn(lead + fed, sampled, logprobs, text, odds.policy_version, places=places, spans=spans)


FORMS: dict[str, type[Writing | Judging]] = {"quotes": Writing, "verdicts": Judging}
