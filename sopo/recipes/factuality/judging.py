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
    is_failed: bool  # Some call about it failed, so it is not scored.
    claims: Sequence[Claim] = ()
    grade: str | None = None


Answers = Mapping[str, Sequence[Example]]
Views = dict[str, dict[str, list[Judged]]]  # The keys are the judge, and then the generator.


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
    """Divides long answers into claims, and has every judge verify them.

    The first chat judge extracts the claims for all, and a detector borrows its view of their relevance.
    With no chat judge and `by_words` set, a claim is relevant if it shares a word with its question.
    """
    chats = [judge for judge in judges if isinstance(judge, ChatJudge)]
    if not (chats or by_sentence):
        raise InputError("a detector cannot extract claims; add a --judge, or pass --claims sentences")
    everything = [answer for each in answers.values() for answer in each]
    texts: dict[Example, list[str] | None]  # None stands for a failed extraction.
    if by_sentence:
        texts = {answer: sentences(answer.response) for answer in everything}
    else:
        extracted = chats[0].claims(_blind(answer) for answer in everything if answer.response.strip())
        texts = {answer: extracted.get(_blind(answer), []) for answer in everything}
    claims = {a: [replace(_bare(a), response=text) for text in texts[a] or ()] for a in everything}

    every_claim = [claim for each in claims.values() for claim in each]
    relevance = {chat.name: chat.relevant(_blind(c) for c in every_claim if c.question) for chat in chats}
    borrowed: dict[Example, bool | None] = {}
    if chats:
        borrowed = relevance[chats[0].name]
    elif by_words:
        borrowed = {_blind(claim): shares_a_word(claim) for claim in every_claim}

    views: Views = {}
    for judge in judges:
        support = _support(judge, claims, by_sentence)
        relevant = relevance.get(judge.name, borrowed)
        judged = {}
        for answer, each in claims.items():
            verdicts = zip(each, support[answer], strict=True)
            found = [Claim(c.response, holds, relevant.get(_blind(c), True)) for c, holds in verdicts]
            judged[answer] = Judged(answer, texts[answer] is None or _lacks_a_verdict(found), found)
        views[judge.name] = {name: [judged[answer] for answer in each] for name, each in answers.items()}
    return views


def _lacks_a_verdict(claims: Sequence[Claim]) -> bool:
    return any(claim.supported is None or claim.relevant is None for claim in claims)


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
    """Judges one answer with one judge, for a reward. A heading or an apology counts if it is unsupported."""
    answer = replace(answer, reads_asides=True)
    chat = judge if isinstance(judge, ChatJudge) else None
    in_place = judge if isinstance(judge, DetectorJudge) and judge.reads_in_place else None
    has_text = any(map(str.isalnum, answer.response))
    flags = await in_place.flags(answer) if in_place and has_text else []

    async def judged(text: str) -> Claim:
        claim = replace(answer, response=text)
        relevant: bool | None = True
        if with_relevance and claim.question:
            relevant = await chat.is_relevant(_blind(claim)) if chat else shares_a_word(claim)
        supported = is_clear(answer, text, flags) if in_place else await judge.supports(claim)
        return Claim(text, supported, relevant)

    if chat and not by_sentence and answer.response.strip():
        texts = await chat.claims_of(_blind(answer))
        if texts is None:
            return Judged(answer, is_failed=True, claims=[])
        claims = await gather(judged(text) for text in texts)
    else:
        claims = await gather(judged(text) for text in sentences(answer.response))
        # Were these not judged, a generator could learn to put its inventions in headings and apologies.
        judged_asides = await gather(judged(text) for text in asides(answer.response))
        claims += [claim for claim in judged_asides if not claim.supported]
    return Judged(answer, _lacks_a_verdict(claims), claims)


def shares_a_word(claim: Example) -> bool:
    """Tells whether a claim shares a word with its question. A question with no such word admits any."""
    asked = _stems(claim.question or "")
    return not asked or bool(asked & _stems(claim.response))


def _stems(text: str) -> set[str]:
    """Returns the first five letters of each word that has four or more and is not a question word."""
    return {word[:5] for word in re.findall(r"\w{4,}", text.lower()) if word not in _ASKING.split()}


def _bare(example: Example) -> Example:
    """Removes the id, so that equal texts are judged only once."""
    return replace(example, id="")


def _blind(example: Example) -> Example:
    """Removes the context too, which a judge must not see when it extracts claims or rates relevance."""
    return replace(example, id="", context="")
