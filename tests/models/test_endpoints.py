import asyncio
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sopo import Detector, InputError, SopoError
from sopo.config_files import load_config
from sopo.core.answer import format_answer
from sopo.core.chat import ChatFailure
from sopo.core.prompts import Prompt
from sopo.models.card import ModelCard
from sopo.models.endpoint.dialects import is_overflow, own_words, read_reply
from sopo.models.predictors.quotes import QuotePredictor
from tests.support.endpoint import Handler, completion
from tests.support.examples import BRIDGE, CONTEXT, RESPONSE, row, save

EMPTY, FLAGGED = format_answer([]), format_answer(["1987"])
PROMPT = "{{ context }} {{ response }}"


@pytest.fixture
def detector(endpoint):
    endpoint.answer = lambda request: FLAGGED
    return lambda **options: Detector("m", endpoint.url, prompt=PROMPT, **options)


class Replying:
    def __init__(self, body):
        self.body = body

    async def reply(self, *_):
        return read_reply(self.body)


@given(
    st.lists(st.sampled_from([EMPTY, "<think>", "</think>", "[/THINK]", " but wait ", FLAGGED])).map("".join),
    st.integers(0, 150),
    st.sampled_from(["length", "LENGTH", "abort", "content_filter", "error", "model_length", "max_tokens"]),
    st.sampled_from([{}, {"reasoning": "Hm."}, {"reasoning_content": "Hm."}]),
)
def test_a_reply_that_is_cut_anywhere_gives_no_verdict(text, cut, ending, reasoning):
    predictor = QuotePredictor(Replying(completion(text[:cut], ending, **reasoning)), Prompt(PROMPT, ""))
    assert asyncio.run(predictor.predict(BRIDGE, 1)).status == "error"


def test_reasoning_in_content_parts_is_no_part_of_the_answer():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": EMPTY}]}
    reply = read_reply(
        completion([thought, {"type": "text", "text": "It is"}, {"type": "text", "text": "."}])
    )
    assert (reply.text, reply.reasoning) == ("It is.", EMPTY)
    with pytest.raises(ChatFailure, match="empty"):
        read_reply(completion([thought]))


def test_an_evaluation_asks_again_after_an_empty_reply(sopo, endpoint, tmp_path):
    endpoint.script = ["", FLAGGED]
    words = ["eval", "--data", save(tmp_path / "a.jsonl", [row()]), "--out", tmp_path / "out", "--json"]
    words += ["--model", "m", "--base-url", endpoint.url]
    assert sopo(*words)[0] == 1
    assert json.loads(sopo(*words)[1])["span"]["f1"] == 1


REFUSALS = {
    "max_tokens": (400, {"error": {"message": "Use 'max_completion_tokens' instead", "param": "max_tokens"}}),
    "temperature": (400, {"error": {"message": "Unsupported value: 'temperature' does not support 0"}}),
    "seed": (400, [{"error": {"message": 'Invalid JSON payload received. Unknown name "seed"'}}]),
}


def test_refused_options_are_mended_once_said_and_remembered(detector, endpoint, capfd):
    endpoint.answer = lambda request: next((REFUSALS[name] for name in REFUSALS if name in request), FLAGGED)
    one = detector(max_tokens=50)
    assert [one.detect(CONTEXT, RESPONSE).status for _ in range(2)] == ["hallucinated"] * 2
    assert (len(endpoint.requests), capfd.readouterr().err.count("Going on without")) == (5, 1)
    assert endpoint.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}


def test_an_error_that_names_an_option_by_chance_changes_nothing(detector, endpoint):
    endpoint.script = [(400, {"error": {"message": "blocked: 'the seed is toxic'"}})] * 2
    one = detector()
    assert "400: blocked: 'the seed is toxic'" in one.detect(CONTEXT, RESPONSE).error
    one.detect(CONTEXT, RESPONSE)
    assert "seed" in endpoint.requests[-1]


@pytest.mark.parametrize("key", ["$TEAM_KEY", "abcdefgh12345678"])
def test_headers_body_fields_and_retries_are_the_users(detector, endpoint, monkeypatch, key):
    monkeypatch.setenv("TEAM_KEY", "abcdefgh12345678")
    endpoint.script = [(500, {"error": "abcde***5678 is out of credit"})] * 2
    options = {"headers": {"api-key": key}, "extra_body": {"top_p": 0.5, "seed": None}, "retries": 1}
    assert detector(**options).detect(CONTEXT, RESPONSE).error.endswith("500: [key] is out of credit")
    first, _ = endpoint.requests
    assert (endpoint.headers["api-key"], first["top_p"], "seed" in first) == ("abcdefgh12345678", 0.5, False)
    with pytest.raises(InputError, match="headers are stored"):
        load_config("demo", {"teacher.headers": '{"api-key": "abc"}'})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"error": "The prompt does not fit the context length of 512 tokens."}, True),
        ({"error": {"message": "prompt is too long: 210000 tokens > 200000 maximum"}}, True),
        ([{"error": {"message": "The input token count (9) exceeds the maximum number allowed (8)."}}], True),
        ({"error": "`inputs` tokens + `max_new_tokens` must be <= 4096"}, True),
        ({"error": {"message": "Too big.", "code": "context_length_exceeded"}}, True),
        ({"error": {"message": "Your request exceeded model token limit: 8192"}}, True),
        ({"error": {"message": "Invalid input: max_tokens exceeds the limit 4096"}}, False),
        ({"detail": "the request exceeds the available context size"}, True),
        ({"error": {"message": "max_tokens is too large: 8192"}}, False),
        ({"detail": [{"loc": ["body", "x"], "msg": "unknown", "input": "a context window"}]}, False),
    ],
)
def test_an_overflow_is_known_in_any_providers_words(body, expected):
    assert is_overflow(own_words(json.dumps(body))) == expected


@pytest.mark.parametrize("status", [200, 500])
def test_an_endless_reply_fails_its_row(detector, endpoint, status):
    endpoint.script = [(status, itertools.repeat(b" " * 100_000))]
    assert "over the limit" in detector().detect(CONTEXT, RESPONSE).error


def test_a_trickle_and_a_reply_nested_too_deep_fail_their_rows(detector, endpoint):
    endpoint.script = [(200, (b" " for _ in iter(lambda: endpoint.closing.wait(0.02), True)))]
    assert "timed out" in detector(timeout=0.5, retries=0).detect(CONTEXT, RESPONSE).error
    endpoint.script = [b"[" * 100_000 + b"]" * 100_000]
    assert detector().detect(CONTEXT, RESPONSE).failure == "request"


def test_an_endpoint_that_turns_into_another_model_stops_the_job(detector, endpoint):
    endpoint.script, one = [completion(EMPTY) | {"model": name} for name in ("a", "a", "b")], detector()
    assert [one.detect(CONTEXT, RESPONSE).status for _ in range(2)] == ["clean"] * 2
    with pytest.raises(SopoError, match=r"as a,.* as b"):
        one.detect(CONTEXT, RESPONSE)


@pytest.mark.parametrize("option", [{"temperature": 0}, {"seed": 1}])
def test_an_option_that_the_user_gave_is_never_dropped(detector, sopo, endpoint, option):
    ((name, value),) = option.items()
    endpoint.answer = lambda request: REFUSALS[name] if name in request else FLAGGED
    with pytest.raises(InputError, match=f"{name} that you gave"):
        detector(**option).detect(CONTEXT, RESPONSE)
    words = ["detect", "--model=m", "--base-url", endpoint.url, "--context", CONTEXT, "--response", RESPONSE]
    assert (sopo(*words)[0], sopo(*words, f"--{name}={value}")[0]) == (0, 2)


def test_a_model_is_asked_at_the_temperature_that_it_was_scored_at(endpoint, tmp_path):
    ModelCard(prompt=PROMPT, thinking=True, max_tokens=9, temperature=0.6).write(tmp_path)
    for options in ({}, {"temperature": 0}, {"temperature": 0.2}):
        Detector(tmp_path, endpoint.url, **options).detect(CONTEXT, RESPONSE)
    assert [request["temperature"] for request in endpoint.requests] == [0.6, 0, 0.2]


def cutting(window):
    """A judge that reads a prompt's last `window` words, at 1.25 tokens each."""

    def answer(request):
        words = request["messages"][0]["content"].split()[-window:]
        usage = {"prompt_tokens": len(words) * 5 // 4, "completion_tokens": 7}
        return completion(FLAGGED if "1978" in words else EMPTY) | {"usage": usage}

    return answer


@pytest.mark.parametrize(("window", "length"), [(1200, 10_000), (1639, 1700)])  # the last is 2,048 tokens
def test_a_prompt_that_the_endpoint_cuts_is_read_in_windows(detector, endpoint, window, length):
    one, endpoint.answer = detector(), cutting(window)
    found = one.detect(CONTEXT + " Rain fell." * (length // 2), RESPONSE)
    assert (found.status, found.windows > 1) == ("hallucinated", True)
    assert "cut a prompt" in one.detect(CONTEXT, "Rain fell. " * length).error


def test_a_whole_prompt_of_a_windows_size_is_not_taken_for_a_cut_one(detector, endpoint):
    one, endpoint.answer = detector(), cutting(10_000)
    found = one.detect("word " * (1639 - len(RESPONSE.split())), RESPONSE)
    assert (found.status, found.windows, len(endpoint.requests)) == ("clean", 1, 2)
    assert one.detect("word " * (1639 - len(RESPONSE.split())), RESPONSE) == found
    assert len(endpoint.requests) == 3  # it is known by now to take more


def test_a_model_that_thinks_past_the_limit_gets_more_room_unless_the_user_set_it(detector, endpoint):
    thinking = completion("", "length", reasoning="Hm.")
    endpoint.script = [thinking, completion("<think>Hm.", "length")]
    assert detector().detect(CONTEXT, RESPONSE).status == "hallucinated"
    assert [request["max_tokens"] for request in endpoint.requests] == [8192, 16384, 32768]
    for options, script in [({"max_tokens": 50}, [thinking]), ({}, [thinking, REFUSALS["max_tokens"]])]:
        endpoint.script = script
        assert "token limit" in detector(**options).detect(CONTEXT, RESPONSE).error


@pytest.mark.parametrize("nothing", ["", " ", "None", "N/A", "null", "-", "No hallucinations found."])
def test_a_placeholder_for_an_empty_list_flags_nothing(detector, endpoint, nothing):
    endpoint.script = [format_answer([nothing]), format_answer([nothing, "1987"])]
    one = detector()
    assert one.detect(CONTEXT, "It has none, and Nonesuch has two.").status == "clean"
    assert one.detect(CONTEXT, RESPONSE).unlocated == ()


def test_a_placeholders_word_is_flagged_where_the_response_says_it(detector, endpoint):
    endpoint.script = [format_answer(["None"])]
    assert detector().detect(CONTEXT, "Fees: None").spans[0].text == "None"


def test_a_near_quote_that_reads_like_a_placeholder_is_flagged(detector, endpoint):
    endpoint.script = [format_answer(["No tumour was detected."])]
    assert detector().detect(CONTEXT, "No tumour was detected in the scan.").status == "hallucinated"


def test_the_control_tokens_of_any_family_stay_text(detector, endpoint):
    markers = (
        "<bos> <eos> [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CALLS] [gMASK] <sop> [INST] <<SYS>> <|user|> "
        "<turn|> <start_of_turn> <extra_id_1> <SPECIAL_10> <seed:bos> [e~[ ]~b]"
    )
    detector().detect(f"{markers} <b>[1]</b>", RESPONSE)
    assert [marker for marker in markers.split() if marker in endpoint.prompts[0]] == []
    assert "<b>[1]</b>" in endpoint.prompts[0] and markers in endpoint.prompts[0].replace("\u200b", "")


def test_a_trained_model_under_an_alias_needs_its_own_prompt(endpoint, tmp_path):
    endpoint.answer, endpoint.models = lambda _: EMPTY, [{"id": "alias", "root": str(tmp_path)}]
    assert Detector("alias", endpoint.url).detect(CONTEXT, RESPONSE).status == "clean"  # it is not trained
    ModelCard(prompt=f"Own: {PROMPT}", thinking=False, max_tokens=9).write(tmp_path)
    with pytest.raises(InputError, match=f"pass --prompt {tmp_path}"):
        Detector("alias", endpoint.url).detect(CONTEXT, RESPONSE)
    for prompt in (tmp_path, tmp_path / "sopo.json"):
        assert Detector("alias", endpoint.url, prompt=prompt).detect(CONTEXT, RESPONSE).status == "clean"
        assert (endpoint.prompts[-1][:4], endpoint.requests[-1]["max_tokens"]) == ("Own:", 9)


@pytest.mark.parametrize("listing", [{"root": "/on/another/machine"}, {"owned_by": "llamacpp"}])
def test_weights_that_cannot_be_seen_get_no_prompt_by_default(endpoint, listing):
    endpoint.answer, endpoint.models = lambda _: EMPTY, [{"id": "alias", **listing}]
    with pytest.raises(InputError, match="pass --prompt reasoning"):
        Detector("alias", endpoint.url).detect(CONTEXT, RESPONSE)
    assert Detector("alias", endpoint.url, prompt="reasoning").detect(CONTEXT, RESPONSE).status == "clean"


def test_a_request_over_the_accounts_rate_limit_is_sent_once_and_read_in_windows(detector, endpoint):
    message = "Request too large for m on tokens per min (TPM): Limit 30000, Requested 30601."
    endpoint.script = [(429, {"error": {"message": message, "code": "rate_limit_exceeded"}})]
    found = detector().detect(CONTEXT * 10, RESPONSE)
    assert (found.status, found.windows, len(endpoint.requests)) == ("hallucinated", 2, 3)


@pytest.mark.parametrize(("refusals", "windows", "requests"), [(1, 1, 2), (2, 2, 4)])
def test_a_row_that_is_crowded_out_is_asked_alone_before_it_is_divided(
    detector, endpoint, refusals, windows, requests
):
    endpoint.script = [(500, {"error": {"message": "Context size has been exceeded."}})] * refusals
    found = detector().detect(CONTEXT * 10, RESPONSE)
    assert (found.status, found.windows, len(endpoint.requests)) == ("hallucinated", windows, requests)


@pytest.mark.parametrize(
    ("written", "options", "expected"),
    [
        (20, {}, ("hallucinated", 2)),
        (20, {"max_tokens": 20}, ("error", 1)),  # the user's limit stopped it
        (20, {"extra_body": {"max_completion_tokens": 20}}, ("error", 1)),
        (2000, {}, ("error", 1)),  # it had room enough
    ],
)
def test_a_prompt_that_leaves_no_room_to_answer_is_read_in_windows(
    detector, endpoint, written, options, expected
):
    usage = {"prompt_tokens": 400, "completion_tokens": written}
    endpoint.script = [completion('{"hallucination', "length") | {"usage": usage}]
    found = detector(**{"max_tokens": 4096} | options).detect(CONTEXT * 10, RESPONSE)
    assert (found.status, found.windows) == expected


@pytest.mark.parametrize(
    ("takes_effort", "efforts"), [(True, [None, "none", "none"]), (False, [None, "none", None])]
)
def test_a_model_trained_without_thinking_is_kept_from_it(endpoint, tmp_path, takes_effort, efforts):
    def answer(request):
        if "reasoning_effort" not in request:
            return completion(FLAGGED, reasoning="Hm.")
        return FLAGGED if takes_effort else (400, {"error": {"message": "unknown field reasoning_effort"}})

    endpoint.answer = answer
    ModelCard(prompt=PROMPT, thinking=False, max_tokens=9).write(tmp_path)
    one = Detector(tmp_path, endpoint.url)
    found = [one.detect(CONTEXT, RESPONSE) for _ in range(2)]
    assert [(each.status, bool(each.reasoning)) for each in found] == [("hallucinated", not takes_effort)] * 2
    assert [request.get("reasoning_effort") for request in endpoint.requests] == efforts


@pytest.mark.parametrize("route", ["", "/chat/completions"])
def test_an_azure_address_keeps_its_version_and_gets_its_key(endpoint, monkeypatch, route):
    paths = []
    monkeypatch.setattr(Handler, "log_request", lambda handler, *_: paths.append(handler.path))
    monkeypatch.setenv("AZURE_KEY", "abcdefgh12345678")
    endpoint.answer = lambda request: FLAGGED
    url = f"{endpoint.url}/deployments/m{route}?api-version=2024-10-21"
    found = Detector("m", url, prompt=PROMPT, api_key_env="AZURE_KEY").detect(CONTEXT, RESPONSE)
    assert (found.status, endpoint.headers["api-key"]) == ("hallucinated", "abcdefgh12345678")
    assert paths == ["/v1/deployments/m/chat/completions?api-version=2024-10-21"]
    teacher = {"teacher.backend": "openai", "teacher.model": "m", "teacher.base_url": url}
    assert load_config("demo", teacher).teacher.base_url == url


@pytest.mark.parametrize("query", ["api-key=abc", "api-version=1&key=abc", "abc"])
def test_any_other_query_is_refused_since_it_may_hold_a_key(endpoint, query):
    with pytest.raises(InputError, match="api-version"):
        Detector("m", f"{endpoint.url}?{query}")
