import json
import random
from itertools import product

import pytest

from sopo.detect.rates.paired import compare_rates
from sopo.detect.rates.verdicts import Verdict, read_result
from tests.detect.test_command import logs
from tests.support.examples import load, row, save


def answers(count, wrong, context="It is {}."):
    return [
        {"id": f"q{n}", "context": context.format(n), "response": f"It is {n + (n in wrong)}."}
        for n in range(count)
    ]


@pytest.fixture
def checked(detect, tmp_path):
    def check(name, rows, *flags):
        # With one call at a time, a repeated row is answered from the journal.
        source = save(tmp_path / f"logs-{name}.jsonl", rows)
        detect(source, "--out", tmp_path / name, "--concurrency", 1, *flags)
        return tmp_path / name

    return check


@pytest.mark.parametrize("context", ["It is {}.", "Another retriever says {}."])
def test_the_gate_fires_on_a_rise_that_only_pairing_shows(sopo, checked, context):
    old, rows = checked("old.jsonl", answers(40, range(14))), answers(40, range(21), context)
    new = checked("new.csv", rows[::-1])
    code, output, errors = sopo("compare", old, new, "--fail-on-rise", "--json")
    result = json.loads(output)
    assert (code, result["change"], result["paired_contexts"]) == (3, "rose", 40)
    assert result["difference"]["value"] == pytest.approx(7 / 40)
    assert "from 35.00 to 52.50%" in errors
    assert sopo("compare", old, new)[0] == sopo("compare", old, f"same={old}", "--fail-on-rise")[0] == 0
    code, output, _ = sopo("compare", new, old, "--fail-on-rise")
    assert (code, "The rate fell" in output) == (0, True)
    others = [each | {"id": f"x{each['id']}", "context": f"So: {each['context']}"} for each in rows]
    assert sopo("compare", old, checked("others.jsonl", others), "--fail-on-rise")[0] == 0


def test_the_gate_does_not_pass_what_it_could_not_judge(sopo, checked):
    old = checked("old.jsonl", answers(10, []))
    holed = checked("holed.jsonl", [*answers(9, []), {"id": "q9", "context": [], "response": "Hm."}])
    code, _, errors = sopo("compare", old, holed, "--fail-on-rise")
    assert (code, "1 of 10" in errors) == (1, True)
    assert sopo("compare", old, holed, "--fail-on-rise", "--allow-failed", 0.1)[0] == 0
    code, _, errors = sopo("compare", old, checked("few.jsonl", answers(5, range(5))), "--fail-on-rise")
    assert (code, "too few to tell" in errors) == (1, True)
    other = checked("other.jsonl", answers(10, []), "--seed", 2)
    code, output, _ = sopo("compare", old, other)
    assert (code, "different detectors" in output) == (0, True)
    code, _, errors = sopo("compare", old, other, "--fail-on-rise")
    assert (code, "different detectors" in errors) == (1, True)


def test_files_that_cannot_be_compared_are_named(sopo, checked, tmp_path):
    old, new = checked("old.jsonl", answers(6, [])), checked("new.jsonl", answers(6, []))
    earlier = [{key: value for key, value in line.items() if key != "source_id"} for line in load(old)]
    (tmp_path / "cut.jsonl.journal").touch()
    for words, cause in [
        ([save(tmp_path / "theirs.jsonl", [row()])], "theirs.jsonl, line 1"),
        ([save(tmp_path / "earlier.jsonl", earlier)], "`source_id`"),
        ([save(tmp_path / "cut.jsonl", load(old))], "cut.jsonl is not finished"),
        ([save(tmp_path / "none.jsonl", [])], "no checked row"),
        ([new, "--metric", "span_f1"], "--metric needs labels"),
        ([new, "--partial"], "--partial needs labels"),
        ([new, "--unit", "example"], "--unit needs labels"),
        ([new, "--data", "synthetic", "--fail-on-rise"], "no --data"),
    ]:
        code, _, errors = sopo("compare", old, *words)
        assert (code, cause in errors) == (2, True)


def simulate(draw, contexts, rise):
    """Contexts differ widely in how often their one to nine responses are flagged."""

    def file(name, risks, extra):
        flags = [
            (n, draw.random() < risk or draw.random() < extra)
            for n, risk in enumerate(risks)
            for _ in range(1 + n % 9)
        ]
        return [
            Verdict(str(number), "hallucinated" if flag else "clean", f"{name}{context}")
            for number, (context, flag) in enumerate(flags)
        ]

    risks = [draw.betavariate(0.5, 1.5) for _ in range(contexts)]
    return file("old", risks, 0), file("old", risks, rise)


@pytest.mark.parametrize(("flags", "change", "p"), [(1, "none", 0.2252), (3, "rose", 0.0006)])
def test_one_flag_among_a_few_rows_is_no_rise_from_a_large_baseline(flags, change, p):
    def file(name, rows, flagged):
        return [
            Verdict(f"{name}{n}", "hallucinated" if n < flagged else "clean", f"{name}{n}")
            for n in range(rows)
        ]

    result = compare_rates(file("old", 500, 5), file("new", 10, flags))
    assert (result.change, result.difference.p) == (change, pytest.approx(p, abs=1e-3))


def test_the_gate_finds_most_real_rises():
    draw = random.Random(0)
    fired = sum(compare_rates(*simulate(draw, 50, 0.15)).change == "rose" for _ in range(200))
    assert fired >= 150


@pytest.mark.parametrize(("good", "allowed", "code"), [(9, 0.1, 0), (9, 0.09, 1), (0, 1, 1)])
def test_a_share_of_failed_rows_is_tolerated_and_still_told(detect, tmp_path, good, allowed, code):
    source = save(tmp_path / "logs.jsonl", [*logs(good), {"id": "e", "contexts": [], "answer": "Why?"}])
    found = detect(source, "--out", tmp_path / "out.jsonl", "--allow-failed", allowed, "--fail-above", 0.5)
    assert (found[0], "1 failed (1 no context)" in found[2]) == (code, True)


@pytest.mark.parametrize(("floor", "code"), [(0.5, 0), (0.51, 3)])
def test_an_evaluation_fails_below_its_floor(sopo, detect, tmp_path, floor, code):
    data = save(tmp_path / "labelled.jsonl", [row(spans=[[21, 25], [27, 35]])])  # F1 0.5
    assert (
        sopo("eval", *detect.flags, "--data", data, "--out", tmp_path / "e", "--fail-below", floor)[0] == code
    )


def test_each_column_has_its_own_test_of_differences(detect, tmp_path):
    rows = [each | {"day": n // 20} for n, each in enumerate(logs(60)[:-1])]
    words = [save(tmp_path / "a.jsonl", rows), "--by", "app", "--by", "day", "--out", tmp_path / "o"]
    app, day = json.loads(detect(*words, "--json")[1])["by"].values()
    gap = app["values"]["b"]["difference"]
    assert (app["base"], gap["value"], gap["p_holm"]) == ("a", -0.5, pytest.approx(3 * gap["p"]))
    assert [each["difference"] and each["difference"]["p_holm"] for each in day["values"].values()] == [
        None,
        1,
        1,
    ]
    assert "p < 0.05: b." in detect(*words)[1]


def test_a_group_of_one_flagged_row_is_not_beyond_chance(detect, tmp_path):
    rows = [each | {"app": "a" if n else "b"} for n, each in enumerate(answers(40, [0, 1]))]
    output = detect(save(tmp_path / "a.jsonl", rows), "--by", "app", "--out", tmp_path / "o", "--json")[1]
    assert json.loads(output)["by"]["app"]["values"]["b"]["difference"]["p_holm"] >= 2 * 2 / 40


def contexts_of(name, sizes, flagged):
    """`flagged` gives the number of flags in a context of some size."""
    return [
        Verdict(f"{name}{context}-{n}", "hallucinated" if n < flagged(size) else "clean", f"{name}{context}")
        for context, size in enumerate(sizes)
        for n in range(size)
    ]


@pytest.mark.parametrize("new_name", ["old", "new"], ids=["paired", "unpaired"])
@pytest.mark.parametrize(
    ("sizes", "share"), [([30] * 10, 0.3), ([30] * 6, 0.3), ([300] * 6, 0.3), ([300] + [1] * 20, 1)]
)
def test_a_plain_rise_from_no_flags_fires(sizes, share, new_name):
    old = contexts_of("old", sizes, lambda _: 0)
    new = contexts_of(new_name, sizes, lambda size: round(share * size))
    assert (compare_rates(old, new).change, compare_rates(new, old).change) == ("rose", "fell")


def test_a_leap_in_one_large_context_is_too_little_to_fire_and_does_not_pass():
    sizes = [300] + [1] * 20
    old, new = contexts_of("c", sizes, lambda _: 0), contexts_of("c", sizes, lambda size: size // 2)
    assert compare_rates(old, new).change == "unknown"


def as_released(path):
    added = ("position", "total", "made_from", "made_by")
    lines = [{name: value for name, value in line.items() if name not in added} for line in load(path)]
    return save(path.with_name(f"released-{path.name}"), lines)


def test_a_result_of_an_earlier_release_is_a_baseline_but_cannot_pass(sopo, checked):
    new, other = checked("new.jsonl", answers(9, [])), checked("other.jsonl", answers(9, []), "--seed", 2)
    old = as_released(new)
    assert sopo("compare", old, new, "--fail-on-rise")[0] == sopo("compare", new, old)[0] == 0
    assert sopo("compare", old, other, "--fail-on-rise")[0] == 1
    code, _, errors = sopo("compare", new, old, "--fail-on-rise")
    assert (code, "earlier release" in errors) == (2, True)


def test_another_detector_is_no_rise_and_a_pattern_is_not_read_in_part(sopo, checked, tmp_path):
    old = checked("old.jsonl", answers(20, []))
    code, _, errors = sopo(
        "compare", old, checked("b.jsonl", answers(20, range(20)), "--seed", 2), "--fail-on-rise"
    )
    assert (code, "different detectors" in errors) == (1, True)
    checked("new-1.jsonl", answers(20, [])), checked("new-2.jsonl", answers(20, range(10)))
    code, _, errors = sopo("compare", old, f"{tmp_path}/new-?.jsonl", "--fail-on-rise")
    assert (code, "several files" in errors) == (2, True)


def test_an_answer_after_empty_retrieval_is_rated_and_gated(sopo, detect, checked, tmp_path):
    def without_context(count, response):
        empty = {"context": [], "response": response}
        return [each | empty if n < count else each for n, each in enumerate(answers(100, []))]

    flags = ["--allow-failed", 0.02, "--fail-above", 0.01, "--concurrency", 1, "--json", "--out"]
    for response, code, rate in [("It opened in 1987.", 3, 0.02), ("Sorry, I could not find that.", 0, 0)]:
        source = save(tmp_path / "logs.jsonl", without_context(2, response))
        found = detect(source, *flags, tmp_path / f"out-{code}.jsonl")
        assert (found[0], json.loads(found[1])["rate"], json.loads(found[1])["failed"]) == (code, rate, 2)
    old, new = checked("old.jsonl", answers(100, [])), checked("new.jsonl", without_context(8, "It is 5."))
    code, _, errors = sopo("compare", old, new, "--allow-failed", 0.1, "--fail-on-rise")
    assert (code, "from 0.00 to 8.00%" in errors) == (3, True)
    code, _, errors = sopo("compare", as_released(new), new, "--allow-failed", 0.1, "--fail-on-rise")
    assert (code, "empty retrieval" in errors) == (2, True)


def test_the_plainest_rises_exit_with_3(sopo, checked):
    def log(sizes, share):
        return [
            {"context": f"It is {context}.", "response": f"It is {context + (n < share * size)}."}
            for context, size in enumerate(sizes)
            for n in range(size)
        ]

    for sizes, share in [([30] * 10, 0.3), ([300] + [1] * 20, 1)]:
        old, new = checked(f"old-{share}.jsonl", log(sizes, 0)), checked(f"{share}.jsonl", log(sizes, share))
        code, output, _ = sopo("compare", old, new, "--fail-on-rise")
        assert (code, "Flag rate" in output, "allucination rate" in output) == (3, True, False)


def asked(contexts, size, wrong=0, retrieved=None):
    """The last `wrong` rows of each context are wrong. `retrieved` is a template for what those get."""
    rows = []
    for context, n in product(contexts, range(size)):
        is_wrong = n >= size - wrong
        text = f"It is {context}."
        if is_wrong and retrieved is not None:
            text = retrieved.format(context, n) or []
        response = "Zebras painted purple volcanoes in 1987." if is_wrong else text
        rows.append({"id": f"{context}-{n}", "context": text, "response": response})
    return rows


RISES = {
    "single rows are added": (asked(range(100), 1), asked(range(100), 1) + asked(range(100, 150), 1, 1)),
    "contexts are added": (asked(range(10), 30), asked(range(10), 30) + asked(range(10, 20), 30, 30)),
    "rows retrieve other contexts": (asked(range(10), 30), asked(range(10), 30, 9, "It is {}. Part {}.")),
    "rows retrieve nothing": (asked(range(10), 30), asked(range(10), 30, 9, "")),
    "clean contexts are dropped": (
        asked(range(10), 30) + asked(range(10, 20), 30, 30),
        asked(range(10, 20), 30, 30),
    ),
}


@pytest.fixture(scope="module")
def by_overlap(tmp_path_factory):
    """Returns the result of `word-overlap` for some rows. Tests that have the same rows share it."""
    results = {}

    def check(sopo, rows):
        key = json.dumps(rows)
        if key not in results:
            folder = tmp_path_factory.mktemp("overlap")
            results[key] = folder / "out.jsonl"
            sopo(
                "detect", save(folder / "logs.jsonl", rows), "--model", "word-overlap", "--out", results[key]
            )
        return results[key]

    return check


@pytest.mark.parametrize("has_ids", [True, False], ids=["ids", "row numbers"])
@pytest.mark.parametrize("case", RISES)
def test_a_rise_outside_the_shared_contexts_exits_with_3(sopo, by_overlap, case, has_ids):
    no_id = {} if has_ids else {"id": None}
    old, new = (by_overlap(sopo, [each | no_id for each in rows]) for rows in RISES[case])
    flags = "--fail-on-rise", "--allow-failed", 0.5, "--json"
    code, output, _ = sopo("compare", new, old, *flags)
    assert (code, json.loads(output)["change"]) == (0, "fell")
    assert sopo("compare", old, new, *flags)[0] == 3
    assert {verdict.has_own_id for verdict in read_result(new).verdicts} == {has_ids}


def test_contexts_that_split_are_paired_by_their_ids():
    old, new = contexts_of("c", [30] * 10, lambda _: 0), contexts_of("c", [30] * 10, lambda _: 3)
    result = compare_rates(old, [verdict._replace(source=verdict.id) for verdict in new])
    assert (result.change, result.paired_contexts) == ("rose", 10)


def test_a_leap_in_one_added_context_does_not_pass():
    old = contexts_of("c", [1] * 100, lambda _: 0)
    assert compare_rates(old, old + contexts_of("added", [100], lambda size: size)).change == "unknown"
