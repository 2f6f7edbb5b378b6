"""Every judge's view of every answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sopo.core.concurrency import gather
from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.sentences import asides, sentence_spans, sentences
from sopo.core.verdicts import gold_verdicts
from sopo.recipes.factuality.judges import GRADES, ChatJudge, DetectorJudge, Flags, Judge

_ASKING = (
    "about does from have that their there these they this what when where which while will with would your"
)


@dataclass(frozen=True)
class Claim:
    text: str
    supported: bool | None
    relevant: bool | None  # True where there is no question, or nothing to judge it by


@dataclass(frozen=True)
class Judged:
    answer: Example
    is_failed: bool  # some call about it failed, so it is not scored
    claims: Sequence[Claim] = ()
    grade: str | None = None


Answers = Mapping[str, Sequence[Example]]
Views = dict[str, dict[str, list[Judged]]]  # by judge, then by generator


def judge_short(answers: Answers, judges: Sequence[ChatJudge]) -> Views:
    views: Views = {}
    for judge in judges:
        grades = judge.grades(_bare(a) for each in answers.values() for a in each if a.response.strip())

        def judged(answer: Example, grades: Mapping[Example, str | None] = grades) -> Judged:
            grade = grades.get(_bare(answer), GRADES[-1])
            return Judged(answer, grade is None, grade=grade)

        views[judge.name] = {name: list(map(judged, each)) for name, each in answers.items()}
    return views


def can_judge_relevance(answers: Answers, judges: Sequence[Judge]) -> bool:
    has_question = any(answer.question for each in answers.values() for answer in each)
    return has_question and any(isinstance(judge, ChatJudge) for judge in judges)


def judge_long(answers: Answers, judges: Sequence[Judge], by_sentence: bool, by_words: bool = False) -> Views:
    """The first chat judge extracts the claims for all, and lends a detector its view of their relevance.

    With no chat judge, `by_words` has a rule say what is relevant.
    """
    chats = [judge for judge in judges if isinstance(judge, ChatJudge)]
    if not (chats or by_sentence):
        raise InputError("a detector cannot extract claims; add a --judge, or pass --claims sentences")
    everything = [answer for each in answers.values() for answer in each]
    extracted = {} if by_sentence else chats[0].claims(_blind(a) for a in everything if a.response.strip())
    texts = {a: sentences(a.response) if by_sentence else extracted.get(_blind(a), []) for a in everything}
    claims = {a: [replace(_bare(a), response=text) for text in texts[a] or ()] for a in everything}
    every_claim = [claim for each in claims.values() for claim in each]
    relevance = {chat.name: chat.relevant(_blind(c) for c in every_claim if c.question) for chat in chats}
    ruled: dict[Example, bool | None] = {_blind(c): shares_a_word(c) for c in every_claim if by_words}
    views: Views = {}
    for judge in judges:
        support = _support(judge, claims, by_sentence)
        relevant = relevance.get(judge.name, next(iter(relevance.values()), ruled))
        judged = {}
        for answer, each in claims.items():
            verdicts = zip(each, support[answer], strict=True)
            found = [Claim(c.response, holds, relevant.get(_blind(c), True)) for c, holds in verdicts]
            is_failed = texts[answer] is None or any(None in (c.supported, c.relevant) for c in found)
            judged[answer] = Judged(answer, is_failed, found)
        views[judge.name] = {name: [judged[answer] for answer in each] for name, each in answers.items()}
    return views


def _support(
    judge: Judge, claims: Mapping[Example, list[Example]], by_sentence: bool
) -> dict[Example, list[bool | None]]:
    if by_sentence and isinstance(judge, DetectorJudge) and judge.reads_in_place:
        flags = judge.flagged(_bare(answer) for answer, each in claims.items() if each)
        return {a: [is_clear(a, c.response, flags[_bare(a)]) for c in each] for a, each in claims.items()}
    support = judge.supported(claim for each in claims.values() for claim in each)
    return {answer: [support[claim] for claim in each] for answer, each in claims.items()}


def is_clear(answer: Example, sentence: str, flags: Flags | None) -> bool | None:
    """Whether no letter or digit of the sentence is flagged, wherever it stands in the answer."""
    text, said = answer.response, sentence.casefold()
    places = [span for span in sentence_spans(text) if text[slice(*span)].strip().casefold() == said]
    if not places:
        raise ValueError(f"not a sentence of the answer: {sentence!r:.80}")
    return None if flags is None else not any(gold_verdicts(replace(answer, spans=tuple(flags)), places))


async def judge_answer(answer: Example, judge: Judge, by_sentence: bool, with_relevance: bool) -> Judged:
    """One answer as it is written, judged by this judge alone. An aside counts only if it is unsupported."""
    chat = judge if isinstance(judge, ChatJudge) else None
    in_place = judge if isinstance(judge, DetectorJudge) and judge.reads_in_place else None
    has_text = any(map(str.isalnum, answer.response))
    flags = await in_place.flags(answer) if in_place and has_text else []

    async def judged(text: str) -> Claim:
        claim = replace(answer, response=text)
        relevant: bool | None = True
        if with_relevance and claim.question:
            relevant = await chat.is_relevant(_blind(claim)) if chat else shares_a_word(claim)
        return Claim(
            text, is_clear(answer, text, flags) if in_place else await judge.supports(claim), relevant
        )

    is_asked = not by_sentence and answer.response.strip()
    texts = await chat.claims_of(_blind(answer)) if chat and is_asked else sentences(answer.response)
    claims = await gather(map(judged, texts or ()))
    if not (chat and is_asked):  # or a generator could learn to put its inventions in headings and apologies
        claims += [
            claim for claim in await gather(map(judged, asides(answer.response))) if not claim.supported
        ]
    return Judged(answer, texts is None or any(None in (c.supported, c.relevant) for c in claims), claims)


def shares_a_word(claim: Example) -> bool:
    """With its question, by the first five letters of longer words. A question with none admits all."""
    asked, said = (
        {word[:5] for word in re.findall(r"\w{4,}", text.lower()) if word not in _ASKING.split()}
        for text in (claim.question or "", claim.response)
    )
    return not asked or bool(asked & said)


def _bare(example: Example) -> Example:
    return replace(example, id="")


def _blind(example: Example) -> Example:
    return replace(example, id="", context="")
