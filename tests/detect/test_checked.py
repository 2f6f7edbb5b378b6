import tracemalloc

from sopo.core.detection import Detection
from sopo.core.example import Example
from sopo.detect.logs import Item
from sopo.detect.results.checked import Checked
from sopo.detect.results.review import order


def batch(rows):
    """Each row is an id, a response and a score."""
    items = [
        Item(n, None, n, name, (), Example(id="", context="Text.", response=response), {})
        for n, (name, response, _) in enumerate(rows, 1)
    ]
    checked = Checked(items)
    for item, (_, _, score) in zip(items, rows, strict=True):
        checked.add(item, Detection(status="hallucinated" if score else "clean", score=score))
    return checked


def positions(checked):
    return [candidate.position for candidate in order.choose_rows(checked, 0.2)]


def test_a_repeated_id_gains_the_next_free_number():
    names = [
        example.id
        for _, _, example in batch([(name, "Hm.", 0) for name in ("x", "x#3", "x", "x", "x#2")]).labelled()
    ]
    assert names == ["x", "x#3", "x#2", "x#4", "x#2#2"]


def test_a_text_with_two_verdicts_is_shown_once_with_its_flag():
    assert positions(batch([("a", "Hm.", 0), ("b", "Hm.", 1), ("c", "So.", 0)])) == [2, 3]


def test_the_highest_scores_are_chosen_in_memory_that_does_not_grow(monkeypatch):
    monkeypatch.setattr(order, "MOST_ROWS", 3)
    checked = batch([(f"{n}" * 200, f"Row {n}", 1 / (1 + abs(n - 400.3))) for n in range(1, 1001)])
    tracemalloc.start()
    try:
        chosen = positions(checked)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert chosen == [400, 401, 399]
    assert peak < 200_000


def test_the_rows_of_a_session_share_a_source_and_a_lone_reply_keeps_that_of_its_context():
    places = [("session", "One."), ("session", "Two."), ("lone", "One."), (None, "One.")]
    items = [
        Item(n, None, n, str(n), (), Example(id="", context=context, response="Hm."), {}, conversation=name)
        for n, (name, context) in enumerate(places, 1)
    ]
    checked = Checked(items)
    for item in items:
        checked.add(item, Detection(status="clean"))
    first, second, lone, plain = (example.source_id for _, _, example in checked.labelled())
    assert first == second != lone == plain
