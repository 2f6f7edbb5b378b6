"""The sentences of a response that assert something, and so need support."""

import re

from sopo.core.example import Span
from sopo.core.reasoning import answer_start
from sopo.core.verdicts import judged_spans

_SOURCES = r"(passages?|context|texts?|documents?|sources?|articles?|information|data|knowledge base)"
_NOT = r"(\s?not|n.t|.t)"
_SUPPLIED = r"(provided|given|retrieved|supplied|available|above)"
_INFORMATION = r"(\w+ ){0,3}(information|answers?|details|context|mention)\b"
_ANSWER = rf"(\w+ly )?((answer|say|tell|find|help|determine)\b|(provide|give) {_INFORMATION})"
# Each is about answering or about the sources. Any other negative sentence is a claim.
_REFUSALS = (
    rf"\b(i|we) do{_NOT} (know\b|(have|see) {_INFORMATION})",
    rf"\b(i (can|could|did|will|won)|we (can|could)){_NOT} {_ANSWER}",
    rf"\b(i|we)( am|.m| are|.re| was| were) (not sure\b|(unable|not able) to {_ANSWER})",
    rf"^\W*(unable to {_ANSWER}|(not enough|insufficient) information\b)",
    rf"(^\W*|\b(the|this|these|{_SUPPLIED}) ){_SOURCES}( \d+| {_SUPPLIED})? (do|does|did){_NOT} (\w+ly )?"
    rf"((provide|contain|mention|say|state|specify|answer)\b|(include|cover) {_INFORMATION})",
    rf"(^\W*|\b(there (is|are|was|were)|there.s|i (have|found|see)|{_SOURCES} \w+) )no (\w+ )?"
    rf"(mention\b|(answer|{_SOURCES})(\W*$| (is |was )?(in|on|about|regarding|provided|available)\b))",
    rf"\bnot (\w+ly )?(provided|mentioned|stated|specified|found|given) in the (\w+ )?{_SOURCES}",
)
_DECLINES = re.compile("|".join(_REFUSALS), re.IGNORECASE)
_LEADS_IN = re.compile(
    r"\W*+((i( am|.m) )?(\w+ )?(sorry|afraid)|i apologi[sz]e|unfortunately|therefore|so|sure|certainly"
    rf"|(based on|according to|from|given|with) (\w+ ){{0,3}}{_SOURCES}( \w+)?)?\W*",
    re.IGNORECASE,
)
_INVITES = r"(please |just )?(let me know|(feel free|don.t hesitate) to (ask|let me know))"
_MORE = r"(anything else|(any )?(other |more |further )?(questions|help|information|details))"
_IF_MORE = rf"if you( have| need|.d like| would like) {_MORE}"
_PLEASANTRIES = (
    r"hello|of course|hi( there)?|good (morning|afternoon|evening|luck)|you.re welcome|(best|kind) regards",
    r"(that.s a |what a )?(good|great|excellent) question|have a (nice|good|great|wonderful) day",
    r"(thanks|thank you)( (so|very) much)?( for (asking|reaching out|contacting us|your question))?",
    r"(i( am|.m|.d be) )?(happy|glad) to help( with that)?|(i )?hope (this|that) helps",
    rf"{_INVITES}( {_IF_MORE})?|{_IF_MORE}",
)
_PLEASANTRY = re.compile(rf"\W*+({'|'.join(_PLEASANTRIES)})\W*", re.IGNORECASE)
_CLAUSE_END = re.compile(
    r"[,;:\u2014]| [-\u2013] |\((?=\w+ )|\b(?:but|however|although|because)\b"
    r"|\band(?= (?:the \w+|i|we) (?:do|did|can|could))",
    re.IGNORECASE,
)
_ASKING = (
    r"(?:would|do|does|did|can|could|shall|should|may|will|is|are|was|were|what|which|who|when|where|why|how)"
)
_STATES_THEN_ASKS = re.compile(rf"(?!{_ASKING}\b|if\b)([^,;]+)[,;] {_ASKING}\b", re.IGNORECASE)
_LEAD_IN_WORDS = 8  # a longer sentence may state something before its colon
_HEADING = re.compile(r"[ \t]*(#+ .*|\*\*(?!Answer: )[^*.]*\*\*:?\s*)")
_PRESENTS = re.compile(rf"\b(here(.s| is| are)|as follows|{_SOURCES})\b", re.IGNORECASE)
_FIGURE = re.compile(r"\d\d")  # a heading may count its steps, but a year or a price is a claim


def assertion_spans(response: str, keeps_asides: bool = False) -> list[Span]:
    """Returns the response's sentences, without its reasoning, headings and questions.

    In English, refusals and common pleasantries are left out too. With `keeps_asides`, only reasoning is.
    """
    offset = answer_start(response)
    answer = response[offset:]
    *lines, _last = answer.rstrip().split("\n")  # a last line heads nothing, so **Paris** is an answer
    headings = {number for number, line in enumerate(lines) if _HEADING.fullmatch(line)}
    spans = []
    line_number = previous_start = 0
    for start, end in judged_spans(answer):
        line_number += answer.count("\n", previous_start, start)
        previous_start = start
        if keeps_asides or not _is_aside(answer[start:end], is_in_heading=line_number in headings):
            spans.append(Span(offset + start, offset + end))
    return spans


def _is_aside(sentence: str, is_in_heading: bool) -> bool:
    """Whether a sentence asserts nothing. A refusal that goes on to state a fact does assert something."""
    if not _FIGURE.search(sentence):
        if is_in_heading:
            return True
        if sentence.endswith(":") and (len(sentence.split()) <= _LEAD_IN_WORDS or _PRESENTS.search(sentence)):
            return True
        if sentence.endswith("?"):
            statement = _STATES_THEN_ASKS.match(sentence)
            return statement is None or _only_declines_or_greets(statement[1])
    return _only_declines_or_greets(sentence)


def _only_declines_or_greets(sentence: str) -> bool:
    return all(
        _DECLINES.search(each) or _LEADS_IN.fullmatch(each) or _PLEASANTRY.fullmatch(each)
        for each in _CLAUSE_END.split(sentence)
    )
