"""Every judge's view of every answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sopo.core.errors import InputError
from sopo.core.example import Example
from sopo.core.sentences import sentences
from sopo.recipes.factuality.judges import GRADES, ChatJudge, Judge


@dataclass(frozen=True)
class Claim:
    text: str
    supported: bool | None
    relevant: bool | None  # True where there is no question, or no chat judge to ask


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


def judge_long(answers: Answers, judges: Sequence[Judge], by_sentence: bool) -> Views:
    """The first chat judge extracts the claims for all, and lends a detector its view of their relevance."""
    chats = [judge for judge in judges if isinstance(judge, ChatJudge)]
    if not (chats or by_sentence):
        raise InputError("a detector cannot extract claims; add a --judge, or pass --claims sentences")
    everything = [answer for each in answers.values() for answer in each]
    extracted = {} if by_sentence else chats[0].claims(_blind(a) for a in everything if a.response.strip())
    texts = {a: sentences(a.response) if by_sentence else extracted.get(_blind(a), []) for a in everything}
    claims = {a: [replace(_bare(a), response=text) for text in texts[a] or ()] for a in everything}
    every_claim = [claim for each in claims.values() for claim in each]
    relevance = {chat.name: chat.relevant(_blind(c) for c in every_claim if c.question) for chat in chats}
    views: Views = {}
    for judge in judges:
        support = judge.supported(every_claim)
        relevant = relevance.get(judge.name, next(iter(relevance.values()), {}))
        judged = {}
        for answer, each in claims.items():
            found = [Claim(c.response, support[c], relevant.get(_blind(c), True)) for c in each]
            is_failed = texts[answer] is None or any(None in (c.supported, c.relevant) for c in found)
            judged[answer] = Judged(answer, is_failed, found)
        views[judge.name] = {name: [judged[answer] for answer in each] for name, each in answers.items()}
    return views


def _bare(example: Example) -> Example:
    return replace(example, id="")


def _blind(example: Example) -> Example:
    return replace(example, id="", context="")
