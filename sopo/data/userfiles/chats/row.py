"""Works out what the model had seen when it wrote each reply of a row."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from sopo.core.errors import InputError
from sopo.data.fields import PLACEHOLDER, NoContext, UncheckedReply, is_nothing, read_string
from sopo.data.userfiles.cells import decode_cell, open_documents, strings_in
from sopo.data.userfiles.chats.conversation import Exchange, responses_in
from sopo.data.userfiles.chats.evidence import (
    FEW_WORDS,
    PASTED,
    UnclearEvidence,
    documents_in,
    has_figures,
    is_instruction,
    is_lead_in,
    is_only_question,
    is_small_talk,
    tool_results,
)
from sopo.data.userfiles.chats.messages import Message, said_by
from sopo.data.userfiles.chats.pasted import without_own_words
from sopo.data.userfiles.chats.traces import Step, traced_prompt, traced_results
from sopo.data.userfiles.record import FileOptions

# In the name of a column whose passages one search found, so that earlier turns cannot have seen them.
_SEARCHED = re.compile("retriev|search", re.IGNORECASE)


class Reply(NamedTuple):
    turn: int  # among the turns of its row, from 1
    choice: int | None
    response: str | None  # None if the turn ends before an answer
    # For a text before a call: its number among the turn's, and the call's place among the turn's messages.
    part: int | None = None
    end: int | None = None


class Texts(NamedTuple):
    context: Any  # a passage, a record, or a list of them
    response: str
    question: str | None
    source: Any = None  # for a turn with passages, its context without the user's words
    citable: Sequence[Any] = ()  # the passages that its citations count


@dataclass(kw_only=True)
class LoggedRow:
    """A row's turns, with the passages that it holds outside its messages. A plain row has one turn."""

    place: str
    options: FileOptions
    turns: Sequence[Exchange]
    stored: Any = None  # the context column, or None if the row has none
    stored_question: str | None = None
    steps: Sequence[Step] | None = None  # None unless the row is a trace
    is_chat: bool = False
    is_transcript: bool = False  # whether it has only messages, and no response apart from them
    names: tuple[str, str] = ("response", "question")  # of the columns, for messages
    context_name: str = "context"  # the column or path of `stored`
    is_last_alone: bool = False  # whether the user has named the one reply to check
    remedy: str = ""  # ends the message for a row without passages
    has_unread_passages: bool = False  # whether a column of unknown name seems to hold them
    passages: Collection[str] = ()  # those of its system messages that come from a column of passages
    _results: dict[tuple[int, int | None], list[str]] = field(default_factory=dict)  # by turn and end

    def replies(self) -> list[Reply]:
        """Lists the replies to check, in order. The list is never empty."""
        replies = []
        for number in range(1, len(self.turns) + 1):
            if not self._is_left_out(number):
                replies += self._replies_in(number)
        return replies or [Reply(len(self.turns), None, None)]

    def texts(self, reply: Reply) -> Texts:
        """Returns a reply with its context and question, or raises the reason why it cannot be checked."""
        if reply.response is None:
            raise InputError(f"{self.place}: the response is JSON that does not end with an assistant's text")
        limits = self.options.limits
        response = read_string(reply.response, self.names[0], self.place, limits)
        asked = read_string(self._question(reply) or "", self.names[1], self.place, limits)
        question = asked if asked and not PLACEHOLDER.fullmatch(asked) else self.stored_question
        try:
            return self._with_context(reply, response, question)
        except RecursionError:
            raise InputError(f"{self.place}: the row is nested too deep") from None
        except UnclearEvidence as error:
            raise InputError(f"{self.place}: {error}{self.options.advise('context', 'PATH')}") from None

    @property
    def start(self) -> str:
        """When a trace began, as a text that sorts, or nothing if that is unknown."""
        return min((step.start for step in self.steps or () if step.start), default="")

    def _replies_in(self, number: int) -> list[Reply]:
        """Lists the texts of a turn that state something before a call of a tool, and then its answer."""
        *early, final = self.turns[number - 1].parts
        replies: list[Reply] = []
        for part in early:
            (text,) = responses_in([message._replace(choice=None) for message in part.said])
            if not is_lead_in(text, self._seen(number, part.end) if has_figures(text) else []):
                replies.append(Reply(number, None, text, len(replies) + 1, part.end))
        choices = responses_in(self._without_lead_ins(final.said, number))
        if len(choices) > 1:
            return replies + [Reply(number, choice, text) for choice, text in enumerate(choices, 1)]
        return [*replies, Reply(number, None, choices[0] if choices else None)]

    def _without_lead_ins(self, said: Sequence[Message], number: int) -> list[Message]:
        """Leaves out any choice that only announces a call."""
        turn = self.turns[number - 1]
        asides = said_by((each for each in turn.asides if each.choice), "call")
        lead_ins = {text for text in asides if is_lead_in(text, turn.messages)} - set(turn.texts)
        return [message for message in said if message.text not in lead_ins]

    def _question(self, reply: Reply) -> str | None:
        """Returns the user's last words before a reply."""
        turn = self.turns[reply.turn - 1]
        return Exchange(turn.messages[: reply.end], []).question

    def _is_left_out(self, number: int) -> bool:
        """Tells whether a turn is no reply of this row, so that it gets no result."""
        turn = self.turns[number - 1]
        if number == len(self.turns):  # a chat may end with the user's thanks
            return self.is_transcript and not (turn.answers or turn.has_calls)
        if self.is_last_alone:
            return True
        if number == 1 and len(turn.answers) == len(turn.messages):  # an app's fixed opening words
            return not any(map(has_figures, turn.texts))
        return not self.is_transcript and self._lacks_passages(number)

    def _lacks_passages(self, number: int) -> bool:
        """Tells whether this is an earlier turn of a row that has only its last turn's passages."""
        turn = self.turns[number - 1]
        if number >= self._last_reply or not self._holds_passages_apart:
            return False
        if self._has_list_for_each_turn or self._serves_whole_chat:
            return False
        if documents_in(turn.messages) or all(map(is_small_talk, turn.texts)):
            return False
        if is_nothing(self.stored) or self.is_transcript:
            return not turn.has_calls
        seen = {message.text for message in self._seen(number) if message.role != "assistant"}
        return not all(isinstance(passage, str) and passage in seen for passage in listed(self.stored))

    @cached_property
    def _holds_passages_apart(self) -> bool:
        """Whether passages were retrieved for the last turn, and kept outside its messages."""
        if self.stored is not None or self._retrieved:
            return True
        # An app that pastes passages into its system prompt may paste others for each request.
        prompts = [] if self.is_transcript else said_by(self.turns[0].messages, "system")
        if any(map(PASTED.search, prompts)):
            return True
        return any(step.is_source and step.kind != "tool" for step in self.steps or ())

    @cached_property
    def _last_reply(self) -> int:
        """The number of the last turn, unless that is only the user's closing words."""
        return len(self.turns) - int(self._is_left_out(len(self.turns)))

    @cached_property
    def _serves_whole_chat(self) -> bool:
        """Whether the context column is a transcript's knowledge base, which every turn had."""
        return self.is_transcript and self.stored is not None and not _SEARCHED.search(self.context_name)

    @cached_property
    def _has_list_for_each_turn(self) -> bool:
        """Whether the context column holds one list of passages for each of several answered turns."""
        answered = sum(bool(turn.answers) for turn in self.turns)
        if not isinstance(self.stored, list) or answered < 2 or len(self.stored) != answered:
            return False
        return all(isinstance(passages, list) for passages in self.stored)

    def _stored_by(self, number: int) -> Any:
        """Returns the part of the context column that the model had seen by one turn."""
        if self._has_list_for_each_turn:
            return open_documents([passage for passages in self.stored[:number] for passage in passages])
        if number >= self._last_reply:
            return self.stored
        if not self._serves_whole_chat:
            return None
        return self._without_later_results(self.stored, self._seen(number))

    def _stored_before_call(self, number: int, seen: Sequence[Message]) -> Any:
        """Returns the part of the context column that the model surely had before a call in one turn."""
        if self._has_list_for_each_turn:
            stored = self._stored_by(number - 1)
        elif _SEARCHED.search(self.context_name):
            return None
        else:
            stored = self._without_later_results(self._stored_by(number), seen)
        return None if is_nothing(stored) else stored

    def _without_later_results(self, stored: Any, messages: Sequence[Message]) -> list[Any]:
        """Cuts out of a column, which may collect what tools gave, whatever came after some messages."""
        seen = said_by(messages, "tool")
        later = [text for text in said_by(self._seen(len(self.turns)), "tool") if text not in seen]
        whole = [decode_cell(text) for text in later]
        parts = [text for text in strings_in(later) if len(text.split()) > FEW_WORDS]
        unseen = [text for text in parts if not any(text in earlier for earlier in seen)]
        kept = [passage for passage in listed(stored) if decode_cell(passage) not in whole]
        return [_without_texts(passage, unseen) for passage in kept]

    @cached_property
    def _retrieved(self) -> list[str]:
        """The passages that stand beside the request's or the response's messages."""
        return said_by(self._seen(len(self.turns)), "retrieved")

    def _seen(self, number: int, end: int | None = None) -> list[Message]:
        """Returns the messages up to the end of one turn, or up to the place `end` in it."""
        earlier = [message for messages in self._evidence[: number - 1] for message in messages]
        return earlier + self._evidence[number - 1][:end]

    @cached_property
    def _evidence(self) -> list[list[Message]]:
        """Each turn's messages, without any earlier answers that the user or the app quoted in them."""
        if not self.is_chat:
            return [list(turn.messages) for turn in self.turns]
        evidence: list[list[Message]] = []
        answers: list[str] = []
        for turn in self.turns:
            evidence.append(
                [
                    each if each.text in self.passages else without_own_words(each, answers)
                    for each in turn.messages
                ]
            )
            answers += turn.written
        return evidence

    def _with_context(self, reply: Reply, response: str, question: str | None) -> Texts:
        """Returns a reply's texts, whose context is all that the model had seen when it wrote the reply."""
        number, is_final = reply.turn, reply.end is None
        if self._lacks_passages(number):
            column = "COLUMN" if self.stored is None else self.context_name
            advice = self.options.advise("system", column, "if every turn had them, use")
            raise UncheckedReply(
                f"{self.place}, turn {number}: the row has only its last turn's passages{advice}"
            )
        is_last, is_mapped = number == len(self.turns), "context" in self.options.mapping
        seen = self._seen(number, reply.end)
        stored = self._stored_by(number) if is_final else self._stored_before_call(number, seen)
        found: list[str] = []
        if not is_mapped or (stored is None and not (is_last and is_final)):
            self._refuse_attachments(seen, stored)
            found = [result for turn in range(1, number) for result in self._results_of(turn)]
            found += self._results_of(number, reply.end)
        if is_last and not is_mapped:
            traced, prompt = self._read_steps(None if is_final else response)
            found = [*traced, *found, *self._retrieved] if is_final else [*traced, *found]
            seen += prompt

        told = said_by(seen, "system")
        said = said_by(seen, "user") if self.is_chat else []
        citable = self._citable(reply, stored, found, told)
        if is_nothing(stored) and all(is_nothing(decode_cell(result)) for result in found):
            if self.options.find_context:
                stored, found = self.options.find_context(response, question), []
                citable = []  # the model never saw the pages in this order
                if is_nothing(stored):
                    return Texts(stored, response, question)
            elif not (self.is_chat and is_small_talk(response)):
                was_searched = stored is not None or self._was_searched(number, found)
                if was_searched:  # no system prompt makes up for an empty retrieval
                    return Texts(stored or [], response, question)
                self._refuse_without_evidence(told, said)
        if not (told or said or any(found)):
            return Texts(stored, response, question, citable=citable)
        passages = _without_repeats([*told, *listed(stored), *found])
        has_source = bool(said) and not is_nothing([stored, *found])
        context = _without_repeats([*passages, *said])
        return Texts(context, response, question, passages if has_source else None, citable)

    def _citable(self, reply: Reply, stored: Any, found: Sequence[str], told: Sequence[str]) -> list[Any]:
        """Returns the passages that a reply's citations count.

        Their order is known if they are one list. Otherwise they are returned as a single text, which only
        labels of its own, such as [2], can divide.
        """
        has_several_lists = self._has_list_for_each_turn and reply.turn > 1
        if reply.end is None and not has_several_lists:
            if stored is not None and not any(found):
                return list(stored) if isinstance(stored, list | tuple) else [stored]
            messages = self.turns[reply.turn - 1].messages
            attached = documents_in(messages) or [each.text for each in messages if each.role == "retrieved"]
            if attached and is_nothing(stored) and set(found) <= set(attached):
                return attached
        texts = [passage for passage in [*listed(stored), *found] if isinstance(passage, str)]
        return ["\n".join(texts or told)]

    def _was_searched(self, number: int, found: Sequence[str]) -> bool:
        """Tells whether this turn made one of the searches that gave the empty results in `found`."""
        earlier = sum(len(self._results_of(turn)) for turn in range(1, number))
        return len(found) > earlier

    def _results_of(self, number: int, end: int | None = None) -> list[str]:
        if (number, end) not in self._results:
            turn = self.turns[number - 1]
            self._results[number, end] = list(tool_results(turn.messages[:end], turn.written))
        return self._results[number, end]

    def _read_steps(self, early: str | None) -> tuple[list[str], list[Message]]:
        """Returns a trace's passages, and the rest of the prompt from which the model wrote its answer.

        For an `early` text, which came before a call, only its own prompt shows what the model had seen.
        """
        if not self.steps:
            return [], []
        answers = [early] if early else self.turns[-1].texts
        history = [text for turn in self.turns[:-1] for text in turn.texts]
        found = [] if early else list(traced_results(self.steps, answers))
        prompt = traced_prompt(self.steps, answers, history)
        # A message that holds a passage is the app's template around it.
        rest = [each for each in prompt if not any(text and text in each.text for text in found)]
        return [*found, *filter(None, tool_results(rest, answers))], rest

    def _refuse_attachments(self, seen: Sequence[Message], stored: Any) -> None:
        attached = said_by(seen, "attachment")
        if attached and is_nothing(stored):
            advice = self.options.advise("context", "PATH", "to check against the text alone, use")
            raise InputError(f"{self.place}: a message holds `{attached[0]:.40}`, which is not text{advice}")

    def _refuse_without_evidence(self, told: Sequence[str], said: Sequence[str]) -> None:
        """Refuses a reply whose log seems to lack the passages, since all of it would be flagged."""
        if not all(map(is_instruction, told)):
            return
        has_results = any(turn.has_calls for turn in self.turns)
        has_prompt = self.steps is None or any(step.kind == "model" and step.input for step in self.steps)
        is_stated = has_prompt and not all(map(is_only_question, said))
        if not said or self.has_unread_passages or not (has_results or is_stated):
            raise NoContext(f"{self.place}: no context to check the response against{self.remedy}")


def listed(context: Any) -> list[Any]:
    """Returns a context as a list of its passages."""
    passages = context if isinstance(context, list | tuple) else [context]
    return [passage for passage in passages if passage not in (None, "")]


def _without_texts(passage: Any, texts: Sequence[str]) -> Any:
    """Cuts texts out of a passage. Nothing is left of a record that holds one of them."""
    if not isinstance(passage, str):
        return passage if set(strings_in(passage)).isdisjoint(texts) else ""
    for text in texts:
        passage = passage.replace(text, "")
    return passage


def _without_repeats(passages: Sequence[Any]) -> list[Any]:
    """Keeps the first of equal texts, and every record. Empty texts are dropped."""
    kept, seen = [], {""}
    for passage in passages:
        if not isinstance(passage, str):
            kept.append(passage)
        elif passage not in seen:
            kept.append(passage)
            seen.add(passage)
    return kept
