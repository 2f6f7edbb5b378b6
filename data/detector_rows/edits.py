"""Plants a wrong number, name, date or negation in text that its context supports."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from sopo.core.example import Example, Span

NUMBER = re.compile(r"(?<![\w.,])\d+(?:[,.]\d+)*(?!\d|[.)] [A-Z]|[.,]\d)")
NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}(?: [A-Z][a-z]{2,})*")
_AUXILIARY = re.compile(r"\b(?:is|are|was|were|will|should|has(?= been)|have(?= been))\b(?! not| no )")
_NEGATION = re.compile(r"\b(is|are|was|were|will|should|has|have) not\b")
_SERIES = [
    words.split()
    for words in (
        "January February March April June July August September October November December",
        "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
        "two three four five six seven eight nine ten twelve",
        "first second third fourth fifth",
        "minutes hours days weeks months years",
        "thousand million billion",
        "north south east west",
        "red green blue yellow black white",
        "mother father sister brother wife husband daughter son",
        *("increase decrease", "increased decreased", "higher lower", "before after", "more less"),
        *("largest smallest", "won lost", "rose fell", "high low", "hot cold", "killed injured"),
        *("approved rejected", "denied admitted", "older younger", "above below", "longer shorter"),
    )
]
_OTHERS = {word: [other for other in words if other != word] for words in _SERIES for word in words}

Edit = tuple[Span, str]


def plant(example: Example, names: Sequence[str], draw: Random) -> Example:
    """Returns the example with one more unsupported span, if its response has a place for one."""
    edits_by_kind, weights = [], []
    for kind, weight in [(_numbers, 4), (_names, 3), (_series, 2), (_negations, 1)]:
        edits = [(place, text) for place, text in kind(example, names, draw) if _is_free(example, place)]
        if edits:
            edits_by_kind.append(edits)
            weights.append(weight)
    if not edits_by_kind:
        return example
    edits = draw.choices(edits_by_kind, weights)[0]
    (start, end), text = draw.choice(edits)
    shift = len(text) - (end - start)
    earlier = [span for span in sorted(example.spans) if span.end <= start]
    later = [Span(span.start + shift, span.end + shift) for span in sorted(example.spans) if span.end > start]
    kinds = list(example.columns.get("label_types") or ["unknown"] * len(example.spans))
    kinds.insert(len(earlier), "contradicted")
    return replace(
        example,
        response=example.response[:start] + text + example.response[end:],
        spans=(*earlier, Span(start, start + len(text)), *later),
        columns={"label_types": kinds},
    )


def other_number(number: str, draw: Random) -> str:
    """Changes one digit. The number keeps its form, so that only the context gives it away."""
    places = [at for at, character in enumerate(number) if character.isdigit()]
    is_year = re.fullmatch(r"(1[5-9]|20)\d\d", number)
    at = draw.choice(places[2:] if is_year else [at for at in places if number[at] != "0"] or places)
    digits = "012" if is_year and number[:2] == "20" and at == 2 else "123456789"
    return number[:at] + draw.choice(digits.replace(number[at], "")) + number[at + 1 :]


def other_name(name: str, context: str, names: Sequence[str], draw: Random) -> str:
    """Draws a name that the context lacks. It has one word if `name` has one, and otherwise two."""
    while True:
        other = draw.choice(names)
        if other not in context and other.count(" ") == min(name.count(" "), 1):
            return other


def names_in(text: str) -> list[str]:
    return [name for name in NAME.findall(text) if not _OTHERS.keys() & name.split()]


def _is_free(example: Example, place: Span) -> bool:
    is_citation = example.response[: place.start].lower().rstrip().endswith(("passage", "passages", "step"))
    return not is_citation and all(
        span.end <= place.start or place.end <= span.start for span in example.spans
    )


def _numbers(example: Example, _names: Sequence[str], draw: Random) -> Iterator[Edit]:
    known = NUMBER.findall(example.context)
    for found in NUMBER.finditer(example.response):
        if found[0] in known and found[0] not in ("1", "2", "3"):  # these number the passages
            alike = [other for other in known if other != found[0] and len(other) == len(found[0]) > 1]
            mixes_up = alike and draw.random() < 0.25
            yield Span(*found.span()), draw.choice(alike) if mixes_up else other_number(found[0], draw)


def _names(example: Example, names: Sequence[str], draw: Random) -> Iterator[Edit]:
    known = names_in(example.context)
    for found in NAME.finditer(example.response):
        if found[0] in known:
            alike = [other for other in known if not set(other.split()) & set(found[0].split())]
            mixes_up = alike and draw.random() < 0.2
            other = draw.choice(alike) if mixes_up else other_name(found[0], example.context, names, draw)
            yield Span(*found.span()), other


def _series(example: Example, _names: Sequence[str], draw: Random) -> Iterator[Edit]:
    known = set(re.findall(r"\w+", example.context))
    for found in re.finditer(r"\w+", example.response):
        if found[0] in known and (others := [w for w in _OTHERS.get(found[0], ()) if w not in known]):
            yield Span(*found.span()), draw.choice(others)


def _negations(example: Example, _names: Sequence[str], _draw: Random) -> Iterator[Edit]:
    """Adds or removes a "not" where the next word is in the context, so that the context settles it."""
    known = set(re.findall(r"\w{4,}", example.context))
    for pattern, turned in ((_AUXILIARY, r"\g<0> not"), (_NEGATION, r"\1")):
        for found in pattern.finditer(example.response):
            if (word := re.match(r" (\w+)", example.response[found.end() :])) and word[1] in known:
                yield Span(found.start(), found.end() + word.end()), found.expand(turned) + word[0]
