"""Rows in which a number, date or time is written in another way, either correctly or with another value."""

import calendar
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

from sopo.core.example import Example, Span
from sopo.data.labelled import source_of

_SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven"),
    *("twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_SCALES = {3: ("thousand", "k"), 6: ("million", "m"), 9: ("billion", "bn")}
_SHARES = {10: "a tenth", 20: "a fifth", 25: "a quarter", 50: "half", 75: "three quarters", 40: "two fifths"}
_UNITS = [  # the larger unit, the smaller, and how many of it make the larger
    ("km", "metres", 1000),
    ("kg", "grams", 1000),
    ("litres", "ml", 1000),
    ("metres", "cm", 100),
    ("hours", "minutes", 60),
    ("days", "hours", 24),
    ("weeks", "days", 7),
    ("years", "months", 12),
]
_OWNERS = (
    *("the council", "the clinic", "the museum", "the airline", "the co-operative", "the studio", "the port"),
    *("the university", "the charity", "the northern branch", "the festival", "the supplier", "the club"),
)


@dataclass(frozen=True)
class Quantity:
    spellings: list[str]
    wrong: list[str]  # the spellings of values that are easy to mistake for it
    sentences: list[tuple[str, str]]  # each is one for the context and one for the response


def quantity_rows(draw: Random) -> Iterator[Example]:
    """Yields faithful and wrong responses to a context of one to three quantities."""
    makers: list[Callable[[Random], Quantity]] = [
        _money,
        _money,
        _crowd,
        _count,
        _date,
        _time,
        _share,
        _measure,
    ]
    facts = []
    for owner in draw.sample(_OWNERS, draw.randint(1, 3)):
        quantity = draw.choice(makers)(draw)
        stated, restated = (each.replace("WHO", owner) for each in draw.choice(quantity.sentences))
        given, other = draw.sample(quantity.spellings, 2)
        facts.append((_capital(stated.format(given)), draw.choice([stated, restated]), other, quantity.wrong))
    context = " ".join(fact[0] for fact in facts)
    for _, sentence, right, wrong in facts:
        for value in (right, draw.choice(wrong)):
            start = sentence.index("{}")
            spans = () if value == right else (Span(start, start + len(value)),)
            yield Example(
                id="",
                task="quantities",
                source_id=source_of(context),
                context=context,
                response=_capital(sentence.format(value)),
                spans=spans,
                columns={"label_types": ["contradicted"] * len(spans)},
            )


def _capital(sentence: str) -> str:
    return sentence[0].upper() + sentence[1:]


def _large(draw: Random) -> tuple[list[str], list[str]]:
    def spell(tenths: int, power: int) -> list[str]:
        word, letter = _SCALES[power]
        full = f"{tenths * 10 ** (power - 1):,}"
        return [
            full,
            full,
            full.replace(",", ""),
            *[f"{tenths / 10:g} {word}"] * 2,
            f"{tenths / 10:g}{letter}",
        ]

    tenths = draw.choice([draw.randint(11, 99), draw.randint(11, 99), 10 * draw.randint(2, 99)])
    power, other_power = draw.sample([*_SCALES], 2)
    wrong = (
        spell(tenths, other_power) + spell(tenths * 10, power) + spell(tenths + draw.randint(1, 30), power)
    )
    return spell(tenths, power), wrong


def _money(draw: Random) -> Quantity:
    sign = draw.choice("$$€£")
    spellings, wrong = ([sign + each for each in values] for values in _large(draw))
    sentences = [
        ("WHO spent {} on repairs last year.", "last year's repairs cost WHO {}."),
        ("WHO reported an income of {}.", "WHO took in {}."),
        ("a loan of {} was granted to WHO.", "WHO borrowed {}."),
        ("the budget of WHO stands at {}.", "WHO has a budget of {}."),
    ]
    return Quantity(spellings, wrong, sentences)


def _crowd(draw: Random) -> Quantity:
    sentences = [
        ("the website of WHO had {} visits.", "WHO counted {} visits to its website."),
        ("WHO keeps {} records in its archive.", "there are {} records in the archive of WHO."),
        ("WHO printed {} leaflets.", "{} leaflets were printed by WHO."),
    ]
    return Quantity(*_large(draw), sentences)


def _count(draw: Random) -> Quantity:
    def spell(number: int) -> list[str]:
        if number < len(_SMALL):
            return [str(number), _SMALL[number], *(["a dozen"] if number == 12 else [])]
        tens, ones = divmod(number, 10)
        return [str(number), _TENS[tens - 2] + (f"-{_SMALL[ones]}" if ones else "")]

    number = draw.choice([draw.randint(3, 20), draw.randint(3, 89)])
    sentences = [
        ("WHO hired {} apprentices.", "{} apprentices joined WHO."),
        ("WHO owns {} vans.", "WHO has a fleet of {} vans."),
        ("there were {} complaints about WHO.", "WHO drew {} complaints."),
    ]
    return Quantity(spell(number), spell(number + draw.choice([-1, 1, 2, 10])), sentences)


def _date(draw: Random) -> Quantity:
    def spell(year: int, month: int, day: int) -> list[str]:
        name, short = calendar.month_name[month], calendar.month_abbr[month]
        ending = "th" if 4 <= day <= 20 else {1: "st", 2: "nd", 3: "rd"}.get(day % 10, "th")
        iso = f"{year}-{month:02}-{day:02}"
        written = [f"{day} {name} {year}", f"{name} {day}, {year}", f"{short} {day}{ending}, {year}"]
        return [iso, iso, *written]

    year, month, day = draw.randint(1960, 2029), draw.randint(1, 12), draw.randint(1, 25)
    others = [
        (year + 1, month, day),
        (year, (month + draw.randint(0, 9)) % 12 + 1, day),
        (year, month, day + 3),
    ]
    sentences = [
        ("WHO signed the lease on {}.", "the lease was signed by WHO on {}."),
        ("the inspection of WHO is dated {}.", "WHO was inspected on {}."),
    ]
    return Quantity(spell(year, month, day), spell(*draw.choice(others)), sentences)


def _time(draw: Random) -> Quantity:
    def spell(hour: int, minute: int) -> list[str]:
        half = "pm" if hour >= 12 else "am"
        full = f"{hour % 12 or 12}:{minute:02}"
        short = full.removesuffix(":00")
        return [
            *[f"{hour:02}:{minute:02}"] * 2,
            f"{full} {half.upper()}",
            f"{short} {half}",
            f"{short} {half[0]}.m.",
        ]

    hour, minute = draw.randint(5, 23), draw.choice([0, 0, 0, 15, 30, 30, 45])
    other_hour = (hour + draw.choice([12, -2, -1, 1, 2])) % 24
    sentences = [
        ("WHO locks its gates at {} every day.", "the gates of WHO are locked daily at {}."),
        ("a briefing by WHO starts at {} on Monday.", "WHO begins its Monday briefing at {} sharp."),
    ]
    wrong = spell(other_hour, minute)
    if other_hour == hour - 12:  # 07:30 could be the evening
        wrong = [each for each in wrong if not each[-1].isdigit()]
    return Quantity(spell(hour, minute), wrong, sentences)


def _share(draw: Random) -> Quantity:
    def spell(percent: int) -> list[str]:
        return [f"{percent}%", f"{percent} percent", _SHARES[percent], _SHARES[percent]]

    percent, other = draw.sample([*_SHARES], 2)
    sentences = [
        ("{} of the staff at WHO work part time.", "at WHO, {} of the staff are part-timers."),
        ("WHO recycles {} of its waste.", "{} of the waste from WHO is recycled."),
    ]
    return Quantity(spell(percent), spell(other), sentences)


def _measure(draw: Random) -> Quantity:
    large, small, ratio = draw.choice(_UNITS)

    def spell(amount: float) -> list[str]:
        return [f"{amount:g} {large}", f"{amount * ratio:,g} {small}"]

    amount = draw.choice([2, 3, 4, 5] if ratio == 7 else [1.5, 2, 2.5, 3, 4, 5])
    wrong = [*spell(amount + draw.randint(1, 3)), f"{amount:g} {small}", f"{amount * ratio:,g} {large}"]
    sentences = [
        ("WHO set the limit at {}.", "the limit that WHO set is {}."),
        ("the minimum at WHO is {}.", "WHO requires at least {}."),
    ]
    return Quantity(spell(amount), wrong, sentences)
