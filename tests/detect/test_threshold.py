import json
import math
import shutil

import numpy as np
import pytest

from sopo import Detector, InputError
from sopo.core.answer import format_answer
from sopo.detect.rates.threshold import count_independent, lowest_threshold
from tests.detect.test_server import serving
from tests.support.examples import load, save


def good(count, context="It is {}."):
    return [{"id": f"g{n}", "context": context.format(n), "response": f"So {n}"} for n in range(count)]


@pytest.mark.parametrize(("rows", "wanted", "flagged"), [(59, 0.05, 0), (100, 0.05, 1), (1000, 0.05, 38)])
def test_the_threshold_leaves_as_many_false_alarms_as_the_binomial_law_allows(rows, wanted, flagged):
    scores = [number / rows for number in range(rows)]
    threshold = lowest_threshold(scores, rows, wanted)
    assert threshold == pytest.approx(scores[-1 - flagged], abs=2e-6)
    assert sum(score >= threshold for score in scores) == flagged


@pytest.mark.parametrize("correlation", [0, 0.5, 1])
@pytest.mark.parametrize(("contexts", "most_rows"), [(60, 1), (300, 1), (120, 20)])
def test_new_rows_exceed_the_wanted_rate_after_at_most_one_sample_in_twenty(contexts, most_rows, correlation):
    """The scores are uniform from 0 to 1, so the true rate at a threshold is 1 less the threshold."""
    draw, rates = np.random.default_rng(0), []
    for _ in range(300):
        sources = np.repeat(np.arange(contexts), draw.integers(1, most_rows + 1, contexts))
        shares_score = draw.random(len(sources)) < math.sqrt(correlation)
        scores = np.where(shares_score, draw.random(contexts)[sources], draw.random(len(sources)))
        rates.append(1 - lowest_threshold(scores.tolist(), count_independent(sources.tolist()), 0.05))
    print(f"mean rate {np.mean(rates):.2%}, above 5% after {np.mean(np.array(rates) > 0.05):.1%} of samples")
    assert np.mean(np.array(rates) > 0.05) <= 0.075  # 5%, and two standard errors of this simulation
    assert np.mean(rates) > 0.01


@pytest.fixture
def set_threshold(detect, tmp_path):
    def run(rows, *flags):
        source = save(tmp_path / "good.jsonl", rows)
        return detect(source, "--false-alarms", 0.3, "--save-detector", tmp_path / "ours.json", *flags)

    return run


@pytest.mark.parametrize(
    ("rows", "flags", "cause", "most_requests"),
    [
        (good(8), ["--samples", 2], "at least 9", 0),
        (good(9), ["--temperature", 1], "--temperature 0", 0),
        (good(99), ["--concurrency", 1], "no scores", 1),
        (good(12, "It is 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 or 11."), ["--samples", 2], "count as 1,", 24),
    ],
)
def test_what_cannot_be_done_is_refused(set_threshold, endpoint, tmp_path, rows, flags, cause, most_requests):
    code, _, errors = set_threshold(rows, *flags)
    assert (code, cause in errors, (tmp_path / "ours.json").exists()) == (2, True, False)
    assert len(endpoint.requests) <= most_requests


def test_rows_that_are_not_good_never_set_a_threshold(set_threshold, tmp_path):
    wrong = {"id": "wrong", "context": "It is 11.", "response": "It is 2."}
    for extra, code, cause in [
        (wrong, 2, "highest possible"),
        (wrong | {"labelled_by": "model:judge"}, 2, "by a model"),
        (wrong | {"context": []}, 1, "--allow-failed"),
    ]:
        found = set_threshold([*good(9), extra], "--samples", 2)
        assert (found[0], cause in found[2], (tmp_path / "ours.json").exists()) == (code, True, False)
    code, output, _ = set_threshold([*good(9), wrong | {"spans": [[6, 7]]}], "--samples", 2, "--json")
    threshold = json.loads(output)["threshold"]
    assert (code, threshold["rows"], threshold["left_out"]) == (0, 9, 1)


def test_only_a_saved_detector_is_replaced(set_threshold, endpoint, tmp_path):
    (tmp_path / "ours.json").write_text('{"mine": 1}')
    assert (set_threshold(good(9), "--samples", 2)[0], endpoint.requests) == (2, [])
    assert (tmp_path / "ours.json").read_text() == '{"mine": 1}'


def test_a_finished_result_needs_no_second_pass_and_the_saved_options_return(
    set_threshold, detect, sopo, endpoint, tmp_path
):
    flags = ["--samples", 3, "--concurrency", 1, "--out", tmp_path / "out.jsonl"]
    endpoint.script = [format_answer(["So"])] * 2  # Two of the first row's three answers flag it.
    assert (
        json.loads(detect(save(tmp_path / "good.jsonl", good(9)), *flags, "--json")[1])["hallucinated"] == 1
    )
    assert (set_threshold(good(9), *flags)[0], len(endpoint.requests)) == (0, 27)

    saved = tmp_path / "ours.json"
    assert (json.loads(saved.read_text())["threshold"], "127.0.0.1" in saved.read_text()) == (0.666668, False)
    (tmp_path / "prompt.txt").unlink()
    endpoint.script = [format_answer(["So"])] * 2
    found = Detector(saved, endpoint.url).detect("It is 0.", "So 0")
    assert (found.status, found.score, endpoint.prompts[-1]) == ("clean", 2 / 3, endpoint.prompts[0])
    with pytest.raises(InputError, match="--base-url"):
        Detector(saved)
    data = save(tmp_path / "labelled.jsonl", [good(1)[0] | {"spans": []}])
    words = ["--model", saved, "--base-url", endpoint.url, "--data", data, "--out", tmp_path / "eval"]
    code, _, errors = sopo("eval", *words)
    assert (code, "samples" in errors) == (2, True)


@pytest.mark.slow
def test_a_saved_tagger_flags_the_same_rows_in_detect_eval_python_and_the_server(sopo, tmp_path):
    from tests.support.models import write_tagger

    rows = [row | {"spans": []} for row in good(30)]
    source, first, moved = save(tmp_path / "good.jsonl", rows), tmp_path / "first", tmp_path / "moved"
    words = ["--model", write_tagger(first / "model"), "--out", tmp_path / "before.jsonl", "--json"]
    code, output, _ = sopo(
        "detect", source, *words, "--false-alarms", 0.3, "--save-detector", first / "a.json"
    )
    threshold = json.loads(output)["threshold"]
    ranked = sorted(load(tmp_path / "before.jsonl"), key=lambda line: -line["score"])
    assert (code, threshold["flagged"]) == (0, 4)
    assert ranked[4]["score"] < threshold["value"] < ranked[3]["score"]

    # The fifth row is a hair below the threshold, where the rounding of another batch could decide.
    close = {line["id"] for line in ranked if abs(line["score"] - threshold["value"]) < 1e-4}
    rows = [row for row in rows if row["id"] not in close]
    expected = {line["id"] for line in ranked[:4]} - close
    assert 0 < len(expected) < sum(line["status"] == "hallucinated" for line in ranked) - 1
    saved = shutil.move(first, moved) / "a.json"
    source = save(source, rows)
    sopo("detect", source, "--model", saved, "--out", tmp_path / "after.jsonl")
    assert {line["id"] for line in load(tmp_path / "after.jsonl") if line["spans"]} == expected
    assert {found.id for found in Detector(saved).detect_batch(rows) if found.spans} == expected
    with serving({"model": str(saved), "prompt": None}) as client:
        assert {
            found["id"] for found in client.post("/detect", json=rows).json() if found["spans"]
        } == expected
    output = sopo("eval", "--model", saved, "--data", source, "--out", tmp_path / "eval", "--json")[1]
    assert json.loads(output)["false_alarm_rate"] == pytest.approx(len(expected) / len(rows))

    assert all(found.spans for found in Detector(saved, threshold=0).detect_batch(rows[:3]))
    write_tagger(moved / "model", window=2048)
    with pytest.raises(InputError, match="has changed"):
        Detector(saved)
