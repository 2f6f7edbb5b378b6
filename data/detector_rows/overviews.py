"""Overviews of RAGTruth's business records, written from templates, so that every label is known."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from edits import other_name, other_number

from sopo.core.example import Example, Span
from sopo.core.sentences import sentence_spans

_OPEN, _CLOSE = "\x02", "\x03"  # around unsupported text
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_AMENITIES = {
    "OutdoorSeating": ["outdoor seating", "outdoor seating", "outdoor dining", "seating outside"],
    "RestaurantsTakeOut": ["takeout", "take-out", "takeout options", "takeaway service"],
    "RestaurantsReservations": ["reservations", "table reservations"],
    "WiFi": ["WiFi", "Wi-Fi", "WiFi access"],
    "Music": ["music", "live music", "background music"],
    "BusinessParking": ["parking", "business parking", "parking facilities"],
}
_PARKING = ["garage", "street", "validated", "lot", "valet"]
_MOODS = ["casual", "casual", "trendy", "classy", "intimate", "romantic", "upscale", "hipster", "touristy"]
_EXTRAS = [
    "delivery",
    "catering services",
    "a full bar",
    "a kids' menu",
    "vegan options",
    "happy hour specials",
]
_TOPICS = (
    "pizza|burger|taco|burrito|sandwich|salad|coffee|pasta|sushi|seafood|steak|soup|fries|wine|beer|cocktail"
    "|dessert|ice cream|chicken|shrimp|bread|pastries|breakfast|brunch|patio|view|salsa|noodles|tea|cake"
)
_PRAISE = ["delicious", "fresh", "excellent", "flavorful", "high-quality", "tasty", "great"]
_OPINIONS = {
    True: [
        "Customers have praised the {good} {topic}{staff}.",
        "Reviewers speak highly of the {topic}, describing the experience as enjoyable.",
        "One customer particularly enjoyed the {topic} and would recommend {name} to others.",
        "According to customer reviews, {it} is known for its {good} {topic}.",
        "Many patrons appreciate the quality of the {topic}{staff}.",
        "Overall, {name} appears to be a popular choice for those looking for {good} {topic} in {city}.",
        "A reviewer gave it {stars} stars, highlighting the {topic} as a standout.",
        "{It} has received positive feedback, with guests expressing satisfaction with their visit.",
    ],
    False: [
        "However, some customers were disappointed with the {topic}.",
        "Another reviewer had a less favorable experience, citing issues with the {topic}{staff}.",
        "One patron expressed dissatisfaction with the {topic} and rated it {stars} stars.",
        "Despite this, a few reviewers felt that there is room for improvement.",
        "Overall, {name} has drawn some criticism, with concerns raised about the {topic}.",
        "On the other hand, one customer found the {topic} to be underwhelming.",
    ],
}
_INVENTIONS = [
    "Prices range from $8 to $25 per person",
    "It has been family-owned for over 20 years",
    "It has won several local awards",
    "The menu changes with the seasons and uses locally sourced ingredients",
    "Orders can also be placed online or by phone",
    "It is within walking distance of the beach",
    "It also hosts private events and weekly trivia nights",
]
_THIRD_PERSON = {"i": "they", "we": "they", "my": "their", "our": "their", "me": "them", "us": "them"}


def overview_rows(record: dict[str, Any], names: Sequence[str], draw: Random) -> Iterator[Example]:
    """Most keep one review, which is cheaper to read. RAGTruth lets one pass for "customers" too."""
    reviews = sorted(record["review_info"], key=lambda review: len(review["review_text"]))
    record = record | {"review_info": reviews[: draw.choice([1, 1, 1, 2, 3])]}
    context = json.dumps(record, ensure_ascii=False)
    for _ in range(4):
        marked, spans = _Writer(record, context, names, draw).overview(), list[Span]()
        for found in re.finditer(f"{_OPEN}.*?{_CLOSE}", marked):
            spans.append(Span(found.start() - 2 * len(spans), found.end() - 2 * len(spans) - 2))
        response = re.sub(f"[{_OPEN}{_CLOSE}]", "", marked)
        yield Example(id="", task="Data2txt", context=context, response=response, spans=tuple(spans))


def _mark(text: str, is_supported: object) -> str:
    return text if is_supported else _OPEN + text + _CLOSE


def _listed(items: Sequence[str], last: str = "and") -> str:
    return f" {last} ".join(items) if len(items) < 3 else f"{', '.join(items[:-1])}, {last} {items[-1]}"


@dataclass
class _Writer:
    record: dict[str, Any]
    context: str
    names: Sequence[str]
    draw: Random

    def overview(self) -> str:
        kinds = [self._offers, self._offers, self._lacks, self._parking, self._mood, self._hours]
        kinds += [self._groups, self._rating, self._unknown]
        facts = [kind() for kind in self.draw.sample(kinds, 3)]
        opinions = [self.draw.choice([self._opinion, self._report])() for _ in range(2)]
        if self._chance(0.07):
            facts.append(_mark(self.draw.choice(_INVENTIONS), False) + ".")
        body = facts + opinions if self._chance(0.7) else opinions + facts
        return " ".join(filter(None, [self._opening() if self._chance(0.6) else "", *body]))

    def _chance(self, share: float) -> bool:
        return self.draw.random() < share

    def _say(self, *forms: str, **values: object) -> str:
        it = self.draw.choice(["the restaurant", "the business", "the establishment", "it"])
        known = {key: self.record[key] for key in ("name", "city", "state")}
        return self.draw.choice(forms).format(**known | values, it=it, It=it.capitalize())

    def _has(self, key: str) -> bool | None:
        value = self.record["attributes"][key]
        if isinstance(value, dict):
            return any(value.values()) or (None if None in value.values() else False)
        return {True: True, "free": True, "paid": True, False: False, "no": False}.get(value)

    def _options(self, key: str) -> dict[str, bool | None]:
        value = self.record["attributes"][key]
        return value if isinstance(value, dict) else {}

    def _amenities(self, wanted: bool) -> list[str]:
        keys = [key for key in _AMENITIES if self._chance(0.6 if self._has(key) is wanted else 0.2)]
        phrases = []
        for key in self.draw.sample(keys, min(len(keys), 3)):
            phrase = self.draw.choice(_AMENITIES[key])
            is_right = self._has(key) is wanted
            if key == "WiFi" and wanted and self._chance(0.6):
                phrase, is_right = f"free {phrase}", self.record["attributes"][key] == "free"
            phrases.append(_mark(phrase, is_right))
        return phrases

    def _opening(self) -> str:
        kinds = [kind.strip() for kind in (self.record["categories"] or "food").split(",")][:3]
        place = self.record["city"]
        if self._chance(0.04):
            place = _mark(other_name(place, self.context, self.names, self.draw), False)
        return self._say(
            "{name} is a local business located at {address} in {place}, {state}.",
            "{name} is a well-regarded establishment in {place}, California, specializing in {kinds}.",
            "Based on the provided structured data, here is an objective overview of {name}:\n\n"
            "Situated in {place}, {it} offers a variety of options, including {kinds}.",
            "Located in the heart of {place}, {name} falls under the categories of {kinds}.",
            place=place,
            address=self.record["address"] or "an unlisted address",
            kinds=_listed([kind.lower() for kind in kinds] if self._chance(0.5) else kinds),
        )

    def _offers(self) -> str:
        items = self._amenities(True)
        if self._chance(0.12):
            extra = self.draw.choice(_EXTRAS)
            items.append(_mark(extra, extra.removeprefix("a ").split()[0] in self.context.lower()))
        forms = ["{It} offers {items}.", "{It} provides {items} for its customers.", "{It} also has {items}."]
        forms += ["Amenities include {items}.", "Guests can take advantage of {items}."]
        said = self._say(*forms, items=_listed(items)) if items else ""
        if said and self._chance(0.35) and (lacking := self._amenities(False)):
            return f"{said[:-1]}, but {self._say('does not offer', 'there is no')} {_listed(lacking, 'or')}."
        return said

    def _lacks(self) -> str:
        items = self._amenities(False)
        forms = [
            "{It} does not offer {items}.",
            "However, there is no {items} available.",
            "{It} lacks {items}.",
        ]
        forms += ["They don't have {items}.", "Unfortunately, {it} does not provide {items}."]
        return self._say(*forms, items=_listed(items, "or")) if items else ""

    def _unknown(self) -> str:
        items = [self.draw.choice(words) for key, words in _AMENITIES.items() if self._has(key) is None][:2]
        forms = ["There is no information available about {items}.", "The data does not specify {items}."]
        return self._say(*forms, items=_listed(items, "or")) if items else ""

    def _parking(self) -> str:
        options, offers = self._options("BusinessParking"), self._chance(0.75)
        kinds = [kind for kind in _PARKING if self._chance(0.7 if options.get(kind) is offers else 0.17)][:3]
        items = [_mark(kind, options.get(kind) is offers) for kind in kinds]
        if not items:
            return ""
        if offers:
            forms = ["{It} has {items} parking.", "Parking options include {items} parking."]
            return self._say(*forms, items=_listed(items, "and"))
        forms = ["There is no {items} parking.", "{It} does not offer {items} parking."]
        return self._say(*forms, items=_listed(items, "or"))

    def _mood(self) -> str:
        options = self._options("Ambience")
        true = [mood for mood, holds in options.items() if holds]
        moods = dict.fromkeys(true[:1] * self._chance(0.8) + [self.draw.choice(_MOODS)] * self._chance(0.5))
        items = [
            _mark(mood, options.get(mood) or self.context.lower().count(mood) > (mood in options))
            for mood in moods
        ]
        forms = [
            "The ambiance is {items}.",
            "{It} has a {items} atmosphere.",
            "The ambience is described as {items}.",
        ]
        return self._say(*forms, "Diners can enjoy a {items} setting.", items=_listed(items)) if items else ""

    def _groups(self) -> str:
        key, yes, no = self.draw.choice(
            [
                ("RestaurantsGoodForGroups", "is good for groups", "is not suitable for groups"),
                ("RestaurantsGoodForGroups", "can accommodate groups", "is not ideal for large parties"),
                ("RestaurantsReservations", "accepts reservations", "does not take reservations"),
                ("RestaurantsReservations", "takes reservations", "does not accept reservations"),
            ]
        )
        has = self._has(key)
        says = self._chance(0.5) if has is None else has != self._chance(0.25)
        return self._say(
            "{It} {claim}.", "Additionally, {it} {claim}.", claim=_mark(yes if says else no, says is has)
        )

    def _rating(self) -> str:
        stars = f"{self.record['business_stars']:{self.draw.choice(['g', '.1f'])}}"
        if self._chance(0.1):
            stars = _mark(f"{(self.record['business_stars'] + self.draw.randint(0, 2)) % 4 + 1:g}", False)
        count = self._say(
            "",
            "",
            "",
            " based on customer reviews",
            " " + _mark("based on {n} reviews", False),
            n=self.draw.choice(["three", "100", "over 200", "57"]),
        )
        forms = [
            "{It} has an average rating of {stars} stars{count}.",
            "{It} is rated {stars} out of 5{count}.",
        ]
        return self._say(*forms, "{It} holds a {stars}-star rating{count}.", stars=stars, count=count)

    def _hours(self) -> str:
        hours = {day: time for day, time in (self.record["hours"] or {}).items() if time != "0:0-0:0"}
        if not hours:
            return self._say(
                "The hours of operation are not listed.",
                "{It} is " + _mark("open seven days a week", False) + ".",
            )
        first = self.draw.randrange(5)
        if not self._chance(0.4):
            first = 0
        days = _DAYS[first : self.draw.choice([4, 5, 6, 7, 7])]
        days = days if len(days) > 1 else _DAYS
        span = f"{days[0]} {self._say('to', 'through')} {days[-1]}"
        times = self.draw.choice(list(hours.values()))
        form = self.draw.choice(["{h}:{m:02} {P}", "{h}:{m:02} {p}", "{H}:{m:02}"])
        opens, closes = (self._clock(time, form) for time in times.split("-"))
        if self._chance(0.3):
            return self._say(
                "{It} is open {days}.",
                "{It} operates {days}, with varying hours.",
                days=_mark(
                    self._say(span, "seven days a week") if days == _DAYS else span,
                    all(day in hours for day in days),
                ),
            )
        if self._chance(0.5):  # the days that really have these hours
            alike = [day for day in _DAYS if hours.get(day) == times]
            return self._say(
                "{It} is open from {opens} to {closes} on {days}.",
                opens=opens,
                closes=closes,
                days=_listed(alike) if len(alike) < 4 else "most days",
            )
        holds = all(hours.get(day) == times for day in days)
        return self._say(
            "{It} is open from {opens} to {closes}, {days}.",
            "Its hours are {days} from {opens} to {closes}.",
            opens=opens,
            closes=closes,
            days=_mark(span, holds),
        )

    def _clock(self, time: str, form: str) -> str:
        hour, minute = map(int, time.split(":"))
        is_right = not self._chance(0.07)
        hour = hour if is_right else (hour + self.draw.choice([-2, -1, 1, 2])) % 24
        half = "am" if hour < 12 else "pm"
        return _mark(form.format(H=hour, h=(hour - 1) % 12 + 1, m=minute, p=half, P=half.upper()), is_right)

    def _opinion(self) -> str:
        review = self.draw.choice(self.record["review_info"])
        topics = re.findall(rf"\b(?:{_TOPICS})s?\b", review["review_text"].lower()) or ["food"]
        topic = _listed(list(dict.fromkeys(self.draw.choices(topics, k=2))))
        if self._chance(0.08) and (other := self.draw.choice(_TOPICS.split("|"))) not in self.context.lower():
            topic = _mark(other, False)
        is_pleased = review["review_stars"] > 3
        served = re.search(r"staff|serv|wait|owner|friendly", review["review_text"], re.IGNORECASE)
        # All three are drawn even if they go unused, so that the later draws do not depend on that.
        manner = self._say("friendly ", "attentive ", "")
        good = self.draw.choice(_PRAISE)
        people = self._say("staff", "service")
        if is_pleased:
            people = manner + people
        staff = f" and the {people}" if served else ""
        return self._say(
            *_OPINIONS[is_pleased],
            topic=topic,
            good=good,
            staff=staff,
            stars=f"{review['review_stars']:g}",
        )

    def _report(self) -> str:
        text = self.draw.choice(self.record["review_info"])["review_text"]
        said = [text[start:end] for start, end in sentence_spans(text) if 25 < end - start < 130]
        if not said:
            return ""
        words = self.draw.choice(said).rstrip(".!? ").split()
        words[0] = words[0].lower()
        told = " ".join(_THIRD_PERSON.get(word.lower(), word) for word in words).replace(
            "they was", "they were"
        )
        if self._chance(0.3):
            told = re.sub(
                r"\d+", lambda number: _mark(other_number(number[0], self.draw), False), told, count=1
            )
        verb = self._say("mentioned", "noted", "commented", "stated", "pointed out")
        return self._say(
            "One reviewer {verb} that {told}.",
            "Another customer {verb} that {told}.",
            "They also {verb} that {told}.",
            verb=verb,
            told=told,
        )
