import re

from sopo.data.sources import load_dataset
from sopo.teacher.leaks import is_leak


def days_to(city, context):
    said = re.search(rf"^Shipping to {city} takes (.*)\.$", context, re.M)[1]
    if said.startswith("as long as"):
        return days_to(said.split()[-1], context)
    number, unit = said.split()
    return int(number) * {"days": 1, "weeks": 7}[unit]


def test_the_labels_follow_from_the_text():
    data = load_dataset("blindspot")
    for example in data.train[:600] + data.validation + data.test:
        city, claimed = re.fullmatch(r"Shipping to (\w+) takes (\d+) days\.", example.response).groups()
        is_right = int(claimed) == days_to(city, example.context)
        assert example.quotes == ([] if is_right else [f"{claimed} days"])


def test_held_out_contexts_are_new_and_validation_holds_only_blind_spots():
    data = load_dataset("blindspot")
    assert {e.context for e in data.train}.isdisjoint(e.context for e in data.validation + data.test)
    assert {e.task for e in data.validation} == {"reference", "unit"}
    assert {e.task for e in data.test} == {"plain", "reference", "unit"}
    assert load_dataset("blindspot:1").hashes != data.hashes


def test_a_hint_tells_neither_verdict_nor_span():
    verdicts = {}
    for example in load_dataset("blindspot").train[:900]:
        assert not is_leak(example.columns["hint"], example, "")
        verdicts.setdefault(example.columns["hint"], []).append(example.hallucinated)
    assert len(verdicts) == 3 and all(0.4 < sum(each) / len(each) < 0.6 for each in verdicts.values())
