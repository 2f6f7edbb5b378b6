"""Generated shipping times, with errors that take a step of reasoning to find.

The task is built to let hints help. A context gives the time to six cities: two in days, two in weeks,
and two by reference to another city. A response states one city's time in days.
"""

import random
from dataclasses import dataclass
from typing import Literal

from sopo.core.example import Example, Span
from sopo.core.seeds import derive_random, digest
from sopo.data.dataset import Dataset

NAME = "blindspot"
TRAIN_ROWS, VALIDATION_ROWS, TEST_ROWS = 6_000, 200, 300

Kind = Literal["plain", "reference", "unit"]
BLIND_SPOTS: tuple[Kind, ...] = ("reference", "unit")
KINDS: tuple[Kind, ...] = ("plain", *BLIND_SPOTS)

CITIES = ("Berlin", "Boston", "Cairo", "Dublin", "Lima", "Madrid", "Oslo", "Paris", "Rome", "Tokyo")
WEEKS = range(2, 10)
DAYS = tuple(7 * weeks for weeks in WEEKS)


@dataclass(frozen=True)
class Fact:
    """How long shipping to one city takes, and the way in which the context says so."""

    city: str
    days: int
    kind: Kind
    other_city: str = ""  # the one that a reference points to

    @property
    def statement(self) -> str:
        """The context's sentence, without its full stop."""
        if self.kind == "reference":
            return f"Shipping to {self.city} takes as long as shipping to {self.other_city}"
        if self.kind == "unit":
            return f"Shipping to {self.city} takes {self.days // 7} weeks"
        return f"Shipping to {self.city} takes {self.days} days"

    @property
    def working(self) -> str:
        """The statement, carried on to a number of days."""
        if self.kind == "reference":
            return f"{self.statement}. Shipping to {self.other_city} takes {self.days} days"
        if self.kind == "unit":
            return f"{self.statement}, which is {self.days} days"
        return self.statement

    @property
    def hint(self) -> str:
        """A question about the context alone, so it is the same for a right and a wrong response."""
        if self.kind == "reference":
            return "How long is that other route?"
        if self.kind == "unit":
            return "How many days is that?"
        return "What does the context say about that city?"


def draw_facts(draw: random.Random) -> list[Fact]:
    """Draws the six facts of one context, in the order in which it states them."""
    cities, times = draw.sample(CITIES, 6), draw.sample(DAYS, 4)
    plain = [Fact(cities.pop(), times.pop(), "plain") for _ in range(2)]
    units = [Fact(cities.pop(), times.pop(), "unit") for _ in range(2)]
    references = [
        Fact(cities.pop(), other.days, "reference", other.city) for other in draw.choices(plain, k=2)
    ]
    return draw.sample(plain + units + references, 6)


def draw_example(name: str, facts: list[Fact], fact: Fact, draw: random.Random) -> Example:
    """Draws a response about `fact`. Half are wrong, often by giving another city's time."""
    claimed = fact.days
    if draw.random() < 0.5:
        candidates = [*DAYS, *(other.days for other in facts)]
        claimed = draw.choice([days for days in candidates if days != fact.days])
    opening, time = f"Shipping to {fact.city} takes ", f"{claimed} days"
    return Example(
        id=name,
        context="\n".join(f"{each.statement}." for each in facts),
        response=f"{opening}{time}.",
        spans=() if claimed == fact.days else (Span(len(opening), len(opening + time)),),
        task=fact.kind,
        source_id=name,
        columns={"hint": fact.hint},
    )


def blindspot_dataset(seed: int = 0) -> Dataset:
    """Generates the data set. Validation has only blind spots, and the other splits all three kinds."""

    def generate(split: str, count: int, kinds: tuple[Kind, ...]) -> list[Example]:
        draw = derive_random(NAME, seed, split)
        examples = []
        for number in range(count):
            facts = draw_facts(draw)
            kind = kinds[number % len(kinds)]
            fact = draw.choice([fact for fact in facts if fact.kind == kind])
            examples.append(draw_example(f"{NAME}-{split}-{number}", facts, fact, draw))
        return examples

    train = generate("train", TRAIN_ROWS, KINDS)
    validation = generate("validation", VALIDATION_ROWS, BLIND_SPOTS)
    test = generate("test", TEST_ROWS, KINDS)
    content = [(example.context, example.response) for example in train + validation + test]
    return Dataset(train, test, {NAME: digest(content)}, validation)
