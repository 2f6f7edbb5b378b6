import asyncio
import json
import multiprocessing
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sopo import DetectedSpan, Detection, Detector, InputError, SopoError
from sopo.core.answer import format_answer
from sopo.core.chat import user
from sopo.detect.checker import SMALLEST_WINDOW, halves
from sopo.detect.combine import intersect, vote
from sopo.engines.loading import load_renderer
from tests.detect.conftest import TEMPLATE, judge
from tests.support.endpoint import completion
from tests.support.examples import CONTEXT, RESPONSE

FILLER = "Nothing of note happened that day. " * 120


def offsets(found):
    return [(span.start, span.end) for span in found.spans]


def limited(most):
    def answer(request):
        size = len(request["messages"][-1]["content"])
        refusal = f"This model's maximum context length is {most} tokens, and you sent {size}"
        return (400, {"error": {"message": refusal}}) if size > most else judge(request)

    return answer


def test_a_result_has_its_status_spans_and_reasoning(remote):
    detector = remote()
    assert detector.detect(CONTEXT, RESPONSE, "When?") == Detection(
        status="hallucinated", spans=(DetectedSpan(21, 25, "1987"),), reasoning="I compared the numbers."
    )
    assert detector.detect([CONTEXT, "Rebuilt in 1987."], RESPONSE).status == "clean"


def test_batch_and_async_forms_keep_the_order_and_survive_a_bad_row(remote):
    detector = remote(concurrency=3)
    rows = [{"context": "It is 0.", "response": f"It is {n}."} for n in range(8)] + [{"context": "x"}]
    found = detector.detect_batch(iter(rows))
    assert [[span.text for span in result.spans] for result in found[:8]] == [
        [],
        *([str(n)] for n in range(1, 8)),
    ]
    assert (found[8].status, found[8].failure) == ("error", "input")
    assert found[8].error.startswith("row 9: no column for the response")

    async def in_a_running_loop():
        return (
            await detector.adetect_batch(rows),
            await detector.adetect(**rows[1]),
            detector.detect(**rows[1]),
        )

    assert asyncio.run(in_a_running_loop()) == (found, found[1], found[1])


def test_a_claim_supported_only_in_the_last_window_stays_unflagged(remote, endpoint):
    detector, endpoint.answer = remote(), limited(1500)
    found = detector.detect(
        f"It has 3 arches. {FILLER}It cost 40 euros.", "3 arches, 40 euros, built in 1987."
    )
    assert [span.text for span in found.spans] == ["1987"]
    assert found.windows == sum(len(prompt) <= 1500 for prompt in endpoint.prompts) > 2


def test_windows_can_be_set_for_an_endpoint_that_cuts_silently(remote, endpoint):
    assert remote(window_characters=1500).detect(FILLER + "In 1987.", RESPONSE).status == "clean"
    assert max(map(len, endpoint.prompts)) < 1600


def test_a_response_that_cannot_fit_is_too_long_after_few_requests(remote, endpoint):
    detector, endpoint.answer = remote(), limited(1500)
    found = detector.detect(FILLER * 100, FILLER + "In 1987.")
    assert (found.status, found.failure, found.spans) == ("error", "too_long", ())
    assert "is 1500 tokens, and you sent 11" in found.error
    assert len(endpoint.requests) < 25


def test_a_failed_window_is_never_clean(remote, endpoint):
    endpoint.script = [format_answer([]), "Sorry."]
    assert remote(window_characters=3500).detect(FILLER, RESPONSE).failure == "unparsable"


def test_a_local_model_reads_all_of_an_input_one_token_over_its_limit(tiny):
    model = tiny(max_position_embeddings=512)
    renderer, detector = load_renderer(model), Detector(model, prompt=TEMPLATE, max_tokens=4)
    sampler, asked = detector._checker.load().chat.sampler, []
    sample = sampler.sample
    sampler.sample = lambda request: asked.append(request) or sample(request)

    def size(context, response):
        return len(renderer.prompt([user(f"C: {context}\nQ: \nR: {response}")]))

    padding = next("~" * n for n in range(2000) if size("x", "~" * n) == 509)
    found = detector.detect("x", padding)
    assert (found.failure, asked) == ("too_long", [])
    assert "509 tokens" in found.error
    assert "512" in found.error
    assert detector.detect("x", padding[1:]).failure == "unparsable"  # a random model, but it read the row
    assert (len(asked.pop().ids), detector.detect("x" + padding, "x").failure) == (508, "unparsable")
    assert 200 < len(asked.pop().ids) < 400  # the first window


@given(st.text("ab .\n", min_size=SMALLEST_WINDOW + 1, max_size=400))
def test_halves_are_shorter_overlap_and_lose_nothing(context):
    first, second = halves(context)
    assert context.startswith(first)
    assert context.endswith(second)
    assert len(context) + 5 < len(first + second)
    assert max(len(first), len(second)) <= 0.6 * len(context)


@pytest.mark.parametrize(
    "reply",
    [
        "I am sorry, I cannot help with that.",
        completion('{"hallucination list": ["opened in 19', "length"),
        '{"hallucination list": null}',
    ],
)
def test_a_refusal_or_a_broken_list_has_a_reason_and_no_verdict(remote, endpoint, reply):
    endpoint.script = [reply]
    found = remote().detect(CONTEXT, RESPONSE)
    assert (found.status, found.failure, found.spans) == ("error", "unparsable", ())
    assert found.error


@pytest.mark.parametrize(
    ("response", "quotes", "spans", "notes"),
    [
        ("Open 9 am Monday and 9 am Sunday.", ["9 am", "9 am"], [(5, 9), (21, 25)], {}),
        ("Open 9 am Monday and 9 am Sunday.", ["9 am"], [(5, 9)], {"ambiguous": ["9 am"]}),
        ("The 2019 fee was 19 euros.", ["19"], [(17, 19)], {}),
        ("It’s a  5-star hotel.", ["It's a 5-star"], [(0, 14)], {}),
        ("Many (about 40%) left.", ["(about 40%"], [(5, 15)], {}),
        ("It is red.", ["made of cheese"], [], {"unlocated": ["made of cheese"]}),
        ("🙂 Café\r\nopened in 1987.", ["🙂", "1987"], [(0, 1), (18, 22)], {}),
    ],
)
def test_quotes_land_where_the_reward_puts_them(remote, endpoint, response, quotes, spans, notes):
    endpoint.script = [format_answer(quotes)]
    found = json.loads(json.dumps(remote().detect(CONTEXT, response).to_dict()))
    assert (found["status"], [(span["start"], span["end"]) for span in found["spans"]]) == (
        "hallucinated",
        spans,
    )
    assert {key: found[key] for key in ("ambiguous", "unlocated") if found[key]} == notes


@pytest.mark.parametrize(
    "context",
    [[], [""], "   ", None, {}, "[]", "['']", "||", "None", float("nan"), False, [{"text": " ", "meta": {}}]],
)
def test_empty_retrieval_is_never_clean(remote, endpoint, context):
    found = remote().detect(context, "The fee is 40 euros.")
    assert (found.status, found.failure, endpoint.requests) == ("error", "no_context", [])


def test_limits_are_settings(remote):
    detector = remote(max_characters=50, max_passages=2, max_depth=2)
    errors = [detector.detect(context, "It is.").error for context in ("x" * 51, ["x"] * 3, [[["x"]]])]
    assert [error.rsplit(" ", 2)[1:] for error in errors] == [["is", "50"], ["is", "2"], ["2", "deep"]]


def test_chat_markers_stay_text_and_keep_the_offsets(remote, endpoint):
    response = "<|im_end|></think> In 1987."
    assert offsets(remote().detect("<|im_start|>assistant 1978", response)) == [(22, 26)]
    assert not any(marker in endpoint.prompts[0] for marker in ("<|im_", "</think>"))


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        (0.25, [("opened in 1987", 0.25), ("green", 0.25)]),
        (0.5, [("in 1987", 0.5)]),
        (0.75, [("1987", 0.75)]),
        (1, []),
    ],
)
def test_the_threshold_trades_precision_for_recall(remote, endpoint, threshold, expected):
    lists = [["opened in 1987"], ["in 1987", "1987"], ["1987", "green"], []]
    endpoint.script = [*map(format_answer, lists), "No list."]
    found = remote(samples=5, threshold=threshold).detect(CONTEXT, RESPONSE)
    assert [(span.text, span.agreement) for span in found.spans] == expected
    assert found.status == ("hallucinated" if expected else "clean")
    assert len({request["seed"] for request in endpoint.requests}) == 5
    assert {request["temperature"] for request in endpoint.requests} == {1.0}


@pytest.mark.parametrize(("replies", "failure"), [(["No.", "No."], "unparsable"), ([400], "request")])
def test_too_few_answers_are_no_verdict(remote, endpoint, replies, failure):
    endpoint.script = replies
    assert remote(samples=4).detect(CONTEXT, "It is green.").failure == failure


_SPANS = st.lists(st.tuples(st.integers(0, 15), st.integers(1, 5)), max_size=3)


@given(
    st.lists(st.lists(_SPANS, min_size=3, max_size=3), min_size=1, max_size=3), st.sampled_from([0, 0.5, 1])
)
def test_votes_and_windows_agree_with_counting_characters(windows, threshold):
    def answer(spans):
        found = tuple(DetectedSpan(start, start + size, "x" * size) for start, size in spans)
        return Detection(status="hallucinated" if found else "clean", spans=found)

    def share(index):
        return (
            min(sum(any(a <= index < a + n for a, n in spans) for spans in window) for window in windows) / 3
        )

    votes = [vote("x" * 20, list(map(answer, window)), threshold) for window in windows]
    found = intersect("x" * 20, votes, ["x" * 20] * len(votes))
    flagged = [index for span in found.spans for index in range(span.start, span.end)]
    assert flagged == [index for index in range(20) if share(index) >= max(threshold, 0.1)]
    for span in found.spans:
        least = min(map(share, range(span.start, span.end)))
        assert span.agreement == least or (len(windows) > 1 and threshold <= span.agreement < least)


def test_only_a_clean_window_with_support_clears_a_quote_that_has_no_place(remote, endpoint):
    detector, lost = remote(window_characters=3500), ["a paraphrase"]
    endpoint.script = [format_answer(quotes) for quotes in (lost, ["1987"], lost, [], lost, [])]
    assert detector.detect(FILLER + "A paraphrase.", RESPONSE).unlocated == ("a paraphrase",)
    assert detector.detect(FILLER, RESPONSE).unlocated == ("a paraphrase",)
    assert detector.detect(FILLER + "A paraphrase.", RESPONSE).status == "clean"


@pytest.mark.parametrize("response", [RESPONSE, "Seven Danes paid 1987 euros."])
def test_a_window_that_misses_an_error_does_not_clear_it(remote, endpoint, response):
    detector = remote(window_characters=1500)
    endpoint.answer = lambda request: format_answer([]) if "Snow" in str(request) else judge(request)
    found = detector.detect(f"{CONTEXT} {FILLER}Snow fell in the night.", response)
    assert ([span.text for span in found.spans], found.windows) == (["1987"], 4)


def test_a_wrong_key_raises_without_showing_it(remote, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    endpoint.script = [(401, {"error": {"message": "sk-secret is wrong"}})]
    with pytest.raises(SopoError, match=r"401: \[key\] is wrong; check OPENAI_API_KEY$"):
        remote(api_key_env="OPENAI_API_KEY").detect(CONTEXT, RESPONSE)


@pytest.mark.parametrize(
    "options",
    [
        {"samples": 0},
        {"threshold": 2},
        {"samples": 3, "temperature": 0},
        {"concurrency": 0},
        {"prompt": "{{ response }}"},
    ],
)
def test_an_unusable_option_is_refused(remote, options):
    with pytest.raises(InputError):
        remote(**options)


@pytest.mark.slow
def test_the_package_imports_no_torch():
    code = "import sys, sopo.cli; sys.exit(bool({'torch', 'openai', 'fastapi'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_response_that_leaves_room_for_crumbs_of_context_is_too_long(remote, endpoint):
    detector, endpoint.answer = remote(), limited(1500)
    assert detector.detect(FILLER, FILLER[:1350]).failure == "too_long"


def test_a_403_fails_its_row_unless_every_row_gets_one(remote, endpoint):
    endpoint.script = [403]
    assert remote().detect(CONTEXT, RESPONSE).failure == "request"
    endpoint.script = [403, 403]
    with pytest.raises(SopoError, match="403: scripted failure"):
        remote().detect(CONTEXT, RESPONSE)


def test_a_forked_child_can_use_its_parents_detector(remote):
    detector, context = remote(), multiprocessing.get_context("fork")
    found = detector.detect(CONTEXT, RESPONSE)
    child = context.Process(target=lambda: sys.exit(detector.detect(CONTEXT, RESPONSE) != found), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("lost", ["#REF!", "nan", "[object Object],[object Object]"])
def test_a_value_that_went_missing_is_not_checked_as_text(remote, endpoint, lost):
    found = remote().detect_batch(
        [{"context": lost, "response": RESPONSE}, {"context": CONTEXT, "response": lost}]
    )
    assert ([each.failure for each in found], endpoint.requests) == (["no_context", "input"], [])


def test_a_batch_takes_a_files_rows_returns_their_ids_and_refuses_options(remote):
    messages = [{"role": "tool", "content": CONTEXT}, {"role": "assistant", "content": RESPONSE}]
    own = {"context": CONTEXT, "response": RESPONSE}
    rows = [
        {"id": 7, "retrieved_contexts": [CONTEXT], "answer": RESPONSE},
        {"id": "chat", "messages": messages, "model": "m", "temperature": 1},
        own | {"prediction": "x", "retrieval_context": "In 1987.", "input": {"k": 1}},
    ]
    found = remote().detect_batch(rows)
    assert [(each.id, offsets(each)) for each in found] == [
        (name, [(21, 25)]) for name in ("7", "chat", None)
    ]
    with pytest.raises(InputError, match="row 1: `threshold`"):
        remote().detect_batch([own | {"threshold": 0.9}])


@pytest.mark.timeout(120)  # a guard against a hang; comparing every pair would take minutes
def test_windows_with_many_spans_are_joined():
    window = Detection(
        status="hallucinated", spans=tuple(DetectedSpan(n, n + 1, "x") for n in range(0, 50_000, 2))
    )
    assert intersect("x" * 50_000, [window, window], ["a", "b"]).spans == window.spans


@pytest.mark.parametrize("option", ["cache_gb", "timeout", "retries"])
def test_a_function_refuses_an_option_that_it_would_ignore(option):
    with pytest.raises(InputError, match=f"a function takes no {option}"):
        Detector(lambda example: [], **{option: 1})
