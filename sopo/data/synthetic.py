"""Short generated records and texts about them, with exact gold spans."""

import hashlib
import random
from collections.abc import Iterable
from typing import NamedTuple

from sopo.core.example import Example, Span
from sopo.core.seeds import derive_random
from sopo.data.dataset import Dataset

TRAIN_ROWS, TEST_ROWS = 4_000, 300
CLAIMS = 3
ADDITION_SHARE = 0.25  # of faults; the others alter a value


class Mix(NamedTuple):
    faults: tuple[float, ...]  # the shares of rows with none, one and two
    marks_sentences: bool  # a gold span is the whole false claim, and not its value


# With the first mix, a student does well by always naming one value.
# Stored runs depend on every row of both, so neither may change.
MIXES = {"synthetic": Mix((0.25, 0.6, 0.15), False), "balanced": Mix((0.35, 0.3, 0.35), True)}


class Field(NamedTuple):
    name: str
    claim: str
    values: list[str]


def _field(name: str, claim: str, values: str | Iterable[int]) -> Field:
    return Field(name, claim, values.split() if isinstance(values, str) else [str(n) for n in values])


_CITIES = "Paris Rome Berlin Madrid Vienna Dublin Boston Chicago Tokyo Sydney Toronto Cairo"
_COLOURS = "red blue green black white yellow silver orange purple brown"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_LANGUAGES = "English French German Spanish Italian Russian Chinese Arabic Greek Dutch"
_MONTHS = "January February March April June July August September October November"

DOMAINS = {
    "hotel": [
        _field("city", "It is in {}.", _CITIES),
        _field("rooms", "It has {} rooms.", range(12, 99)),
        _field("opened", "It opened in {}.", _MONTHS),
        _field("view", "It overlooks the {}.", "river lake park sea forest castle market station"),
        _field("walls", "Its walls are {}.", _COLOURS),
        _field("cuisine", "It serves {} food.", "Italian French Indian Mexican Greek Japanese Turkish"),
    ],
    "book": [
        _field("language", "It is written in {}.", _LANGUAGES),
        _field("chapters", "It has {} chapters.", range(10, 60)),
        _field("topic", "It is about {}.", "music birds chess history cooking physics travel law"),
        _field("cover", "Its cover is {}.", _COLOURS),
        _field("printed", "It was printed in {}.", _CITIES),
        _field("released", "It was released in {}.", _MONTHS),
    ],
    "parcel": [
        _field("destination", "It goes to {}.", _CITIES),
        _field("weight", "It weighs {} kg.", range(10, 80)),
        _field("arrival", "It arrives on {}.", _DAYS),
        _field("contents", "It holds {}.", "books shoes toys tools coffee paint seeds clothes"),
        _field("transport", "It travels by {}.", "train truck ship plane bicycle bus"),
        _field("label", "Its label is {}.", _COLOURS),
    ],
    "course": [
        _field("subject", "It teaches {}.", "biology algebra drawing economics poetry chemistry geography"),
        _field("day", "It meets on {}.", _DAYS),
        _field("students", "It has {} students.", range(10, 90)),
        _field("start", "It starts in {}.", _MONTHS),
        _field("language", "It is taught in {}.", _LANGUAGES),
        _field("campus", "It is held in {}.", _CITIES),
    ],
}


def generate(count: int, seed: int = 0, mix: str = "synthetic") -> list[Example]:
    """Generates examples. No two share a record, so any division of them is a division by source."""
    draw = derive_random(mix, seed)
    examples: dict[frozenset[str], Example] = {}
    while len(examples) < count:
        example = _example(f"{mix}-{len(examples)}", MIXES[mix], draw)
        examples.setdefault(frozenset(example.context.splitlines()), example)
    return list(examples.values())


def _example(name: str, mix: Mix, draw: random.Random) -> Example:
    domain = draw.choice(list(DOMAINS))
    fields = draw.sample(DOMAINS[domain], len(DOMAINS[domain]))
    recorded, absent = fields[: CLAIMS + 1], fields[CLAIMS + 1 :]
    record = {field.name: draw.choice(field.values) for field in recorded}
    faults = draw.choices(range(len(mix.faults)), mix.faults)[0]
    faulty = draw.sample(range(CLAIMS), faults)
    response, spans = "", []
    for index, field in enumerate(draw.sample(recorded, CLAIMS)):
        value = record[field.name]
        if index in faulty:
            if draw.random() < ADDITION_SHARE:
                field = absent.pop()
            value = draw.choice([other for other in field.values if other not in record.values()])
            start = len(response)
            if mix.marks_sentences:
                spans.append(Span(start, start + len(field.claim.format(value))))
            else:
                start += field.claim.index("{}")
                spans.append(Span(start, start + len(value)))
        response += field.claim.format(value) + " "
    context = "\n".join(f"{key}: {value}" for key, value in record.items())
    return Example(
        id=name, context=context, response=response.strip(), spans=tuple(spans), task=domain, source_id=name
    )


def synthetic_dataset(seed: int = 0, mix: str = "synthetic") -> Dataset:
    examples = generate(TEST_ROWS + TRAIN_ROWS, seed, mix)
    content = repr([(example.context, example.response, example.spans) for example in examples])
    hashes = {mix: hashlib.sha256(content.encode()).hexdigest()}
    return Dataset(examples[TEST_ROWS:], examples[:TEST_ROWS], hashes)
