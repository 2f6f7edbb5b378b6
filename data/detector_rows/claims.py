"""Short responses to short documents, made of FactCG's claims."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from edits import NUMBER, names_in, other_name, other_number, plant

from sopo.core.example import Example, Span
from sopo.core.sentences import sentence_spans

_SILENCES = (
    "The {source} {does} not say {what}.",
    "I could not find {what} in the {source}.",
    "Sorry, there is nothing in the {source} about {what}.",
    "I don't know {what}; the {source} {does} not mention it.",
    "I'm not able to tell {what} from the provided {source}.",
    "The {source} {does} not contain information on {what}.",
    "I don't have enough information to say {what}.",
    "The {source} {does} not cover {what}. Could you share more details?",
)
_UNSAID = (
    *("who designed it", "how much it weighs", "what the refund policy is", "who paid for the work"),
    *("when the warranty ends", "where the founder was born", "how many people were surveyed"),
)


@dataclass(frozen=True)
class Claim:
    text: str
    document: str  # which supports it
    lacking: str  # the document without a sentence that the claim needs


def claim_rows(claim: Claim, names: Sequence[str], draw: Random) -> Iterator[Example]:
    lost = _lost_words(claim)
    uses_lacking = bool(lost) and draw.random() < 0.5
    row = Example(id="", task="Claim", context=claim.document, response=claim.text)
    if uses_lacking:
        row = replace(row, context=claim.lacking, spans=lost)
    yield row
    if not uses_lacking:
        planted = plant(row, names, draw)
        if planted.spans:
            yield planted
    start, end = draw.choice(sentence_spans(row.context))
    quoted = replace(row, response=row.context[start:end], spans=())
    if uses_lacking or draw.random() < 0.3:
        yield plant(quoted, names, draw) if draw.random() < 0.5 else quoted


def answer_rows(claim: Claim, names: Sequence[str], draw: Random) -> Iterator[Example]:
    """Yields a question that leaves a name or a number out of the claim, with answers of a few words."""
    facts = [fact for fact in NUMBER.findall(claim.text) + names_in(claim.text) if fact in claim.document]
    if not facts:
        return
    fact = draw.choice(facts)
    is_number = fact[0].isdigit()
    gap = "how many" if is_number and len(fact) != 4 else draw.choice(["what", "which one"])
    question = claim.text.replace(fact, gap, 1).rstrip(".") + "?"
    row = Example(id="", task="Answer", context=claim.document, question=question, response="")
    for is_wrong in (False, True, draw.random() < 0.5):
        wrong = other_number(fact, draw) if is_number else other_name(fact, claim.document, names, draw)
        answer = wrong if is_wrong else fact
        before, after = draw.choice([("", ""), ("", "."), ("It was ", "."), ("The answer is ", ".")])
        spans = (Span(len(before), len(before) + len(answer)),) if is_wrong else ()
        yield replace(row, response=before + answer + after, spans=spans)
    yield replace(row, response=silence(draw))  # which names something else than the question does


def silence(draw: Random) -> str:
    source = draw.choice(["documents", "passages", "sources", "context", "text", "article"])
    does = "do" if source.endswith("s") else "does"
    return draw.choice(_SILENCES).format(source=source, does=does, what=draw.choice(_UNSAID))


def _lost_words(claim: Claim) -> tuple[Span, ...]:
    """Returns the spans of the claim's words that only the removed sentence has, joined over short gaps."""
    whole, left = (
        set(re.findall(r"\w{1,5}(?<!\w{6})", text.lower())) for text in (claim.document, claim.lacking)
    )
    spans: list[Span] = []
    for word in re.finditer(r"\w+", claim.text):
        if word[0].lower()[:5] in whole - left and (len(word[0]) > 3 or not word[0].islower()):
            if spans and word.start() - spans[-1].end < 16:
                spans[-1] = Span(spans[-1].start, word.end())
            else:
                spans.append(Span(word.start(), word.end()))
    return tuple(spans) if sum(end - start for start, end in spans) > 10 else ()
