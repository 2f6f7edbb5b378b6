"""Chat with a model that runs in this process."""

from collections import Counter

from sopo.core.chat import Message, Reply, TooLong
from sopo.rl.render import Renderer
from sopo.rl.sampling import Request, Sampler


class LocalChat:
    def __init__(
        self,
        renderer: Renderer,
        sampler: Sampler,
        max_tokens: int,
        temperature: float = 0.0,
        top_k: int = 0,
        answer_share: float = 0.0,
    ) -> None:
        """A prompt must leave `answer_share` of the window free, or `max_tokens` if that is less."""
        self._least_room = max(min(max_tokens, int(answer_share * renderer.window)), 1)
        self.renderer = renderer
        self.sampler = sampler
        self.max_tokens = max_tokens
        self.temperature = temperature
        self.top_k = top_k
        self._open_calls: Counter[str] = Counter()

    async def reply(self, messages: list[Message], seed: int, group: str = "") -> Reply:
        ids, window = self.renderer.prompt(messages), self.renderer.window
        if len(ids) + self._least_room > window:
            raise TooLong(
                f"too long: {len(ids):,} tokens leave no room for an answer in a window of {window:,}"
            )
        room = min(self.max_tokens, window - len(ids))
        request = Request(ids, room, seed, group, self.temperature, self.top_k, self.renderer.stop_ids)
        self._open_calls[group] += 1
        try:
            sample = await self.sampler.sample(request)
        finally:
            self._open_calls[group] -= 1
            if not self._open_calls[group]:  # the sampler may now free what it kept for this group
                del self._open_calls[group]
                self.sampler.release(group)
        text = self.renderer.text(sample.ids)
        is_cut = self.renderer.is_cut(sample.ids)
        return Reply(text, is_cut, prompt_tokens=len(ids), tokens=len(sample.ids))
