"""The only chat-template code. Turns are appended as ids; sampled ids are never encoded again."""

import re
import uuid
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain, islice, pairwise
from typing import Any

from sopo.core.chat import Message, user
from sopo.core.errors import InputError
from sopo.core.example import Span

# Random, so that no user's text can hold them.
_BREAK, _ANSWER = uuid.uuid4().hex, uuid.uuid4().hex
_THINK_END = "</think>"
_VERDICT_MARK = " =>"


class Renderer:
    def __init__(
        self, tokenizer: Any, window: int, thinking: bool = True, stop_ids: Iterable[int] = ()
    ) -> None:
        if not tokenizer.chat_template:
            raise InputError(f"{tokenizer.name_or_path} has no chat template; use an instruction-tuned model")
        self.tokenizer, self.window, self.thinking = tokenizer, window, thinking
        markers = [token for token in tokenizer.get_added_vocab() if len(token.strip()) > 1]
        self._marker_starts = re.compile("(?=" + ("|".join(map(re.escape, markers)) or "(?!)") + ")(.)", re.S)
        # Where a template closes no turn, as GLM's, the next role's marker does.
        closing = (
            self._encode(self._after_answer([]).strip())
            or self._encode(self._after_answer([user("?")]).strip())[:1]
        )
        special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
        self.end_id: int = next((index for index in closing if index in special), tokenizer.eos_token_id)
        self.stop_ids = frozenset({self.end_id, tokenizer.eos_token_id, *stop_ids} - {None})
        self._opens_thinking = self._render([user("?")], True).rstrip().endswith("<think>")

    def prompt(self, messages: list[Message]) -> list[int]:
        return self._encode(self._prompt_text(messages))

    def prompt_lengths(self, prompts: Iterable[list[Message]]) -> list[int]:
        """Encodes many at a time, on all cores."""
        texts, lengths = map(self._prompt_text, prompts), list[int]()
        while batch := [text.split(_BREAK) for text in islice(texts, 512)]:
            pieces = iter(self._encode_each(list(chain.from_iterable(batch))))
            lengths += [sum(map(len, islice(pieces, len(parts)))) for parts in batch]
        return lengths

    def follow_up(self, sampled: list[int], feedback: str) -> list[int]:
        """The ids between a sampled turn and the next, with a closer if the student wrote none."""
        ids = self._encode(self._after_answer([user(self._escape(feedback))]))
        if sampled[-1] == self.end_id and self.end_id in ids:
            return ids[ids.index(self.end_id) + 1 :]
        return ids

    def answer(self, text: str) -> list[int]:
        """The ids that a student who wrote `text` would have sampled, for supervised targets."""
        opened = text.startswith("<think>")
        if not (opened or self._opens_thinking):
            return [*self._encode(self._escape(text)), self.end_id]
        thought, closed, rest = text.removeprefix("<think>").partition(_THINK_END)
        if not closed:
            thought, rest = "\n", "\n\n" + thought
        head = (
            self._escape(thought.removeprefix("\n"))
            if self._opens_thinking
            else "<think>" + self._escape(thought)
        )
        return [*self._encode(head + _THINK_END + self._escape(rest)), self.end_id]

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """The verdicts' tokens: supported, and not."""
        yes, no = (self._encode(word)[-1] for word in (" yes", " no"))
        if yes == no:
            raise InputError(f"{self.tokenizer.name_or_path} cannot tell yes from no by one token")
        return yes, no

    def feed(
        self, response: str, sentences: Sequence[Span], notes: Sequence[str] = ()
    ) -> tuple[list[int], list[int]]:
        """Encodes the response with any note and a mark after each sentence.

        Returns the ids, and how many of them precede each verdict.
        """
        if not sentences:
            return [], []
        opening = self._encode(f"\n{_THINK_END}\n\n") if self._opens_thinking else []
        mark, ends = self._encode(_VERDICT_MARK), [0, *(end for _, end in sentences)]
        texts = [response[start:end] for start, end in pairwise(ends)]
        if notes:
            texts = [text + note for text, note in zip(texts, notes, strict=True)]
        pieces = [self._encode(self._escape(text)) + mark for text in texts]
        return list(chain(opening, *pieces)), list(accumulate(map(len, pieces), initial=len(opening)))[1:]

    def text(self, sampled: list[int]) -> str:
        cut = self.is_cut(sampled)
        text: str = self.tokenizer.decode(
            sampled if cut else sampled[:-1], clean_up_tokenization_spaces=False
        )
        # Restore the template's opening tag, or a draft in cut-off reasoning would pass for an answer.
        return "<think>\n" + text if cut and self._opens_thinking and _THINK_END not in text else text

    def is_cut(self, sampled: list[int]) -> bool:
        return sampled[-1] not in self.stop_ids

    def _prompt_text(self, messages: list[Message]) -> str:
        return self._render(
            [{"role": m["role"], "content": self._escape(m["content"])} for m in messages], True
        )

    def _after_answer(self, following: list[Message]) -> str:
        # Templates may rewrite earlier turns (Qwen3 drops their reasoning), so the real
        # history is never rendered again: a stand-in marks where the student's text ends.
        text = self._render(
            [user("?"), {"role": "assistant", "content": _ANSWER}, *following], bool(following)
        )
        if text.count(_ANSWER) != 1:
            raise InputError(f"{self.tokenizer.name_or_path}: the chat template drops earlier answers")
        return text.partition(_ANSWER)[2]

    def _render(self, messages: list[Message], open_turn: bool) -> str:
        text: str = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=open_turn, enable_thinking=self.thinking
        )
        return text

    def _escape(self, text: str) -> str:
        """A spelled-out control token is encoded in two pieces, so it stays ordinary text."""
        return self._marker_starts.sub(lambda match: match[1] + _BREAK, text)

    def _encode(self, text: str) -> list[int]:
        return list(chain.from_iterable(self._encode_each(text.split(_BREAK))))

    def _encode_each(self, texts: list[str]) -> list[list[int]]:
        return list(self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"])
