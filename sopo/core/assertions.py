"""The sentences of a response that assert something, and so need support."""

import re

from sopo.core.example import Span
from sopo.core.reasoning import answer_start
from sopo.core.verdicts import judged_spans

_SOURCES = r"(passages?|context|texts?|documents?|sources?|articles?|information|data|knowledge base)"
_NOT = r"(\s?not|n.t|.t)"
_DECLINES = re.compile(
    rf"\b(i|we) (do{_NOT} (know|have|see)|(can|could|did|will|won){_NOT} )"
    r"|\b(i|we)( am|.m| are|.re| was| were) (unable|not able|not sure)\b"
    r"|^\W*(unable to|(not enough|insufficient) information)\b"
    rf"|\b{_SOURCES}( \w+){{0,2}} (do|does|did){_NOT} (\w+ly )?"
    r"(provide|contain|mention|say|state|specify|include|answer|cover)"
    rf"|\bno (\w+ )?(mention|answer|{_SOURCES})\b"
    rf"|\bnot (\w+ly )?(provided|mentioned|stated|specified|found|given) in the (\w+ )?{_SOURCES}",
    re.IGNORECASE,
)
_LEADS_IN = re.compile(
    r"\W*((i( am|.m) )?(\w+ )?(sorry|afraid)|i apologi[sz]e|unfortunately|therefore|so|sure|certainly"
    rf"|(based on|according to|from|given|with) (\w+ ){{0,3}}{_SOURCES}( \w+)?)?\W*",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[,;:]|\b(?:but|however|although|because)\b", re.IGNORECASE)
_HEADING = re.compile(r"[ \t]*(#+ .*|\*\*[^*.]*\*\*:?\s*)")
_FIGURE = re.compile(r"\d\d")  # a heading may count its steps, but a year or a price is a claim


def assertion_spans(response: str) -> list[Span]:
    """Its sentences, but for reasoning, headings, questions and, in English, refusals."""
    offset = answer_start(response)
    answer = response[offset:]
    headings = {number for number, line in enumerate(answer.split("\n")) if _HEADING.fullmatch(line)}
    spans, line, counted = [], 0, 0
    for start, end in judged_spans(answer):
        line += answer.count("\n", counted, start)
        counted = start
        if not _is_aside(answer[start:end], is_in_heading=line in headings):
            spans.append(Span(offset + start, offset + end))
    return spans


def _is_aside(sentence: str, is_in_heading: bool) -> bool:
    """A refusal that goes on to state something is no aside."""
    if (is_in_heading or sentence.endswith((":", "?"))) and not _FIGURE.search(sentence):
        return True
    return all(_DECLINES.search(each) or _LEADS_IN.fullmatch(each) for each in _CLAUSE_END.split(sentence))
