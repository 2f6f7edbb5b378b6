"""Turns messages into token ids by the model's chat template. No other module uses the template.

A later turn is appended to the ids of the earlier ones. Sampled ids are never decoded and encoded again,
since that could change them, and the trainer must see exactly what the sampler saw.
"""

import re
import uuid
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

from sopo.core.chat import Message, user
from sopo.core.errors import InputError
from sopo.core.example import Span

# These two marks are random, so that no user's text can hold them.
_BREAK = uuid.uuid4().hex  # The text on either side of it is encoded separately.
_ANSWER = uuid.uuid4().hex  # It stands in for the student's text when the template is rendered.
_THINK_END = "</think>"
_VERDICT_MARK = " =>"


class Renderer:
    def __init__(
        self, tokenizer: Any, window: int, thinking: bool = True, stop_ids: Iterable[int] = ()
    ) -> None:
        if not tokenizer.chat_template:
            raise InputError(f"{tokenizer.name_or_path} has no chat template; use an instruction-tuned model")
        self.tokenizer, self.window, self.thinking = tokenizer, window, thinking
        markers = [re.escape(token) for token in tokenizer.get_added_vocab() if len(token.strip()) > 1]
        any_marker = "|".join(markers) or "(?!)"  # Without markers, the pattern matches nothing.
        self._marker_starts = re.compile(f"(?={any_marker})(.)", re.DOTALL)
        self.end_id = self._find_end_id()
        self.stop_ids = frozenset({self.end_id, tokenizer.eos_token_id, *stop_ids} - {None})
        self._opens_thinking = self._render([user("?")], True).rstrip().endswith("<think>")

    def prompt(self, messages: list[Message]) -> list[int]:
        return self._encode(self._prompt_text(messages))

    def prompt_lengths(self, prompts: Iterable[list[Message]]) -> list[int]:
        """Returns each prompt's length in tokens. It encodes many at a time, which uses all cores."""
        texts = (self._prompt_text(messages) for messages in prompts)
        lengths = []
        while batch := [text.split(_BREAK) for text in islice(texts, 512)]:
            encoded = iter(self._encode_each([piece for pieces in batch for piece in pieces]))
            for pieces in batch:
                lengths.append(sum(len(ids) for ids in islice(encoded, len(pieces))))
        return lengths

    def follow_up(self, sampled: list[int], feedback: str) -> list[int]:
        """Returns the ids between a sampled turn and the next: any missing end token, and the feedback."""
        ids = self._encode(self._after_answer([user(self._escape(feedback))]))
        if sampled[-1] == self.end_id and self.end_id in ids:
            return ids[ids.index(self.end_id) + 1 :]
        return ids

    def answer(self, text: str) -> list[int]:
        """Returns the ids that a student who wrote `text` would have sampled, as a supervised target."""
        opened = text.startswith("<think>")
        if not (opened or self._opens_thinking):
            return [*self._encode(self._escape(text)), self.end_id]
        thought, closed, rest = text.removeprefix("<think>").partition(_THINK_END)
        if not closed:
            thought, rest = "\n", "\n\n" + thought
        if self._opens_thinking:  # The template has written the opening tag already.
            head = self._escape(thought.removeprefix("\n"))
        else:
            head = "<think>" + self._escape(thought)
        return [*self._encode(head + _THINK_END + self._escape(rest)), self.end_id]

    @cached_property
    def choices(self) -> tuple[int, ...]:
        """The two tokens of a verdict: that for a supported sentence, and that for an unsupported one."""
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
        ids = self._encode(f"\n{_THINK_END}\n\n") if self._opens_thinking else []
        mark = self._encode(_VERDICT_MARK)
        places, start = [], 0
        for (_, end), note in zip(sentences, notes or [""] * len(sentences), strict=True):
            ids += self._encode(self._escape(response[start:end] + note)) + mark
            places.append(len(ids))
            start = end
        return ids, places

    def text(self, sampled: list[int]) -> str:
        """Decodes a sampled turn, without its stop token."""
        cut = self.is_cut(sampled)
        text: str = self.tokenizer.decode(
            sampled if cut else sampled[:-1], clean_up_tokenization_spaces=False
        )
        # Restore the template's opening tag, or a draft in cut-off reasoning would pass for an answer.
        if cut and self._opens_thinking and _THINK_END not in text:
            return "<think>\n" + text
        return text

    def is_cut(self, sampled: list[int]) -> bool:
        return sampled[-1] not in self.stop_ids

    def _find_end_id(self) -> int:
        """Returns the special token with which the template ends the student's turn."""
        closing = self._encode(self._after_answer([]).strip())
        if not closing:  # Some templates, such as GLM's, end a turn only by opening the next role's.
            closing = self._encode(self._after_answer([user("?")]).strip())[:1]
        special = {index for index, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        for index in closing:
            if index in special:
                return index
        end_of_text: int = self.tokenizer.eos_token_id
        return end_of_text

    def _prompt_text(self, messages: list[Message]) -> str:
        escaped: list[Message] = [
            {"role": m["role"], "content": self._escape(m["content"])} for m in messages
        ]
        return self._render(escaped, open_turn=True)

    def _after_answer(self, following: list[Message]) -> str:
        """Returns what the template writes after a student's answer, up to the end of `following`.

        Templates may rewrite earlier turns: Qwen3's drop their reasoning. So a stand-in is rendered, and not
        the real history.
        """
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
        """Splits each control token that a text spells out, so that it is encoded as ordinary text."""
        return self._marker_starts.sub(lambda match: match[1] + _BREAK, text)

    def _encode(self, text: str) -> list[int]:
        return list(chain.from_iterable(self._encode_each(text.split(_BREAK))))

    def _encode_each(self, texts: list[str]) -> list[list[int]]:
        return list(self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"])
